"""Report progress on standard error: as a bar on a terminal, and as log lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sanitizer.cli.logs import build_event, log, start_logging
from sanitizer.cli.terminal import create_console
from sanitizer.progress import ProgressReporter

LOG_INTERVAL_SECONDS = 10


class _RateTracker(ProgressReporter):
    """Counts the completed samples of the current stage, and estimates the remaining time."""

    def begin(self, stage: str, total: int | None = None) -> None:
        self.stage = stage
        self.total = total
        self.completed_count = 0
        self.started_at = time.monotonic()

    def advance(self, sample_count: int) -> None:
        self.completed_count += sample_count

    def format_status(self) -> str:
        rate = self.completed_count / max(time.monotonic() - self.started_at, 1e-3)
        if self.total is None or not self.completed_count:
            return f"{self.completed_count:,}" if self.completed_count else ""
        remaining = timedelta(seconds=round((self.total - self.completed_count) / rate))
        return f"{self.completed_count:,} of {self.total:,} samples, {rate:,.0f}/s, {remaining} left"


class _LogProgress(_RateTracker):
    """Logs the start of each stage, and its progress at most every `LOG_INTERVAL_SECONDS`."""

    def begin(self, stage: str, total: int | None = None) -> None:
        super().begin(stage, total)
        self._logged_at = self.started_at
        message = stage if total is None else f"{stage} {total:,} samples"
        log.info("%s", message, extra=build_event("stage", stage=stage, total=total))

    def advance(self, sample_count: int) -> None:
        super().advance(sample_count)
        if time.monotonic() - self._logged_at >= LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            fields = build_event("progress", stage=self.stage, done=self.completed_count, total=self.total)
            log.info("%s: %s", self.stage, self.format_status(), extra=fields)


class _BarProgress(_RateTracker):
    """Shows the current stage as a Rich progress bar."""

    def __init__(self) -> None:
        from rich import progress

        columns = "{task.description}", progress.BarColumn(), "{task.fields[status]}"
        self.display = progress.Progress(*columns, console=create_console(stderr=True), transient=True)

    def begin(self, stage: str, total: int | None = None) -> None:
        super().begin(stage, total)
        for task in self.display.task_ids:
            self.display.remove_task(task)
        self._task = self.display.add_task(stage, total=total, status="")

    def advance(self, sample_count: int) -> None:
        super().advance(sample_count)
        self.display.update(self._task, completed=self.completed_count, status=self.format_status())


@contextmanager
def show_progress(log_style: str = "text") -> Iterator[ProgressReporter]:
    """Start logging in `log_style`, and yield the reporter that suits it and the terminal."""
    start_logging(log_style)
    if log_style == "text" and sys.stderr.isatty():
        bar = _BarProgress()
        with bar.display:
            yield bar
    else:
        yield _LogProgress()
