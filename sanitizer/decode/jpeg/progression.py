"""Checks that the scans of a JPEG deliver every bit of every coefficient exactly once, and in order.

This is needed because libjpeg accepts a file that ends between two scans.
"""

from sanitizer.decode.defects import CorruptError
from sanitizer.decode.jpeg.header import SEQUENTIAL_PARAMETERS, Header
from sanitizer.decode.jpeg.marker_segments import Scan

MAX_SCANS = 1000  # each scan costs a pass over the entire image
MAX_PENDING_BITS = 13  # libjpeg's limit on a scan's successive approximation shift
UNSEEN = 255  # the pending bit count of a coefficient that no scan has covered yet


class ScanTracker:
    """Tracks how many low bits of each coefficient of each component later scans must still deliver."""

    def __init__(self, header: Header) -> None:
        self.scan_count = 0
        self._is_progressive = header.is_progressive
        self._component_ids = bytes(component.component_id for component in header.components)
        self._pending_bits = [bytearray([UNSEEN]) * 64 for _ in header.components]

    def add_scan(self, scan: Scan) -> list[int]:
        """Return the frame index of each component of `scan`. Raise `CorruptError` if it is invalid or out of order."""
        self.scan_count += 1
        if self.scan_count > MAX_SCANS:
            raise CorruptError(f"it has over {MAX_SCANS:,} scans")
        # Some encoders give every component the same ID. Searching from `index` distinguishes them as libjpeg does.
        component_indices = [
            self._component_ids.find(component_id, index) for index, (component_id, _, _) in enumerate(scan.components)
        ]
        first, last, approximation = scan.parameters if self._is_progressive else SEQUENTIAL_PARAMETERS
        pending_before, pending_after = divmod(approximation, 16)
        if first:
            is_valid_band = first <= last < 64 and len(component_indices) == 1
        else:
            is_valid_band = last == 0 or not self._is_progressive
        is_valid_approximation = pending_after <= MAX_PENDING_BITS and pending_before in (0, pending_after + 1)
        if -1 in component_indices or not is_valid_band or not is_valid_approximation:
            raise CorruptError(f"the header of scan {self.scan_count} is invalid")
        band_size = last + 1 - first
        for index in component_indices:
            pending = self._pending_bits[index]
            precedes_dc_scan = first and pending[0] == UNSEEN
            if pending.count(pending_before or UNSEEN, first, last + 1) != band_size or precedes_dc_scan:
                raise CorruptError(f"scan {self.scan_count} is out of sequence: a scan was lost or repeated")
            pending[first : last + 1] = bytes([pending_after]) * band_size
        return component_indices

    def require_complete(self) -> None:
        """Raise `CorruptError` if any coefficient still has pending bits."""
        if any(pending != bytes(64) for pending in self._pending_bits):
            raise CorruptError(f"the file ends after scan {self.scan_count}, before the image is complete")
