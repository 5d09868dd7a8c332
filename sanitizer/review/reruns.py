"""Repeats the run when the page asks for it, and holds the progress that the page polls."""

import logging
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from sanitizer.errors import InfrastructureError, SanitizerError
from sanitizer.progress import ProgressReporter
from sanitizer.summary import Summary


class RerunWorker(ProgressReporter):
    """Runs on the main thread, so that a signal ends a run as it ends `sanitizer run`."""

    def __init__(self, rerun: Callable[[ProgressReporter], Summary]) -> None:
        self._rerun = rerun
        self._is_requested = threading.Event()
        self._error: str | None = None
        self.begin("Starting")

    def begin(self, stage: str, total: int | None = None) -> None:
        self._stage = stage
        self._total = total
        self._completed_count = 0

    def advance(self, sample_count: int) -> None:
        self._completed_count += sample_count

    def request_run(self) -> None:
        """Start a run, unless one is in progress."""
        if not self._is_requested.is_set():
            self._error = None
            self.begin("Starting")
            self._is_requested.set()

    def get_status(self) -> dict[str, Any]:
        return {
            "running": self._is_requested.is_set(),
            "stage": self._stage,
            "completed": self._completed_count,
            "total": self._total,
            "error": self._error,
        }

    def serve_requests(self) -> NoReturn:
        while True:
            self._is_requested.wait()
            try:
                self._rerun(self)
            except KeyboardInterrupt:
                raise InfrastructureError(
                    "stopped during a run; the decisions are saved, and the next run applies them"
                ) from None
            except (SanitizerError, OSError, MemoryError) as error:
                self._error = str(error) or "out of memory"
            except Exception as error:  # the page stays usable, and its decisions are stored
                logging.getLogger().exception("The run failed")
                self._error = f"{error!r}; this is a bug in sanitizer, and the terminal has its traceback"
            self._is_requested.clear()
