"""Scheduling in `Pool` and the local `TaskQueue`: lazy tasks, lost workers, changing capacity and stragglers."""

import itertools
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing

import pytest

from sanitizer.errors import InfrastructureError, UsageError
from sanitizer.executors import open_pool
from sanitizer.executors import pool as pool_module
from sanitizer.executors.base import WorkerLostError
from sanitizer.executors.local import LocalExecutor

TASKS = range(12)


class FakeWorker:
    """Runs each call in a thread. A lost worker raises `WorkerLostError`."""

    def __init__(self):
        self.is_lost = False
        self.is_killed = False

    def submit(self, function, *arguments):
        future = Future()

        def run_call():
            try:
                if self.is_lost:
                    raise WorkerLostError("was lost")
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run_call, daemon=True).start()
        return future

    def kill(self):
        self.is_killed = True


class FakeExecutor(LocalExecutor):
    def __init__(self, worker_count):
        super().__init__(worker_count)
        self.workers = []

    def start_worker(self):
        self.workers.append(FakeWorker())
        return self.workers[-1]


@pytest.fixture
def create_pool(monkeypatch):
    monkeypatch.setattr(pool_module, "POLL_INTERVAL_SECONDS", 0.01)
    with ExitStack() as stack:
        yield lambda executor: stack.enter_context(open_pool(executor, dict))


def map_tasks(pool, function, tasks=TASKS):
    return pool.map(function, tasks, lambda task: [task])


def run_tasks(pool, function, tasks=TASKS):
    return sorted(map_tasks(pool, function, tasks))


def create_barrier_function(worker_count):
    """Return a task function that returns only when `worker_count` workers run it concurrently."""
    barrier = threading.Barrier(worker_count, timeout=60)
    return lambda task: barrier.wait() * 0


def test_tasks_are_pulled_as_capacity_frees_up(create_pool):
    pool = create_pool(FakeExecutor(3))
    endless_tasks = itertools.count()
    with closing(map_tasks(pool, abs, endless_tasks)) as results:
        assert len(list(itertools.islice(results, 20))) == 20
    assert 20 <= next(endless_tasks) <= 20 + 2 * pool.worker_count


def test_worker_takes_queued_task_while_caller_is_busy(create_pool):
    started_events = [threading.Event() for _ in TASKS]
    results = map_tasks(create_pool(FakeExecutor(1)), lambda task: started_events[task].set())
    next(results)
    assert started_events[1].wait(60)


@pytest.mark.parametrize("worker_count", [1, 3])
def test_map_can_feed_another_map(create_pool, worker_count):
    pool = create_pool(FakeExecutor(worker_count))
    negated_tasks = (result for _, result in map_tasks(pool, lambda task: -task))
    assert run_tasks(pool, abs, negated_tasks) == sorted((-task, task) for task in TASKS)


def test_task_of_lost_worker_is_retried():
    crashing_tasks = {3, 7}

    def compute_square(task):
        if task in crashing_tasks:
            crashing_tasks.remove(task)
            raise WorkerLostError("died")
        return task**2

    executor = FakeExecutor(3)
    with open_pool(executor, dict) as pool:
        assert run_tasks(pool, compute_square) == [(task, task**2) for task in TASKS]
        assert len(run_tasks(pool, create_barrier_function(3))) == len(TASKS)
    assert all(worker.is_killed for worker in executor.workers)


def test_task_that_kills_every_worker_raises(create_pool):
    def kill_worker(task):
        raise WorkerLostError("died of signal 9")

    with pytest.raises(InfrastructureError, match=r"lost on one task.*signal 9"):
        run_tasks(create_pool(FakeExecutor(2)), kill_worker, [0])


def test_lost_idle_workers_do_not_count_against_one_task(create_pool):
    executor = FakeExecutor(len(TASKS))
    pool = create_pool(executor)
    for worker in executor.workers:
        worker.is_lost = True
    assert run_tasks(pool, abs, [-1]) == [(-1, 1)]


def test_exception_from_function_is_not_retried(create_pool):
    calls = []

    def raise_usage_error(task):
        calls.append(task)
        raise UsageError("denied")

    with pytest.raises(UsageError):
        run_tasks(create_pool(FakeExecutor(2)), raise_usage_error, [0])
    assert calls == [0]


def test_straggler_is_duplicated_and_its_worker_killed(create_pool, monkeypatch):
    monkeypatch.setattr(pool_module, "MIN_STRAGGLER_SECONDS", 0.05)
    blocking_tasks = [5]
    unblock_event = threading.Event()

    def block_first_attempt(task):
        if task in blocking_tasks:
            blocking_tasks.clear()
            unblock_event.wait(60)
            return "slow"
        return "fast"

    executor = FakeExecutor(2)
    assert run_tasks(create_pool(executor), block_first_attempt) == [(task, "fast") for task in TASKS]
    assert any(worker.is_killed for worker in executor.workers)
    unblock_event.set()
