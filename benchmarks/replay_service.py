"""A GPU service for timing workers on a machine without a GPU: real connections and slots, no work for its own core.

It validates each distinct batch once, on the CPU, and then replays the result.
"""

import socket
import threading

import numpy as np

from sanitizer.decode.gpu.protocol import GpuId, ServiceConfig, ValidationReply
from sanitizer.decode.gpu.sessions import WorkerSession, create_listener
from sanitizer.decode.jpeg.batch_scans import CpuScanValidator
from sanitizer.decode.jpeg.descriptors import FILE_END, FILE_OFFSET


class _HostMemory:
    """Takes the role of `Cuda` in a `WorkerSession`."""

    def pin_memory(self, array: np.ndarray) -> None:
        self.memory = array.data

    def unpin_memory(self, array: np.ndarray) -> None:
        del self.memory


def start_replay_service(config: ServiceConfig) -> None:
    threading.Thread(target=_serve_worker, args=[create_listener(config)], daemon=True).start()


def _serve_worker(listener: socket.socket) -> None:
    host = _HostMemory()
    session = WorkerSession(host, listener.accept()[0])
    session.send_message(GpuId("replay", "0"))
    validator = CpuScanValidator()
    results = {}
    for request in session.receive_messages():
        key = (request.descriptors[:, FILE_END] - request.descriptors[:, FILE_OFFSET]).tobytes()
        if key not in results:
            results[key] = validator.validate_scans(host.memory, request.descriptors)
        session.send_message(ValidationReply(request.request_id, results[key], is_final=True))
