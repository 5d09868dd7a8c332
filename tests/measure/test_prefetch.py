"""Prefetching: the order of files, the use of slots, and the limit on consecutive errors."""

import random

import pytest

from sanitizer.decode.slots import BatchLimits, SlotPool
from sanitizer.errors import InfrastructureError
from sanitizer.measure import prefetch
from sanitizer.measure.prefetch import MAX_CONSECUTIVE_ERRORS, read_ahead
from sanitizer.storage.base import ReadRequest
from sanitizer.storage.local import LocalStore
from tests.support.datasets import write_file

LIMITS = BatchLimits(max_files=5, slot_bytes=3000, slot_count=3)
MAX_FILE_BYTES = 25_000


@pytest.fixture
def slots():
    return SlotPool(memoryview(bytearray(LIMITS.total_bytes + MAX_FILE_BYTES)), LIMITS)


@pytest.mark.parametrize("is_disk_slow", [False, True])
def test_files_are_read_in_order_within_the_free_slots(tmp_path, monkeypatch, slots, is_disk_slow):
    monkeypatch.setattr(prefetch, "SLOW_READ_SECONDS", -1 if is_disk_slow else 100)
    rng = random.Random(0)
    contents = [rng.randbytes(rng.choice([1, 50, 900, 2900, 9000, MAX_FILE_BYTES])) for _ in range(300)]
    reads = [
        ReadRequest(str(write_file(tmp_path / str(index), content)), len(content), "")
        for index, content in enumerate(contents)
    ]
    fetch = LocalStore.fetch
    fetched = []
    monkeypatch.setattr(LocalStore, "fetch", lambda *call: fetched.extend(call[1]) or fetch(*call))
    retained_slot = slots.acquire_slot(1)
    actual = []
    for batch in read_ahead(reads, slots):
        assert sum(read.size for read in list(fetched)) - sum(map(len, actual)) <= len(slots.memory)
        actual += [bytes(slots.memory[offset : offset + size]) for offset, size in batch.spans]
    assert actual == contents
    assert not any(slots.memory[retained_slot : retained_slot + LIMITS.slot_bytes])


def test_consecutive_errors_stop_the_run_at_the_limit_and_free_the_slots(tmp_path, slots):
    absent = ReadRequest(str(tmp_path / "absent"), 1, "")
    present = ReadRequest(str(write_file(tmp_path / "present", "x")), 1, "")
    below_limit = [absent] * (MAX_CONSECUTIVE_ERRORS - 1)
    errors = [error for batch in read_ahead([*below_limit, present, *below_limit], slots) for error in batch.errors]
    assert errors.count(None) == 1
    with pytest.raises(InfrastructureError, match="in a row"):
        list(read_ahead([*below_limit, absent], slots))
    assert [slots.acquire_slot(1) for _ in range(4)] == [0, 3000, 6000, None]
