"""The addresses of a node's GPU services, and their messages to and from workers. It imports neither CuPy nor numba.

A worker connects, and passes the file descriptor of its slots. The service pins them and sends its `GpuId`. From
then on only file contents are shared; descriptors and results travel as messages, so that a late reply overwrites
nothing. Replies may come in any order.
"""

import os
import socket
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanitizer.decode.jpeg.descriptors import Descriptors

MAX_SERVICES_PER_NODE = 16
PEER_CREDENTIALS = struct.Struct("iII")


class ServiceConfig(NamedTuple):
    """The settings that the services and workers of one run have in common."""

    run_token: str
    is_required: bool
    """`--device gpu`: workers wait for the service, and nvJPEG decodes every accepted image."""
    timeout_seconds: float
    is_nvjpeg_enabled: bool = True

    def list_addresses(self) -> list[str]:
        """Return abstract Unix socket addresses: they are node-local, need no directory, and end with a process."""
        return [f"\0sanitizer-gpu-{self.run_token}-{index}" for index in range(MAX_SERVICES_PER_NODE)]


class GpuId(NamedTuple):
    """Identifies a GPU within a cluster."""

    host: str
    pci_bus_id: str


class ServiceStatus(NamedTuple):
    """A service's reply to its supervisor's poll."""

    gpu_id: GpuId
    description: dict[str, Any]
    jpeg_engine_percent: int | None
    error: str | None
    """Why the process must be replaced."""
    has_mismatch: bool


class Request(NamedTuple):
    """The files of `descriptors`, and the Huffman tables that they name, lie in `size` bytes at offset `start`."""

    request_id: int
    descriptors: Descriptors
    start: int
    size: int
    pixel_count: int


class Mismatch(NamedTuple):
    """A worker's report that the GPU's facts differ from the CPU's. It retires the GPU."""


class ValidationReply(NamedTuple):
    """The `statistics` of each image of a request; zeros for an image that was not accepted."""

    request_id: int
    statistics: NDArray[np.uint64]
    is_final: bool
    """False if nvJPEG still reads the slot, and a `DecodeReply` follows."""


class DecodeResult(NamedTuple):
    """nvJPEG's result for one image."""

    backend: str | None
    """`hardware` or `cuda`; None if no pixels were written."""
    rejection: str | None


class DecodeReply(NamedTuple):
    """nvJPEG's results for a request."""

    request_id: int
    results: list[DecodeResult]
    """One for each accepted image; empty if nvJPEG could not run."""


def is_same_user(peer: socket.socket) -> bool:
    """Return whether `peer` belongs to this process's user.

    Abstract sockets have no permissions, so both ends check this before they unpickle or share anything.
    """
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, PEER_CREDENTIALS.size)
    _, user_id, _ = PEER_CREDENTIALS.unpack(credentials)
    return bool(user_id == os.geteuid())
