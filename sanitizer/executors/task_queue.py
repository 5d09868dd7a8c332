"""The queue from which local workers take their tasks. On a cluster, Ray does this."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sanitizer.executors.base import MAX_WORKER_LOSSES, Result, Worker, WorkerLostError

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    future: Future[Any] = field(default_factory=Future)
    loss_count: int = 0


class TaskQueue:
    """Replaces lost workers. The thread that receives a worker's result sends it the next task."""

    def __init__(self, start_worker: Callable[[], Worker], worker_count: int) -> None:
        self._start_worker = start_worker
        self._lock = threading.RLock()  # the callback of a finished future runs in the thread that adds it
        self._queued_calls: deque[_Call] = deque()
        self._running_calls: dict[Worker, _Call] = {}
        self._idle_workers = [start_worker() for _ in range(worker_count)]
        self._idle_workers.reverse()  # the last one takes the next task, and the first to start is ready first
        self._vacancy_count = 0

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        call = _Call(function, arguments)
        with self._lock:
            self._queued_calls.append(call)
            self._dispatch_calls()
        return call.future

    def cancel(self, future: Future[Any]) -> None:
        with self._lock:
            self._queued_calls = deque(call for call in self._queued_calls if call.future is not future)
            for worker in [worker for worker, call in self._running_calls.items() if call.future is future]:
                del self._running_calls[worker]
                self._remove_worker(worker)
            self._dispatch_calls()

    def take_workers(self) -> list[Worker]:
        """Drop all tasks, and return the workers for the caller to kill."""
        with self._lock:
            workers = [*self._idle_workers, *self._running_calls]
            self._queued_calls.clear()
            self._running_calls.clear()
            self._idle_workers.clear()
            self._vacancy_count = 0
        return workers

    def _dispatch_calls(self) -> None:
        """Give queued tasks to the most recently used workers, whose caches are warm, or to replacements."""
        while self._queued_calls and (self._idle_workers or self._vacancy_count):
            call = self._queued_calls.popleft()
            try:
                worker = self._idle_workers.pop() if self._idle_workers else self._start_replacement()
            except Exception as error:
                call.future.set_exception(error)
                continue
            self._running_calls[worker] = call
            worker.submit(call.function, *call.arguments).add_done_callback(partial(self._finish_call, worker))

    def _finish_call(self, worker: Worker, attempt: Future[Any]) -> None:
        with self._lock:
            call = self._running_calls.pop(worker, None)
            if call is None:  # it was cancelled
                return
            error = attempt.exception()
            if isinstance(error, WorkerLostError):
                self._retry_call(call, worker, error)
            else:
                self._idle_workers.append(worker)
                if error:
                    call.future.set_exception(error)
                else:
                    call.future.set_result(attempt.result())
            self._dispatch_calls()

    def _retry_call(self, call: _Call, lost_worker: Worker, error: WorkerLostError) -> None:
        # Whatever killed `lost_worker` may have killed idle workers, and each would count against `call`.
        while self._idle_workers:
            self._remove_worker(self._idle_workers.pop())
        self._remove_worker(lost_worker)
        call.loss_count += 1
        if call.loss_count == MAX_WORKER_LOSSES:
            call.future.set_exception(error)
        else:
            log.warning("A worker %s. Its task is retried on another worker.", error)
            self._queued_calls.appendleft(call)

    def _start_replacement(self) -> Worker:
        worker = self._start_worker()
        self._vacancy_count -= 1
        return worker

    def _remove_worker(self, worker: Worker) -> None:
        worker.kill()
        self._vacancy_count += 1
