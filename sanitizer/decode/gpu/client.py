"""A worker's connection to one GPU service."""

import socket
from contextlib import suppress
from multiprocessing.connection import Connection

from sanitizer.decode.gpu.protocol import DecodeReply, GpuId, Mismatch, Request, ValidationReply, is_same_user


class ServiceClient:
    """Sends requests to the service at `address`, and receives its replies."""

    def __init__(self, address: str, connection: Connection) -> None:
        self.address = address
        self._connection = connection
        self.gpu_id: GpuId | None = None
        """None until the service has pinned this worker's slots."""
        self.is_verified = False
        """Whether the CPU has confirmed the facts of a batch."""

    def fileno(self) -> int:
        return self._connection.fileno()

    def send_message(self, message: Request | Mismatch) -> None:
        """Send `message`. If the service has exited, `receive_message` reports that."""
        with suppress(OSError):
            self._connection.send(message)

    def receive_message(self) -> GpuId | ValidationReply | DecodeReply | None:
        """Return None if the service has exited."""
        with suppress(EOFError, OSError):
            return self._connection.recv()
        return None

    def close(self) -> None:
        self._connection.close()


def connect_to_service(address: str, memory_descriptor: int) -> ServiceClient | None:
    """Connect and pass `memory_descriptor`. Return None at once if no service of this user listens at `address`."""
    with socket.socket(socket.AF_UNIX) as peer, suppress(OSError):
        peer.setblocking(False)
        peer.connect(address)
        if is_same_user(peer):
            socket.send_fds(peer, [b"\0"], [memory_descriptor])
            peer.setblocking(True)
            return ServiceClient(address, Connection(peer.detach()))
    return None
