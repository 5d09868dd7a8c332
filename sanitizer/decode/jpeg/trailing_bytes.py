"""Classifies the bytes between the last block of a restart interval and the next marker."""

from dataclasses import dataclass

import numpy as np

from sanitizer.decode.defects import CorruptError
from sanitizer.decode.jpeg.huffman import Bytes
from sanitizer.decode.jpeg.unstuff import Integers

MAX_PADDING_BYTES = 16
MAX_STRAY_BYTES = 64


@dataclass(slots=True)
class TrailingBytes:
    """The totals for one image. A run of up to MAX_PADDING_BYTES zeros is padding; any other run is stray."""

    padding_count: int = 0
    stray_count: int = 0

    def add_bytes(self, data: bytes) -> None:
        """Count one run. Raise `CorruptError` once `stray_count` exceeds MAX_STRAY_BYTES."""
        if len(data) <= MAX_PADDING_BYTES and not any(data):
            self.padding_count += len(data)
        else:
            self.stray_count += len(data)
        if self.stray_count > MAX_STRAY_BYTES:
            raise CorruptError(f"the compressed data is damaged: {self.stray_count:,} bytes follow its last block")

    def add_scan(self, stream: Bytes, bounds: Integers, found_count: int, ends: Integers) -> None:
        """Count the bytes between `ends`, where the blocks of each interval end, and the next of `bounds`.

        `found_count` is the interval count of `unstuff_scan`. Some cameras write a restart marker after the last
        interval too; the extra interval is merged into the last one, in `bounds` as well.
        """
        interval_count = len(ends)
        bounds[interval_count] = bounds[found_count]
        if interval_count > 1 or bounds[1] - ends[0] >= 8:  # the usual scan needs no array operation
            for interval in np.flatnonzero(bounds[1 : interval_count + 1] - ends >= 8):
                self.add_bytes(stream[(ends[interval] + 7) // 8 : bounds[interval + 1] // 8].tobytes())
