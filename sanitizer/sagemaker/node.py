"""Run this host's Ray node as a child process, for the duration of a `with` block."""

import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from sanitizer.errors import InfrastructureError, UsageError
from sanitizer.executors.private_ray import create_offline_environment
from sanitizer.executors.ray_cluster import OBJECT_STORE_BYTES
from sanitizer.sagemaker.polling import poll_until_timeout
from sanitizer.system_resources import get_default_worker_count

STARTED_MESSAGE = "Ray runtime started"
MAX_START_ATTEMPTS = 3
START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.1
MAX_QUOTED_CHARACTERS = 500
EPHEMERAL_PORT_OPTIONS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
# A fixed cluster needs neither monitor, and the node ends when any of its processes dies.
NO_MONITOR_OPTIONS = ("--no-monitor", "--include-log-monitor=false")

log = logging.getLogger(__name__)


class RayStoppedError(InfrastructureError):
    """The process of the Ray node exited unexpectedly."""


class Node:
    """A `ray start --block` process and the file that receives its output."""

    def __init__(self, process: "subprocess.Popen[bytes]", log_file: Path) -> None:
        self._process = process
        self._log_file = log_file

    def require_running(self) -> None:
        """Raise if the process has exited: `UsageError` for a wrong token, else `RayStoppedError`."""
        if self._process.poll() is None:
            return
        output = self._read_output()
        if re.search("Unauthenticated|AuthenticationError", output):
            raise UsageError("the head refused this host's token; every host needs the same one")
        raise RayStoppedError(f"Ray stopped on this host: {' '.join(output.split())[-MAX_QUOTED_CHARACTERS:]}")

    def wait_until_started(self, is_ready: Callable[[], bool]) -> None:
        """Wait until `is_ready` returns True and Ray has printed `STARTED_MESSAGE`."""
        for _ in poll_until_timeout(START_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS):
            if is_ready() and STARTED_MESSAGE in self._read_output():
                return
            self.require_running()
        raise InfrastructureError(f"Ray did not start in {START_TIMEOUT_SECONDS} s")

    def _read_output(self) -> str:
        return self._log_file.read_text(errors="replace")


def start_ray_head(own_ip: str, port: int, token: str) -> AbstractContextManager[Node]:
    """Start the head node on `port`, with the Ray Client server on `port + 2`."""
    # Nothing here uses Ray Client, but its server cannot be turned off. Ray does not wait for it, yet ends if it fails.
    options = ["--head", "--include-dashboard=false", f"--port={port}", f"--ray-client-server-port={port + 2}"]
    return _start_with_retries(own_ip, options, token, lambda: _is_listening(own_ip, port + 2))


def start_ray_worker(
    own_ip: str, address: str, token: str, require_head: Callable[[], None]
) -> AbstractContextManager[Node]:
    """Start a node that joins the head at `address`.

    Ray would wait for minutes on a head that has exited, so `require_head` is polled during the start.
    """

    def is_ready() -> bool:
        require_head()
        return True

    return _start_with_retries(own_ip, [f"--address={address}"], token, is_ready)


@contextmanager
def _start_with_retries(own_ip: str, options: list[str], token: str, is_ready: Callable[[], bool]) -> Iterator[Node]:
    with ExitStack() as stack:
        # Ray's start fails intermittently, as when one of its agents takes over 15 s to load.
        for attempt in range(1, MAX_START_ATTEMPTS + 1):
            try:
                node = stack.enter_context(_start_process([*options, f"--node-ip-address={own_ip}"], token, is_ready))
                break
            except RayStoppedError as error:
                if attempt == MAX_START_ATTEMPTS:
                    raise
                log.warning("%s; starting it again", error)
        yield node


@contextmanager
def _start_process(options: list[str], token: str, is_ready: Callable[[], bool]) -> Iterator[Node]:
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as temp_directory:
        command = [
            sys.executable,
            "-u",
            "-m",
            "ray.scripts.scripts",
            "start",
            "--block",
            "--log-color=false",
            *options,
            f"--temp-dir={temp_directory}",
            f"--num-cpus={get_default_worker_count()}",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
            *EPHEMERAL_PORT_OPTIONS,
            *NO_MONITOR_OPTIONS,
        ]
        variables = os.environ | create_offline_environment(Path(temp_directory)) | {"RAY_AUTH_TOKEN": token}
        log_file = Path(temp_directory, "start.log")
        with log_file.open("wb") as output:
            process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            node = Node(process, log_file)
            node.wait_until_started(is_ready)
            yield node
        finally:
            process.terminate()
            try:
                process.wait(STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _is_listening(ip: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((ip, port)) == 0
