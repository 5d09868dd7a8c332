"""The service's end of the connections: listening, pinning each worker's slots, and receiving its requests."""

import errno
import mmap
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

import numpy as np

from sanitizer.decode.gpu import GpuUnusableError
from sanitizer.decode.gpu.protocol import MAX_SERVICES_PER_NODE, Mismatch, Request, ServiceConfig
from sanitizer.decode.slots import BatchLimits

if TYPE_CHECKING:
    from sanitizer.decode.gpu.cuda import Cuda

PINNED_BYTES = BatchLimits().total_bytes  # all but the overflow slot, which may be as large as `limits.max_bytes`


def create_listener(config: ServiceConfig) -> socket.socket:
    """Listen at the first address that no other service of this node has."""
    listener = socket.socket(socket.AF_UNIX)
    for address in config.list_addresses():
        try:
            listener.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            listener.listen(socket.SOMAXCONN)
            return listener
    raise GpuUnusableError(f"this node already runs {MAX_SERVICES_PER_NODE} GPU services")


class WorkerSession:
    """One worker. Its memory stays mapped and pinned until the last of its jobs drops this object."""

    def __init__(self, cuda: "Cuda", peer: socket.socket) -> None:
        """Raise `EOFError` if the worker has exited, and `GpuUnusableError` if its slots cannot be pinned."""
        _, descriptors, _, _ = socket.recv_fds(peer, 1, 1)
        if not descriptors:
            raise EOFError
        try:
            memory = np.frombuffer(mmap.mmap(descriptors[0], 0), np.uint8)
        finally:
            os.close(descriptors[0])
        try:
            cuda.pin_memory(memory[:PINNED_BYTES])
        except MemoryError as error:
            raise GpuUnusableError(f"it cannot pin the {PINNED_BYTES >> 20} MB of a worker's slots") from error
        weakref.finalize(self, cuda.unpin_memory, memory[:PINNED_BYTES])
        self.address: int = memory.ctypes.data
        self._connection = Connection(peer.detach())
        self._send_lock = threading.Lock()

    def receive_messages(self) -> Iterator[Request | Mismatch]:
        """Yield messages until the worker disconnects."""
        with suppress(EOFError, OSError):
            while True:
                yield self._connection.recv()

    def send_message(self, message: Any) -> None:
        with self._send_lock, suppress(OSError):  # a worker that has exited needs no reply
            self._connection.send(message)
