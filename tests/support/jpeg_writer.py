"""A JPEG encoder for random coefficients, so that tests reach layouts and scan scripts that no library writes."""

import struct
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sanitizer.decode.jpeg.header import get_standard_tables
from sanitizer.decode.jpeg.marker_segments import AC_TABLE
from tests.support.jpeg_tokens import Tokenizer, encode_tokens

COMMON_SAMPLINGS = [((1, 1),), ((2, 2),), ((1, 1),) * 4, ((2, 2), (1, 1), (1, 1), (2, 2))] + [
    (luma, (1, 1), (1, 1)) for luma in ((1, 1), (2, 1), (2, 2), (1, 2), (4, 1), (1, 4))
]


def create_segment(marker, body=b""):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


@dataclass
class JpegSpec:
    """The parameters of `encode_random_jpeg`."""

    width: int = 24
    height: int = 16
    sampling: tuple = ((2, 2), (1, 1), (1, 1))
    """The horizontal and vertical sampling factor of each component."""
    scans: str = "one"
    """`one`, `separate` (a scan for each component) or `progressive`."""
    restart_interval: int = 0
    tables: str = "short"
    """`short`, `long` (codes of up to 16 bits), `standard`, or `missing` as in Motion JPEG."""
    density: float = 0.2
    """The approximate fraction of AC coefficients that get a random value."""

    @classmethod
    def create_random(cls, rng, max_side):
        scans = rng.choice(["one", "one", "one", "separate", "progressive", "progressive"])
        return cls(
            width=rng.randint(1, max_side),
            height=rng.randint(1, max_side),
            sampling=_choose_sampling(rng),
            scans=scans,
            restart_interval=rng.choice([0, 0, 0, 1, 2, 7, rng.randint(1, 60)]),
            tables=rng.choice(["short", "long"] + ["standard", "missing"] * (scans != "progressive")),
            density=rng.choice([0, 0.02, 0.1, 0.3, 1]),
        )


def _choose_sampling(rng):
    if rng.random() < 0.6:
        return rng.choice(COMMON_SAMPLINGS)
    while True:
        sampling = tuple((rng.randint(1, 4), rng.randint(1, 4)) for _ in range(3))
        block_count = sum(horizontal * vertical for horizontal, vertical in sampling)
        has_remainder = any(max(factors) % factor for factors in zip(*sampling, strict=True) for factor in factors)
        if block_count <= 10 and not has_remainder:
            return sampling


def encode_random_jpeg(spec, rng):
    """Return the file, and its first component at 1/8 scale."""
    numpy_rng = np.random.default_rng(rng.getrandbits(32))
    components = [_create_coefficients(spec, *factors, numpy_rng) for factors in spec.sampling]
    quantizer = rng.randint(1, 4)
    frame = struct.pack(">BHHB", 8, spec.height, spec.width, len(components))
    for index, (horizontal, vertical) in enumerate(spec.sampling):
        frame += bytes([index + 1, horizontal << 4 | vertical, 0])
    segments = [b"\xff\xd8", create_segment(0xDB, bytes([0, quantizer]) + b"\1" * 63)]
    segments.append(create_segment(0xC2 if spec.scans == "progressive" else 0xC0, frame))
    if spec.restart_interval:
        segments.append(create_segment(0xDD, spec.restart_interval.to_bytes(2)))
    segments += [_encode_scan(spec, components, *scan, rng) for scan in _create_scan_script(spec, rng)]
    columns, rows = _compute_grid(spec, *spec.sampling[0])
    gray = ((components[0][:rows, :columns, 0] * quantizer + 4 >> 3) + 128).clip(0, 255)
    return b"".join(segments) + b"\xff\xd9", gray.astype(np.uint8)


def _create_coefficients(spec, horizontal_factor, vertical_factor, numpy_rng):
    """Return the blocks of one component, padded to complete MCUs."""
    mcu_columns, mcu_rows = _compute_grid(spec, 1, 1)
    shape = (mcu_rows * vertical_factor, mcu_columns * horizontal_factor, 64)
    blocks = numpy_rng.integers(-40, 41, shape) >> numpy_rng.integers(0, 7, shape)
    blocks *= numpy_rng.random(shape) < spec.density * numpy_rng.integers(0, 3, (*shape[:2], 1))
    blocks[..., 0] = numpy_rng.integers(-300, 301, shape[:2])
    return blocks


def _compute_grid(spec, horizontal_factor, vertical_factor):
    """Return the block columns and rows of a component with these sampling factors."""
    mcu_width, mcu_height = (8 * max(factors) for factors in zip(*spec.sampling, strict=True))
    return -(-spec.width * horizontal_factor // mcu_width), -(-spec.height * vertical_factor // mcu_height)


def _create_scan_script(spec, rng):
    """Return each scan's component indices, first and last coefficient, and pending bits before and after it."""
    all_indices = list(range(len(spec.sampling)))
    single_indices = [[index] for index in all_indices]
    if spec.scans != "progressive":
        return [(indices, 0, 63, 0, 0) for indices in ([all_indices] if spec.scans == "one" else single_indices)]
    bands = [(indices, 0, 0) for indices in rng.choice([[all_indices], single_indices])]
    for indices in single_indices:
        split = rng.choice([63, 63, 5, rng.randint(1, 62)])
        bands += [(indices, first, last) for first, last in ((1, split), (split + 1, 63)) if first <= last]
    shifted_bands = [(band, rng.randint(0, 2)) for band in bands]
    initial_scans = [(*band, 0, shift) for band, shift in shifted_bands]
    refinement_scans = [(*band, bits, bits - 1) for bits in (2, 1) for band, shift in shifted_bands if shift >= bits]
    return initial_scans + refinement_scans


def _encode_scan(spec, components, indices, first, last, pending_before, pending_after, rng):
    """Return the Huffman tables, the header and the compressed data of one scan."""
    is_interleaved = len(indices) > 1
    sampling = [spec.sampling[index] for index in indices] if is_interleaved else [(1, 1)]
    mcu_columns, mcu_rows = _compute_grid(spec, *((1, 1) if is_interleaved else spec.sampling[indices[0]]))
    table_ids = {index: min(index, 1) if spec.tables in ("standard", "missing") else index for index in indices}
    is_refinement = pending_before > 0
    tokenizer = Tokenizer(max_run_length=0x7FFF if first else 1)
    for mcu in range(mcu_columns * mcu_rows):
        if mcu and spec.restart_interval and mcu % spec.restart_interval == 0:
            tokenizer.add_restart()
        top, left = divmod(mcu, mcu_columns)
        for index, (columns, rows) in zip(indices, sampling, strict=True):
            blocks = components[index][top * rows : (top + 1) * rows, left * columns : (left + 1) * columns]
            for block in blocks.reshape(-1, 64).tolist():
                if not first:
                    tokenizer.add_dc_value(index, table_ids[index], block[0] >> pending_after, is_refinement)
                if last:
                    band = block[max(first, 1) : last + 1]
                    tokenizer.add_band(AC_TABLE | table_ids[index], band, is_refinement, pending_after)
    tokenizer.flush_run()
    symbol_counts = Counter(token for token in tokenizer.tokens if isinstance(token, tuple))
    selectors = sorted({selector for selector, _ in symbol_counts})
    tables = {selector: _create_table(spec, selector, symbol_counts, rng) for selector in selectors}
    definitions = b"".join(create_segment(0xC4, bytes([selector]) + table) for selector, table in tables.items())
    scan_components = b"".join(bytes([index + 1, 0x11 * table_ids[index]]) for index in indices)
    parameters = bytes([first, last, pending_before << 4 | pending_after])
    header = create_segment(0xDA, bytes([len(indices)]) + scan_components + parameters)
    return (b"" if spec.tables == "missing" else definitions) + header + encode_tokens(tokenizer.tokens, tables)


def _create_table(spec, selector, symbol_counts, rng):
    """Return a Huffman definition for the symbols that `symbol_counts` has under `selector`."""
    if spec.tables in ("standard", "missing"):
        return get_standard_tables()[selector]
    symbols = [symbol for (table, symbol), _ in symbol_counts.most_common() if table == selector]
    code_counts = [0] * 16
    free_code_space = (1 << 16) - 1
    length = 1
    for remaining_count in reversed(range(len(symbols))):
        length = min(16, length + (spec.tables == "long") * rng.choice([0, 0, 1, 3]))
        while length < 16 and free_code_space - (1 << 16 - length) < remaining_count << max(12 - length, 0):
            length += 1
        free_code_space -= 1 << 16 - length
        code_counts[length - 1] += 1
    return bytes(code_counts + symbols)
