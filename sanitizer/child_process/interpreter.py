"""Starting a fresh Python interpreter that never outlives its parent, and serving calls in it."""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

from sanitizer.system_resources import raise_gc_threshold

# There is one process for each core, so the thread pools of libraries would only compete with each other.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "TOKIO_WORKER_THREADS"), "1"
)
# Without these, glibc returns every large buffer to the kernel, and the next image incurs page faults for it.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
TIMEOUT_MARKER = "timeout"  # the message with which a child suspends its timeout, and then resumes it

_connection: Connection  # set by `serve_calls`


def start_interpreter(
    main: Callable[[int], None], descriptors: Sequence[int], environment: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """Start a process that inherits `descriptors` and calls `main` with the first of them."""
    script = f"from {main.__module__} import {main.__name__}; {main.__name__}({descriptors[0]})"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=descriptors,
        env={
            **ALLOCATOR_ENVIRONMENT,
            **os.environ,
            **SINGLE_THREAD_ENVIRONMENT,
            **environment,
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        },
        process_group=0,  # Ctrl-C signals only the parent, which then kills its children
    )


def exit_with_parent() -> None:
    """Have SIGIO terminate this process, even in hung native code, when the parent's end of standard input closes."""
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if wait([0], timeout=0):  # it has closed already
        signal.raise_signal(signal.SIGIO)


def serve_calls(descriptor: int) -> None:
    """Run the calls that arrive on the pipe `descriptor`. This is the main function of a `ChildProcess`."""
    global _connection
    exit_with_parent()
    raise_gc_threshold()
    _connection = Connection(descriptor)
    try:
        while True:
            _connection.send(_run_next_call())
    finally:
        os._exit(1)  # finalization would close the pipe first, and the parent would then replace this status


@contextmanager
def suspend_timeout() -> Iterator[None]:
    """In a `ChildProcess`, exclude the time in this context from the timeout of the current call."""
    _connection.send(TIMEOUT_MARKER)
    try:
        yield
    finally:
        _connection.send(TIMEOUT_MARKER)


def _run_next_call() -> tuple[bool, Any]:
    message = _connection.recv_bytes()
    try:
        function, arguments = pickle.loads(message)
        return True, function(*arguments)
    except Exception as error:
        error.add_note(traceback.format_exc())
        return False, error
