import os

import pytest

from sanitizer.system_resources import get_default_worker_count, get_memory_bytes
from tests.support.datasets import write_file

GIB = 1 << 30
V1_CPU = {"cpu/cpu.cfs_period_us": 100000}


@pytest.fixture(autouse=True)
def large_node(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 256 * GIB // 4096}.get)


@pytest.mark.parametrize(
    ("limits", "workers", "memory"),
    [
        ({}, 64, 256 * GIB),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 64, 256 * GIB),
        ({"cpu.max": "800000 100000", "memory.max": 12 * GIB}, 8, 12 * GIB),
        ({"cpu.max": "250000 100000"}, 3, 256 * GIB),
        ({"cpu.max": "10000 100000"}, 1, 256 * GIB),
        ({"cpu.max": "12800000 100000", "memory.max": 512 * GIB}, 64, 256 * GIB),
        ({"cpu.max": "800000 100000", "memory.max": 3 * GIB}, 4, 3 * GIB),
        ({"memory.max": GIB // 2}, 1, GIB // 2),
        (V1_CPU | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 9223372036854771712}, 64, 256 * GIB),
        (V1_CPU | {"cpu/cpu.cfs_quota_us": 400000, "memory/memory.limit_in_bytes": 8 * GIB}, 4, 8 * GIB),
    ],
)
def test_cgroup_limits_determine_worker_count_and_memory(tmp_path, limits, workers, memory):
    for name, value in limits.items():
        write_file(tmp_path / name, f"{value}\n")
    assert (get_default_worker_count(tmp_path), get_memory_bytes(tmp_path)) == (workers, memory)
