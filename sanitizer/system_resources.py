"""The CPU and memory limits of this machine or container, and the tuning of our own processes."""

import gc
import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
WORKER_BYTES = 500 << 20
DRIVER_BYTES = 1 << 30


def get_default_worker_count(cgroup: Path = CGROUP_ROOT) -> int:
    """Return the number of usable cores, reduced to the number of workers that fit in memory."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _read_integers(cgroup / "cpu.max") or _read_integers(
        cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"
    )
    if quota and quota[0] > 0:
        core_count = min(core_count, math.ceil(quota[0] / quota[1]))
    return max(1, min(core_count, (get_memory_bytes(cgroup) - DRIVER_BYTES) // WORKER_BYTES))


def get_memory_bytes(cgroup: Path = CGROUP_ROOT) -> int:
    limits = _read_integers(cgroup / "memory.max") or _read_integers(cgroup / "memory/memory.limit_in_bytes")
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


def get_decode_budget_bytes(cgroup: Path = CGROUP_ROOT) -> int:
    """Return the memory for large decodes: what the driver and the default number of workers leave, possibly 0."""
    return max(get_memory_bytes(cgroup) - DRIVER_BYTES - get_default_worker_count(cgroup) * WORKER_BYTES, 0)


def enable_batch_scheduling() -> None:
    """Put this thread, and the threads and processes that it starts, under Linux's `SCHED_BATCH`.

    Otherwise a reader thread preempts a decoder for each packet, which raises the cost of reading from S3 by 50%.
    """
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def raise_gc_threshold() -> None:
    """Run the cycle collector less often, since rows hold no cycles. Call it only in a process that we own."""
    gc.set_threshold(50_000)


def _read_integers(*files: Path) -> list[int]:
    """Return the integers in the cgroup `files`, or an empty list if a file is missing or sets no limit."""
    with suppress(OSError, ValueError):
        return [int(word) for file in files for word in file.read_text().split()]
    return []
