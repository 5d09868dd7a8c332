"""The protocols that the local executor and the Ray executor implement."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, TypeVar

from sanitizer.storage.output import OutputDirectory

Result = TypeVar("Result")

MAX_WORKER_LOSSES = 4  # on one task
TASKS_PER_WORKER = 2  # one runs and one is queued, so that the worker is not idle while the driver is busy


class WorkerLostError(Exception):
    """A worker process died or its node left the cluster. It implies nothing about the data."""


class WorkerSetup(NamedTuple):
    """How to prepare the workers of a run."""

    prepare_worker: Callable[[], object]
    """Runs in each worker before its first task."""
    module_names: Sequence[str] = ()
    """The modules of the tasks, which are imported once for all local workers. They must start no thread."""
    preloads_decoder: bool = False
    """Whether to load the decoder at once. Otherwise it loads when a worker first needs it."""


class Worker(Protocol):
    """A process that runs one call at a time."""

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Return a future that raises what `function` raised, or `WorkerLostError`."""

    def kill(self) -> None: ...


class Executor(Protocol):
    """Assigns tasks to workers, and retries the task of a lost worker."""

    def start_workers(self, setup: WorkerSetup) -> None:
        """Start the workers without waiting for them. Call it once, before `submit`."""

    def enable_output_access(self, output: OutputDirectory) -> None:
        """Make `output.store` work in each worker that receives `output`, until `close`."""

    def count_workers(self) -> int:
        """Return the number of workers that the run can use now, which is at least 1."""

    def get_capacity(self) -> int:
        """Return how many tasks may be unfinished at once. The number may change during a run."""

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Return a future that raises what `function` raised, or `WorkerLostError` after MAX_WORKER_LOSSES."""

    def cancel(self, future: Future[Any]) -> None:
        """Drop the task of `future`, and kill the worker that runs it. The future may never complete."""

    def check_health(self) -> None:
        """Raise `InfrastructureError` if the unfinished tasks cannot finish."""

    def close(self) -> None:
        """Cancel all tasks and release the workers."""
