"""Running a command while watching the peak memory of every process under it. Linux only."""

import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROLES = ("driver", "worker or decoder")  # the root of the process tree, and its descendants


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: dict[str, int]
    """The largest peak of a process in each role."""

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s   " + ", ".join(f"{role} {peak:,} MB" for role, peak in self.megabytes.items())


def measure_resource_usage(command: Sequence[object], quiet: bool = True) -> ResourceUsage:
    peaks: dict[str, int] = {}
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL if quiet else None) as process:
        while True:
            with suppress(psutil.Error):
                _record_peaks(psutil.Process(process.pid), 0, peaks)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)  # it polls, and is at most 50 ms late
                break
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return ResourceUsage(time.perf_counter() - started, peaks)


def _record_peaks(process: psutil.Process, depth: int, peaks: dict[str, int]) -> None:
    """The kernel keeps each process's high-water mark, so no peak between two samples is missed."""
    with suppress(OSError, psutil.Error):
        role = ROLES[min(depth, len(ROLES) - 1)]
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peaks[role] = max(peaks.get(role, 0), int(peak[1]) * 1024 // 10**6)
        for child in process.children():
            _record_peaks(child, depth + 1, peaks)
