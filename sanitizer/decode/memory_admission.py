"""Admitting large decodes by the memory that the container has, so that together they do not exceed it.

The decoders of one user share a weighted semaphore: each byte of a lock file stands for UNIT_BYTES of the budget.
The kernel releases the record locks of a process that dies. A decode that is larger than the budget runs alone.
"""

import fcntl
import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sanitizer.child_process.interpreter import suspend_timeout
from sanitizer.system_resources import get_decode_budget_bytes

MAX_UNRESERVED_BYTES = 256 << 20  # a part of each worker's own budget
UNIT_BYTES = 64 << 20
POLL_INTERVAL_SECONDS = 0.02
QUEUE_OFFSET = 0  # only the holder of this byte collects units, which prevents deadlock and starvation


class _Reservation:
    """The memory that this process holds, of which it may need at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._reserved_bytes = 0
        self._descriptor: int | None = None

    def reserve_bytes(self, byte_count: int) -> None:
        byte_count = min(byte_count, self._max_bytes)
        if byte_count > max(self._reserved_bytes, MAX_UNRESERVED_BYTES):
            self.release_bytes()  # two processes that each waited while holding units could deadlock
            # An `OSError` would be attributed to the image, so without file locks the decode is not limited.
            with suspend_timeout(), suppress(OSError):
                path = Path(tempfile.gettempdir(), f".sanitizer-memory-{os.getuid()}.lock")
                self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                _lock_units(self._descriptor, math.ceil(byte_count / UNIT_BYTES))
            self._reserved_bytes = byte_count

    def release_bytes(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self._reserved_bytes = 0


_reservation = _Reservation(0)


@contextmanager
def enable_admission(max_bytes: int) -> Iterator[None]:
    """Enable `reserve_memory`, for at most `max_bytes`, during one call of a `ChildProcess`."""
    global _reservation
    _reservation = _Reservation(max_bytes)
    try:
        yield
    finally:
        _reservation.release_bytes()
        _reservation = _Reservation(0)


def reserve_memory(byte_count: int) -> None:
    """Wait until `byte_count` bytes are free, and hold them until `enable_admission` ends. Call it before decoding."""
    _reservation.reserve_bytes(byte_count)


def _lock_units(descriptor: int, unit_count: int) -> None:
    total_count = max(get_decode_budget_bytes() // UNIT_BYTES, 1)
    missing_count = min(unit_count, total_count)
    offsets = list(range(QUEUE_OFFSET + 1, QUEUE_OFFSET + 1 + total_count))
    fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, QUEUE_OFFSET)
    while missing_count:
        for offset in offsets.copy():
            if missing_count and _try_lock(descriptor, offset):
                offsets.remove(offset)
                missing_count -= 1
        if missing_count:
            time.sleep(POLL_INTERVAL_SECONDS)
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, QUEUE_OFFSET)


def _try_lock(descriptor: int, offset: int) -> bool:
    with suppress(BlockingIOError, PermissionError):
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        return True
    return False
