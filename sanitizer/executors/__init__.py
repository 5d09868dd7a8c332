"""Mapping a function over tasks in worker processes, on this machine or on Ray."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from sanitizer.executors.base import Executor, WorkerSetup
from sanitizer.executors.gpu_services import GpuExecutor
from sanitizer.executors.local import LocalExecutor
from sanitizer.executors.pool import Pool

RAY_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets it in the environment of a submitted job


@contextmanager
def open_executor(ray_address: str | None, worker_count: int | None) -> Iterator[GpuExecutor]:
    """Yield a Ray executor if `ray_address` is set or this process is a Ray job, and otherwise a local one."""
    if not ray_address and RAY_JOB_VARIABLE in os.environ:
        ray_address = "auto"
    if ray_address:
        from sanitizer.executors.ray_cluster import connect_to_ray

        with connect_to_ray(ray_address, worker_count) as executor:
            yield executor
    else:
        yield LocalExecutor(worker_count)


@contextmanager
def open_pool(
    executor: Executor,
    prepare_worker: Callable[[], object],
    module_names: Sequence[str] = (),
    preloads_decoder: bool = False,
) -> Iterator[Pool]:
    """Yield a pool whose workers are starting, so that their start-up overlaps the caller's work.

    `WorkerSetup` describes the arguments. The workers and the unfinished tasks end with the context.
    """
    with closing(executor):
        executor.start_workers(WorkerSetup(prepare_worker, module_names, preloads_decoder))
        yield Pool(executor)
