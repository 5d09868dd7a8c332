"""Mapping a function over a lazy iterable of tasks on any executor, and duplicating the tasks that straggle."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sanitizer.errors import InfrastructureError
from sanitizer.executors.base import MAX_WORKER_LOSSES, Executor, Result, WorkerLostError

Task = TypeVar("Task")

POLL_INTERVAL_SECONDS = 0.5
# A straggler is still running when other workers have been idle for this multiple of the median of the recent
# latencies, and for at least the minimum. A latency includes about one task's duration in the queue.
STRAGGLER_FACTOR = 2
MIN_STRAGGLER_SECONDS = 10
RECENT_LATENCY_COUNT = 100


@dataclass
class _SubmittedTask(Generic[Task]):
    """A task whose result has not been yielded. A straggler has two futures."""

    task: Task
    submit_time: float = field(default_factory=time.monotonic)
    futures: list[Future[Any]] = field(default_factory=list)


class Pool:
    """Limits the unfinished tasks of all `map` calls to the executor's capacity."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._unfinished_futures: set[Future[Any]] = set()

    @property
    def worker_count(self) -> int:
        """The number of workers that the run can use now: at least 1. It may change during a run."""
        return self._executor.count_workers()

    def map(
        self, function: Callable[..., Result], tasks: Iterable[Task], build_arguments: Callable[[Task], Sequence[Any]]
    ) -> Iterator[tuple[Task, Result]]:
        """Yield each task once with `function(*build_arguments(task))`, in order of completion.

        `tasks` is consumed only as capacity frees up, and may itself be fed by another `map`.
        `function` must be idempotent, because it may run more than once for a task.
        """
        submitted_tasks: dict[Future[Result], _SubmittedTask[Task]] = {}
        latencies: deque[float] = deque(maxlen=RECENT_LATENCY_COUNT)

        def submit_task(submitted: _SubmittedTask[Task]) -> None:
            future = self.submit_call(function, build_arguments(submitted.task))
            submitted.futures.append(future)
            submitted_tasks[future] = submitted

        def collect_results() -> Iterator[tuple[Task, Result]]:
            for future in self._wait_for_futures(submitted_tasks):
                if submitted := submitted_tasks.get(future):
                    result = _get_result(future)
                    for duplicate in submitted.futures:
                        del submitted_tasks[duplicate]
                        self._cancel_call(duplicate)
                    latencies.append(time.monotonic() - submitted.submit_time)
                    yield submitted.task, result

        try:
            for task in tasks:
                while max(len(submitted_tasks), len(self._unfinished_futures)) >= self._executor.get_capacity():
                    yield from collect_results()
                submit_task(_SubmittedTask(task))
            last_busy_time = time.monotonic()
            while submitted_tasks:
                was_busy = len(self._unfinished_futures) >= self.worker_count
                yield from collect_results()
                if was_busy:
                    last_busy_time = time.monotonic()
                elif latencies and time.monotonic() - last_busy_time > _compute_straggler_seconds(latencies):
                    stragglers = [each for each in submitted_tasks.values() if len(each.futures) == 1]
                    for straggler in stragglers[: max(self.worker_count - len(submitted_tasks), 0)]:
                        submit_task(straggler)
        finally:
            for future in reversed(submitted_tasks):  # queued tasks first, so that none of them starts
                self._cancel_call(future)

    def has_idle_worker(self) -> bool:
        return len(self._unfinished_futures) < self.worker_count

    def submit_call(self, function: Callable[..., Result], arguments: Sequence[Any]) -> Future[Result]:
        """Submit one task, from any thread, regardless of the capacity. It counts against that of `map`."""
        future = self._executor.submit(function, *arguments)
        self._unfinished_futures.add(future)
        future.add_done_callback(self._unfinished_futures.discard)
        return future

    def _cancel_call(self, future: Future[Any]) -> None:
        if not future.done():
            self._unfinished_futures.discard(future)
            self._executor.cancel(future)

    def _wait_for_futures(self, futures: Iterable[Future[Result]]) -> list[Future[Result]]:
        """Wait until one of `futures` or a task of another `map` is done. Return those of `futures` that are."""
        done = wait(self._unfinished_futures.copy().union(futures), POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done
        if not done:
            self._executor.check_health()
        return [future for future in futures if future in done]


def _get_result(future: Future[Result]) -> Result:
    try:
        return future.result()
    except WorkerLostError as error:
        raise InfrastructureError(f"{MAX_WORKER_LOSSES} workers were lost on one task; the last {error}") from error


def _compute_straggler_seconds(latencies: Sequence[float]) -> float:
    return max(MIN_STRAGGLER_SECONDS, STRAGGLER_FACTOR * statistics.median(latencies))
