"""Local workers and their decoders, which are forked from two server processes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from sanitizer.child_process import ChildDiedError, ChildProcess
from sanitizer.errors import InfrastructureError
from sanitizer.executors import open_pool
from sanitizer.executors.local import LocalExecutor
from sanitizer.pipeline.runtime import TASK_MODULES
from tests.support.ray_processes import ProcessTree
from tests.support.servers import wait_until

HANGING_PROGRAM = """
from sanitizer.executors import open_executor, open_pool
HANG = "import ctypes; open({path!r}, 'w'); ctypes.PyDLL(None).pause()"
TASK = f"from sanitizer.child_process import ChildProcess; ChildProcess().call(exec, {{HANG!r}})"
with open_executor(None, 2) as executor, open_pool(executor, dict) as pool:
    list(pool.map(exec, [TASK], lambda task: [task]))
"""


def call_in_worker(pool, function, *arguments):
    ((_, result),) = pool.map(function, [0], lambda _: arguments)
    return result


def evaluate_in_worker(pool, expression):
    return call_in_worker(pool, eval, expression)


def crash_child():
    """Return whether a child of this worker starts with numba loaded, and the message of its crash."""
    child = ChildProcess()
    has_numba = child.call(eval, "'numba' in __import__('sys').modules")
    with pytest.raises(ChildDiedError) as raised:
        child.call(signal.raise_signal, signal.SIGSEGV)
    return has_numba, str(raised.value)


def has_library(process, library):
    return any(library in region.path for region in process.memory_maps())


def list_other_thread_names(process):
    return [psutil.Process(thread.id).name() for thread in process.threads() if thread.id != process.pid]


def test_workers_are_preloaded_and_decoder_loads_on_first_use():
    with open_pool(LocalExecutor(2), dict, TASK_MODULES) as pool:
        module_names = evaluate_in_worker(pool, "set(__import__('sys').modules)")
        assert module_names >= set(TASK_MODULES)
        assert not module_names & {"numba", "duckdb", "obstore", "pandas", "ray"}
        server = psutil.Process(call_in_worker(pool, os.getppid))
        assert server.ppid() == os.getpid()
        (decoder_server,) = [
            child for child in psutil.Process().children() if child != server and "serve_forks" in str(child.cmdline())
        ]
        assert not has_library(decoder_server, "llvmlite")
        assert call_in_worker(pool, crash_child) == (True, "died of signal 11 (Segmentation fault)")
        # jemalloc registers fork handlers for its background thread.
        assert {*list_other_thread_names(server), *list_other_thread_names(decoder_server)} <= {"jemalloc_bg_thd"}
        processes = [server, decoder_server, *server.children()]
    assert not any(process.is_running() for process in processes)


def test_pool_works_from_a_thread_and_without_its_server():
    def run_tasks():
        with open_pool(LocalExecutor(1), dict) as pool:
            worker = psutil.Process(call_in_worker(pool, os.getpid))
            server = worker.parent()
            server.kill()
            wait_until(lambda: server.status() == psutil.STATUS_ZOMBIE)
            worker.kill()
            return call_in_worker(pool, os.getppid)

    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(run_tasks).result() == os.getpid()


def test_exit_code_of_forked_worker_is_reported():
    with open_pool(LocalExecutor(1), dict) as pool, pytest.raises(InfrastructureError, match="exited with 7"):
        call_in_worker(pool, os._exit, 7)


def test_no_process_outlives_a_killed_driver(tmp_path):
    flag_path = tmp_path / "hanging"
    with subprocess.Popen([sys.executable, "-c", HANGING_PROGRAM.format(path=str(flag_path))]) as driver:
        try:
            wait_until(flag_path.exists)
            process_tree = ProcessTree(driver.pid)
            assert len(process_tree.list_processes()) == 6  # the driver, two servers, two workers and one decoder
        finally:
            driver.kill()
    wait_until(lambda: not process_tree.list_live_processes(), 20)
