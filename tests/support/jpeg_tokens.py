"""The entropy coder of `jpeg_writer`: turns blocks into tokens, and tokens into the bytes of a scan.

A token is a (table selector, symbol) pair, a string of raw bits, or RESTART.
"""

from collections import Counter

RESTART = "restart"
SIXTEEN_ZEROS = 0xF0


class Tokenizer:
    """Collects the tokens of one scan. An end-of-band run spans up to `max_run_length` blocks."""

    def __init__(self, max_run_length):
        self.tokens = []
        self._predictors = Counter()
        self._max_run_length = max_run_length
        self._run_length = 0
        self._run_corrections = ""
        self._ac_selector = None

    def add_restart(self):
        self.flush_run()
        self.tokens.append(RESTART)
        self._predictors.clear()

    def add_dc_value(self, component_index, selector, value, is_refinement):
        if is_refinement:
            self.tokens.append(str(value & 1))
        else:
            self._add_value(selector, 0, value - self._predictors[component_index])
            self._predictors[component_index] = value

    def add_band(self, selector, values, is_refinement, shift):
        """Add the AC coefficients `values` of one block, without their low `shift` bits."""
        self._ac_selector = selector
        zero_count = 0
        corrections = ""
        magnitudes = [abs(value) >> shift for value in values]
        is_new = [magnitude == 1 if is_refinement else magnitude > 0 for magnitude in magnitudes]
        last_new_index = max((index for index in range(len(values)) if is_new[index]), default=-1)
        for index, magnitude in enumerate(magnitudes):
            if not magnitude:
                zero_count += 1
                continue
            if index <= last_new_index:
                self.flush_run()
                while zero_count > 15:
                    self.tokens += [(selector, SIXTEEN_ZEROS), corrections]
                    zero_count -= 16
                    corrections = ""
            if is_new[index]:
                self._add_value(selector, zero_count, magnitude if values[index] > 0 else -magnitude)
                self.tokens.append(corrections)
                zero_count = 0
                corrections = ""
            else:
                corrections += str(magnitude & 1)
        if zero_count or corrections:
            self._run_length += 1
            self._run_corrections += corrections
            if self._run_length == self._max_run_length:
                self.flush_run()

    def flush_run(self):
        """Add the tokens of the pending end-of-band run, if there is one."""
        if self._run_length:
            symbol = self._run_length.bit_length() - 1 << 4
            self.tokens += [(self._ac_selector, symbol), f"{self._run_length:b}"[1:], self._run_corrections]
            self._run_length = 0
            self._run_corrections = ""

    def _add_value(self, selector, zero_count, value):
        size = abs(value).bit_length()
        bits = f"{(value - (value < 0)) % (1 << size) | 1 << size:b}"[1:]
        self.tokens += [(selector, zero_count << 4 | size), bits]


def encode_tokens(tokens, tables):
    """Return the stuffed bytes of a scan. `tables` has the Huffman definition for each selector."""
    codes = {}
    for selector, table in tables.items():
        code = 0
        symbols = iter(table[16:])
        for length, count in enumerate(table[:16], 1):
            codes |= {(selector, next(symbols)): f"{code + index:0{length}b}" for index in range(count)}
            code = (code + count) << 1
    data = b""
    for interval, bits in enumerate("".join(codes.get(token, token) for token in tokens).split(RESTART)):
        bits += "1" * (-len(bits) % 8)
        data += bytes([0xFF, 0xD0 + (interval - 1) % 8]) if interval else b""
        data += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return data
