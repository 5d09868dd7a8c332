"""Dividing a block of memory into slots, each of which holds the files of one batch."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

Span = tuple[int, int]
"""The offset and the size of a file in memory."""


class BatchLimits(NamedTuple):
    """The maximum size of a batch, and the number of slots that hold one batch each."""

    max_files: int = 128
    slot_bytes: int = 8 << 20
    slot_count: int = 7

    @property
    def total_bytes(self) -> int:
        return self.slot_bytes * self.slot_count

    def can_hold(self, file_count: int, size: int) -> bool:
        """Return whether `file_count` files with a total of `size` bytes fit in one batch."""
        return file_count <= self.max_files and size <= self.slot_bytes


class SlotPool:
    """Reference-counted slots, identified by offset.

    The memory after the last slot is the overflow slot, for one file that is larger than `slot_bytes`.
    """

    def __init__(self, memory: memoryview, limits: BatchLimits) -> None:
        self.memory = memory
        self.limits = limits
        self.overflow_slot = limits.total_bytes
        self._reference_counts = dict.fromkeys(range(0, limits.total_bytes + 1, limits.slot_bytes), 0)

    def acquire_slot(self, size: int) -> int | None:
        """Return the lowest free slot for `size` bytes, so that few pages are touched, or None if there is none."""
        is_oversized = size > self.limits.slot_bytes
        for slot, reference_count in self._reference_counts.items():
            if reference_count == 0 and is_oversized == (slot == self.overflow_slot):
                self.retain_slot(slot)
                return slot
        return None

    def retain_slot(self, slot: int) -> None:
        self._reference_counts[slot] += 1

    def release_slot(self, slot: int) -> None:
        self._reference_counts[slot] -= 1


def create_spans(offset: int, sizes: Iterable[int]) -> list[Span]:
    """Lay out files of these sizes consecutively from `offset`."""
    sizes = list(sizes)
    return list(zip(accumulate(sizes, initial=offset), sizes, strict=False))
