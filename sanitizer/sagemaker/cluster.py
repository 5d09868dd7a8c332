"""Form one Ray cluster from the hosts of a job: the head runs the pipeline, and the other hosts run worker nodes."""

import logging
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeVar

from sanitizer.errors import InfrastructureError, SanitizerError
from sanitizer.executors.private_ray import override_environment
from sanitizer.sagemaker.container import Hosts
from sanitizer.sagemaker.control_connection import (
    DONE,
    JOINED,
    connect_to_head,
    is_readable,
    read_host_name,
    receive_message,
    send_message,
)
from sanitizer.sagemaker.node import STOP_TIMEOUT_SECONDS, Node, start_ray_head, start_ray_worker
from sanitizer.sagemaker.polling import poll_until_timeout

POLL_INTERVAL_SECONDS = 0.5

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Cluster(NamedTuple):
    """This host's role in the cluster. The head calls `start_head_node`, and every other host `run_worker_node`."""

    hosts: Hosts
    token: str
    port: int
    """Ray's port on the head. The next two are for the control connections and for Ray Client."""
    join_timeout_seconds: int

    @property
    def control_port(self) -> int:
        return self.port + 1

    @contextmanager
    def start_head_node(self) -> Iterator[str]:
        """Yield Ray's address once every host has joined, and send them `DONE` afterwards."""
        ip = self._resolve_host(self.hosts.head)
        with ExitStack() as stack:
            node = stack.enter_context(start_ray_head(ip, self.port, self.token))
            connections = self._accept_workers(ip, node, stack)
            log.info("All %d hosts have joined", len(connections) + 1)
            stack.enter_context(override_environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}))
            try:
                yield f"{ip}:{self.port}"
            except SanitizerError:  # the head reports it, and errors of the workers would hide that message
                _stop_workers(connections)
                raise
            _stop_workers(connections)

    def run_worker_node(self) -> None:
        """Run a Ray worker node until the head sends `DONE`."""
        name = self.hosts.current
        head = self.hosts.head
        own_ip = self._resolve_host(name)
        head_ip = self._resolve_host(head)
        connection = self._retry_until_timeout(
            lambda: connect_to_head(head_ip, self.control_port, name), f"the head, {head}, did not answer"
        )
        head_lost = InfrastructureError(
            f"the head, {head}, disconnected before the run finished; running again resumes"
        )

        def require_head() -> None:
            if is_readable(connection):  # the head sends nothing before `JOINED`, so it has disconnected
                raise head_lost

        with connection, start_ray_worker(own_ip, f"{head_ip}:{self.port}", self.token, require_head) as node:
            log.info("%s has joined %s", name, head)
            send_message(connection, JOINED)
            while not is_readable(connection, POLL_INTERVAL_SECONDS):
                node.require_running()
            if receive_message(connection) != DONE:
                raise head_lost

    def _accept_workers(self, ip: str, node: Node, stack: ExitStack) -> dict[str, socket.socket]:
        """Wait until every other host has sent `JOINED`. Return the connections by host name; `stack` closes them."""
        try:
            listener = socket.create_server((ip, self.control_port))
        except OSError as error:
            raise InfrastructureError(f"cannot listen on {ip}:{self.control_port}: {error.strerror}") from error
        starting: dict[socket.socket, str] = {}
        joined: dict[str, socket.socket] = {}
        missing = self.hosts.others
        with listener:
            for _ in poll_until_timeout(self.join_timeout_seconds, interval_seconds=0):  # `select` does the waiting
                node.require_running()
                readable = select.select([listener, *starting], [], [], POLL_INTERVAL_SECONDS)[0]
                for connection in readable:
                    if connection is listener:
                        accepted = stack.enter_context(listener.accept()[0])
                        name = read_host_name(accepted)
                        if name in missing:
                            starting[accepted] = name
                    elif receive_message(connection) == JOINED:
                        joined[starting.pop(connection)] = connection
                    else:
                        raise InfrastructureError(f"{starting[connection]} stopped before it joined; see its log")
                missing = [host for host in missing if host not in joined]
                if not missing:
                    return joined
        raise InfrastructureError(f"{', '.join(missing)} did not join in {self.join_timeout_seconds} s")

    def _resolve_host(self, host: str) -> str:
        """Return the IP address of `host`, whose name may not resolve until it has started."""
        return self._retry_until_timeout(lambda: socket.gethostbyname(host), f"the name {host} did not resolve")

    def _retry_until_timeout(self, operation: Callable[[], Result], failure_message: str) -> Result:
        """Return the result of `operation`, retrying on `OSError` for up to `join_timeout_seconds`."""
        for _ in poll_until_timeout(self.join_timeout_seconds, POLL_INTERVAL_SECONDS):
            try:
                return operation()
            except OSError as error:
                last_error = error
        raise InfrastructureError(f"{failure_message} in {self.join_timeout_seconds} s: {last_error}") from last_error


def _stop_workers(connections: dict[str, socket.socket]) -> None:
    """Send `DONE`, and wait until each worker has disconnected.

    A worker disconnects after stopping its Ray node, so none sees the head's node stop first.
    """
    for name, connection in connections.items():
        if is_readable(connection):
            log.warning("%s was lost during the run", name)
        send_message(connection, DONE)
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for connection in connections.values():
        is_readable(connection, max(deadline - time.monotonic(), 0))
