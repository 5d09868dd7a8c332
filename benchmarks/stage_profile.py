"""The time, CPU time and driver memory of each stage of a run. Linux only, on an otherwise idle machine."""

import time
from pathlib import Path
from typing import NamedTuple

import psutil

from sanitizer.progress import ProgressReporter


class Clocks(NamedTuple):
    """Clock readings, or the differences of two, in seconds."""

    wall: float
    driver_cpu: float
    total_cpu: float
    """Of the whole machine, which includes the processes that a run kills without waiting for them."""

    def __sub__(self, other: "Clocks") -> "Clocks":
        return Clocks(*(left - right for left, right in zip(self, other, strict=True)))

    def __str__(self) -> str:
        return f"{self.wall:7.2f} s, CPU {self.total_cpu:7.2f} s, of which the driver {self.driver_cpu:6.2f} s"


def read_clocks() -> Clocks:
    times = psutil.cpu_times()
    return Clocks(time.perf_counter(), time.process_time(), times.user + times.nice + times.system)


class StagePrinter(ProgressReporter):
    """Prints the clocks of each stage when the next begins, with the driver's peak memory so far."""

    def __init__(self) -> None:
        self._stage = "Starting"
        self._start = read_clocks()

    def begin(self, stage: str, total: int | None = None) -> None:
        now = read_clocks()
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 10**6
        print(f"  {self._stage:<16}{now - self._start} {peak:7,} MB", flush=True)
        self._stage = stage
        self._start = now
