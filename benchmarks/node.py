"""Whole jobs on a chosen number of cores, with the checking stage timed apart."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import sanitizer
from sanitizer.child_process import ChildProcess
from sanitizer.executors import gpu_services
from sanitizer.progress import ProgressReporter


class JobTiming(NamedTuple):
    job_seconds: float
    checking_seconds: float
    steady_rate: float
    """Images a second from 50% to 95% of the checking stage: without any start-up, and without the last shards."""
    devices: list[dict]


class _StageRecorder(ProgressReporter):
    def __init__(self) -> None:
        self.checking_seconds = 0.0
        self.completions: list[tuple[float, int]] = []
        self._is_checking = False

    def begin(self, stage: str, total: int | None = None) -> None:
        if self._is_checking:
            self.checking_seconds = time.perf_counter() - self.completions[0][0]
        self._is_checking = stage == "Checking"
        if self._is_checking:
            self.completions = [(time.perf_counter(), 0)]

    def advance(self, count: int) -> None:
        if self._is_checking:
            self.completions.append((time.perf_counter(), self.completions[-1][1] + count))

    def compute_steady_rate(self) -> float:
        total = self.completions[-1][1]
        start_time, start_count = [entry for entry in self.completions if entry[1] <= 0.5 * total][-1]
        end_time, end_count = next(entry for entry in self.completions if entry[1] >= 0.95 * total)
        return (end_count - start_count) / (end_time - start_time)


def time_jobs(
    source: Path, devices: Sequence[str], core_count: int, round_count: int, always_start: bool
) -> dict[str, JobTiming]:
    """Return each device's median job, of interleaved runs. A GPU service runs on the same cores as the workers.

    With `always_start`, `auto` starts its services after the first shard, so a short job behaves as a long one does.
    """
    timings: dict[str, list[JobTiming]] = {device: [] for device in devices}
    for _ in range(round_count):
        for device in devices:
            with tempfile.TemporaryDirectory() as output_directory:
                start_time = time.perf_counter()
                child = ChildProcess(environment={"PYTHONDONTWRITEBYTECODE": ""})
                try:
                    stage_timing = child.call(_run_job, source, output_directory, device, core_count, always_start)
                finally:
                    child.kill()
                timings[device].append(JobTiming(time.perf_counter() - start_time, *stage_timing))
    return {device: statistics.median_low(values) for device, values in timings.items()}


def _run_job(
    source: Path, output_directory: str, device: str, core_count: int, always_start: bool
) -> tuple[float, float, list[dict]]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    if always_start:
        gpu_services.SCAN_SECONDS_PER_SERVICE = 1e-9
    recorder = _StageRecorder()
    summary = sanitizer.run(source, output_directory, device=device, progress=recorder)
    assert summary["counts"]["images_decoded"] == summary["counts"]["discovered"]
    return recorder.checking_seconds, recorder.compute_steady_rate(), summary["devices"]


def link_copies(source: Path, sample_count: int) -> Path:
    """Return a YOLO dataset of at least `sample_count` hard links to the files of `source`. Each is read anew."""
    root = source.with_name(f"{source.name}-linked-{sample_count}")
    if not (root / "data.yaml").exists():
        shutil.rmtree(root, ignore_errors=True)
        copy_count = -(-sample_count // sum(1 for _ in source.glob("images/*/*")))
        for directory in source.glob("*/*/"):
            names = os.listdir(directory)
            for index in range(copy_count):
                target = root / directory.relative_to(source) / str(index)
                target.mkdir(parents=True)
                for name in names:
                    os.link(f"{directory}/{name}", f"{target}/{name}")
        shutil.copy(source / "data.yaml", root)
    return root
