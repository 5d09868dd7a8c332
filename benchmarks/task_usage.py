"""Functions that `duplicates_at_scale` runs in workers, which cannot import them from `__main__`."""

import importlib
import resource
import time
from collections.abc import Callable
from typing import Any


def import_stage() -> None:
    importlib.import_module("sanitizer.compare.stage")


def run_measured(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """Return `function(*arguments)`, its CPU seconds, and this process's peak memory in MiB."""
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
