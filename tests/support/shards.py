"""Datasets with many shards, and a hook that runs at a chosen point of a run."""

from sanitizer.plan import sharding as planning
from sanitizer.progress import ProgressReporter
from tests.support.images import create_jpeg

SMALL_SIZE = (48, 32)


def use_small_shards(set_attribute=setattr, samples=4):
    """Make shards of about `samples` samples. Tests pass `monkeypatch.setattr` as `set_attribute`."""
    set_attribute(planning, "SHARD_WEIGHT", samples * planning.SAMPLE_WEIGHT)
    set_attribute(planning, "MAX_SHARD_WEIGHT", 3 * samples * planning.SAMPLE_WEIGHT)


def add_small_images(yolo, count, broken=0):
    """Add `count` small distinct images, of which the first `broken` are truncated."""
    return [yolo.add(f"{n:04}.jpg", create_jpeg(n, SMALL_SIZE)[: -200 if n < broken else None]) for n in range(count)]


class StageHook(ProgressReporter):
    """Calls `callback` once: when `stage` begins, or after `advances` calls of `advance` in that stage."""

    def __init__(self, stage, callback, advances=0):
        self._stage = stage
        self._callback = callback
        self._remaining_advances = advances
        self._is_in_stage = False
        self._was_called = False

    def begin(self, stage, total=None):
        self._is_in_stage = stage == self._stage
        self._call_if_due()

    def advance(self, samples):
        self._remaining_advances -= self._is_in_stage
        self._call_if_due()

    def _call_if_due(self):
        if self._is_in_stage and self._remaining_advances <= 0 and not self._was_called:
            self._was_called = True
            self._callback()
