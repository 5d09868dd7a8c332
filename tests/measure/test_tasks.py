"""How the work is divided among workers, and that neither results nor reuse depend on it."""

from itertools import pairwise

import pytest

from sanitizer.measure import scheduling
from sanitizer.measure.facts_files import FactsStore
from sanitizer.measure.scheduling import MIN_TASK_WEIGHT, Backlog, TaskSizer
from sanitizer.model import Shard
from sanitizer.plan.sharding import SAMPLE_WEIGHT, SHARD_WEIGHT
from tests.support.images import create_jpeg
from tests.support.shards import add_small_images, use_small_shards


class PoolStub:
    worker_count = 16


def list_task_weights(shard_count, is_cached=lambda _: False, use_lookahead=False):
    shards = [Shard(index, "", 4000, SHARD_WEIGHT, "", "") for index in range(shard_count)]
    selected = Backlog(4000 * shard_count, PoolStub()).select_shards(shards, is_cached, use_lookahead)
    return [stop - start for shard, sizer in selected for start, stop in pairwise(sizer.compute_cuts(shard.weight))]


@pytest.mark.parametrize("shard_count", [25, 47, 250])
def test_workers_finish_together(shard_count):
    loads = [0] * PoolStub.worker_count
    weights = list_task_weights(shard_count)
    for weight in weights:
        loads[loads.index(min(loads))] += weight
    assert sum(loads) == shard_count * SHARD_WEIGHT
    assert max(loads) - min(loads) < 2 * MIN_TASK_WEIGHT
    assert len(weights) < shard_count + 100


def test_few_changed_shards_at_the_start_are_divided():
    assert len(list_task_weights(250, lambda shard: shard.index >= 3, use_lookahead=True)) > PoolStub.worker_count


def test_single_worker_gets_undivided_shards():
    assert TaskSizer(1, 0).compute_cuts(SHARD_WEIGHT) == [0, SHARD_WEIGHT]


def test_divided_shard_gives_same_tables_and_is_reused_by_any_worker_count(check, yolo, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduling, "MIN_TASK_WEIGHT", 2 * SAMPLE_WEIGHT)
    images = add_small_images(yolo, 20, broken=2)
    out = tmp_path / "out"
    divided = check(yolo.root, out, workers=3)
    assert len(list((out / "state/facts").iterdir())) > 5
    assert divided.tables == check(yolo.root, workers=1).tables
    (out / "state/tasks.json.gz").unlink()
    undivided = check(yolo.root, out, workers=1)
    assert (undivided.counts["images_decoded"], undivided.tables) == (0, divided.tables)
    images[7].write_bytes(create_jpeg("changed"))
    assert check(yolo.root, out, workers=4).counts["images_decoded"] == 1


def test_files_without_cached_results_are_described_but_not_rewritten(check, yolo, tmp_path, monkeypatch):
    use_small_shards(monkeypatch.setattr)
    add_small_images(yolo, 20)
    out = tmp_path / "out"
    first = check(yolo.root, out)
    (out / "state/tasks.json.gz").unlink()
    monkeypatch.delattr(FactsStore, "write_facts")
    assert check(yolo.root, out).tables == first.tables
    monkeypatch.delattr(FactsStore, "describe_file")
    assert check(yolo.root, out).tables == first.tables
