"""Queues from which a stream takes all waiting requests at once, so that device batches grow with the load."""

import threading
import time
from collections import deque
from itertools import accumulate, takewhile
from typing import NamedTuple

from sanitizer.decode.gpu.sessions import WorkerSession
from sanitizer.decode.gpu.validator import HostBatch


class Job(NamedTuple):
    """One worker's request, as it passes through the stages of the service."""

    session: WorkerSession
    request_id: int
    batch: HostBatch
    pixel_count: int
    cost: int
    """In proportion to the device memory that the job needs."""


class JobQueue:
    """A thread-safe FIFO queue that yields jobs in groups of up to `max_cost`."""

    def __init__(self, max_cost: int) -> None:
        self._max_cost = max_cost
        self._jobs: deque[Job] = deque()
        self._condition = threading.Condition()
        self._start_times: dict[int, float] = {}

    def put_job(self, job: Job) -> None:
        with self._condition:
            self._jobs.append(job)
            self._condition.notify_all()

    def take_jobs(self, min_image_count: int = 1) -> list[Job]:
        """Wait for, and remove, the oldest jobs up to the cost limit. The calling thread's earlier jobs are done."""
        with self._condition:
            self._start_times.pop(threading.get_ident(), None)
            while sum(len(job.batch.descriptors) for job in self._peek_jobs()) < min_image_count:
                self._condition.wait()
            self._start_times[threading.get_ident()] = time.monotonic()
            jobs = [self._jobs.popleft() for _ in self._peek_jobs()]
            if self._jobs:
                self._condition.notify_all()
            return jobs

    def reduce_limit(self, failed_jobs: list[Job]) -> None:
        """After these jobs together ran out of memory, halve the cost limit and queue them again."""
        with self._condition:
            self._max_cost = min(self._max_cost, sum(job.cost for job in failed_jobs) // 2)
            self._jobs.extendleft(reversed(failed_jobs))
            self._condition.notify_all()

    def get_max_runtime(self) -> float:
        """Return the seconds for which the oldest unfinished batch has run."""
        with self._condition:
            now = time.monotonic()
            return now - min(self._start_times.values(), default=now)

    def _peek_jobs(self) -> list[Job]:
        """Return the oldest jobs up to the cost limit. The first is included whatever its cost."""
        totals = accumulate(job.cost for job in self._jobs)
        job_count = sum(1 for _ in takewhile(lambda total: total <= self._max_cost, totals))
        return [self._jobs[index] for index in range(min(max(job_count, 1), len(self._jobs)))]
