"""Finding runs of zero bytes, which a lost disk block or an interrupted download leaves in a file."""

import re

from sanitizer.decode.defects import CorruptError

NONZERO_BYTE = re.compile(rb"[^\0]")


def find_zero_run(data: bytes | memoryview, min_length: int) -> range | None:
    """Return the offsets of the first run of at least `min_length` zero bytes."""
    start = bytes(data).find(bytes(min_length)) if min_length <= len(data) else -1
    if start < 0:
        return None
    end = NONZERO_BYTE.search(data, start + min_length)
    return range(start, end.start() if end else len(data))


def create_zero_run_error(run: range) -> CorruptError:
    return CorruptError(
        f"its compressed data has a run of {len(run):,} zero bytes, so part of the file was overwritten"
    )
