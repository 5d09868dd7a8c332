"""The TCP connection between each worker host and the head, on the port after Ray's.

A Ray node cannot distinguish a head that finished from one that crashed, so this connection tells it. The worker sends
its host name and a newline, then `JOINED` once its Ray node is running. The head sends `DONE` when it has a result to
report. There are no other messages.
"""

import select
import socket
from contextlib import suppress

JOINED = b"+"
DONE = b"."
MAX_HOST_NAME_BYTES = 256
SOCKET_TIMEOUT_SECONDS = 10
# A host that loses power closes no connection. These keepalive probes detect that within two minutes.
KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 9}


def connect_to_head(ip: str, port: int, host_name: str) -> socket.socket:
    """Open the connection and send this host's name."""
    connection = socket.create_connection((ip, port), SOCKET_TIMEOUT_SECONDS)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option, value in KEEPALIVE_OPTIONS.items():
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    connection.sendall(host_name.encode() + b"\n")
    return connection


def read_host_name(connection: socket.socket) -> str:
    """Return the name that a worker sends first, or an empty string if reading fails."""
    connection.settimeout(SOCKET_TIMEOUT_SECONDS)
    with suppress(OSError), connection.makefile("rb", buffering=0) as lines:
        return lines.readline(MAX_HOST_NAME_BYTES).decode(errors="replace").strip()
    return ""


def send_message(connection: socket.socket, message: bytes) -> None:
    """Send `JOINED` or `DONE`. Errors are ignored: a lost peer shows as a readable connection."""
    with suppress(OSError):
        connection.sendall(message)


def receive_message(connection: socket.socket) -> bytes:
    """Return the next one-byte message, or no bytes if the peer has disconnected."""
    with suppress(OSError):
        return connection.recv(1)
    return b""


def is_readable(connection: socket.socket, timeout_seconds: float = 0) -> bool:
    """Return whether the peer has sent a message or disconnected, waiting up to `timeout_seconds`."""
    return bool(select.select([connection], [], [], timeout_seconds)[0])
