"""The service of one GPU: it validates the batches of all connected workers, on several CUDA streams."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sanitizer.decode.gpu import describe_error
from sanitizer.decode.gpu.cuda import Cuda
from sanitizer.decode.gpu.decode_stage import DecodeStage
from sanitizer.decode.gpu.job_queue import Job, JobQueue
from sanitizer.decode.gpu.nvml import Monitor
from sanitizer.decode.gpu.protocol import GpuId, Mismatch, ServiceConfig, ServiceStatus, ValidationReply, is_same_user
from sanitizer.decode.gpu.self_test import check_validator
from sanitizer.decode.gpu.sessions import WorkerSession, create_listener
from sanitizer.decode.gpu.validator import GpuScanValidator, HostBatch
from sanitizer.decode.statistics import CELL_COUNT, FIELD_COUNT

VALIDATION_STREAM_COUNT = 3
# A job costs its bytes plus the two terms below, and needs about 2.5 times its cost in device memory.
MAX_BATCH_COST = 120 << 20
COST_PER_IMAGE = 100 << 10
PIXELS_PER_COST = 32


class GpuService:
    """Accepts workers once the GPU has passed its self-test. Its threads run until the process is killed."""

    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._cuda = Cuda()
        self._monitor = Monitor(self._cuda.pci_bus_id)
        self._gpu_id = GpuId(socket.gethostname(), self._cuda.pci_bus_id)
        self._error: str | None = None
        self._has_mismatch = False
        self._limitation = None if config.is_nvjpeg_enabled else "nvJPEG is not used, since a service failed"
        self._sessions: set[WorkerSession] = set()
        self._queue = JobQueue(MAX_BATCH_COST)
        self._decode_stage = DecodeStage(self._cuda, config.is_required, self._start_thread)

        validators = [GpuScanValidator(self._cuda) for _ in range(VALIDATION_STREAM_COUNT)]
        check_validator(validators[0])
        for validator in validators:
            self._start_thread(partial(self._run_validator, validator))
        if config.is_required:
            self._decode_stage.start_decoders()
        elif config.is_nvjpeg_enabled:
            self._start_thread(self._decode_stage.start_decoders)
        self._start_thread(partial(self._accept_workers, create_listener(config)))

    def get_status(self) -> ServiceStatus:
        error = self._error
        runtime = max(self._queue.get_max_runtime(), self._decode_stage.queue.get_max_runtime())
        if runtime > self._config.timeout_seconds:
            error = f"a batch timed out after {self._config.timeout_seconds:g} s (limits.decoder_seconds)"
        description: dict[str, Any] = self._monitor.describe_device() | self._decode_stage.description
        description["limited_by"] = self._limitation or description["limited_by"]
        percent = self._monitor.read_jpeg_engine_percent()
        return ServiceStatus(self._gpu_id, description, percent, error, self._has_mismatch)

    def _start_thread(self, function: Callable[[], None]) -> None:
        """Run `function` in a daemon thread.

        An error may have corrupted the CUDA context, so it is reported and the supervisor replaces the process.
        """

        def run_function() -> None:
            try:
                function()
            except Exception as error:
                self._error = self._error or describe_error(error)

        threading.Thread(target=run_function, daemon=True).start()

    def _accept_workers(self, listener: socket.socket) -> None:
        while True:
            peer, _ = listener.accept()
            self._start_thread(partial(self._serve_worker, peer))

    def _serve_worker(self, peer: socket.socket) -> None:
        with peer, suppress(EOFError, ConnectionError):
            if is_same_user(peer):
                self._receive_requests(WorkerSession(self._cuda, peer))

    def _receive_requests(self, session: WorkerSession) -> None:
        self._sessions.add(session)
        self._decode_stage.worker_count = len(self._sessions)
        session.send_message(self._gpu_id)
        for message in session.receive_messages():
            if isinstance(message, Mismatch):
                self._has_mismatch = True
                continue
            batch = HostBatch(message.descriptors, session.address + message.start, message.start, message.size)
            cost = message.size + COST_PER_IMAGE * len(message.descriptors) + message.pixel_count // PIXELS_PER_COST
            self._queue.put_job(Job(session, message.request_id, batch, message.pixel_count, cost))
        self._sessions.remove(session)

    def _run_validator(self, validator: GpuScanValidator) -> None:
        while True:
            self._validate_jobs(validator, self._queue.take_jobs())

    def _validate_jobs(self, validator: GpuScanValidator, jobs: list[Job]) -> None:
        try:
            statistics = validator.validate_scans([job.batch for job in jobs])
        except MemoryError:
            if len(jobs) > 1:
                self._queue.reduce_limit(jobs)
                return
            self._limitation = "a batch did not fit in the GPU's free memory"
            statistics = np.zeros((len(jobs[0].batch.descriptors), FIELD_COUNT), np.uint64)
        if self._has_mismatch:
            statistics[:] = 0
        start = 0
        for job in jobs:
            rows = statistics[start : start + len(job.batch.descriptors)]
            start += len(rows)
            is_accepted = rows[:, CELL_COUNT] != 0
            is_decoded = bool(is_accepted.any()) and self._decode_stage.reserve_capacity(job)
            job.session.send_message(ValidationReply(job.request_id, rows, is_final=not is_decoded))
            if is_decoded:
                accepted = job.batch._replace(descriptors=job.batch.descriptors[is_accepted])
                self._decode_stage.queue.put_job(job._replace(batch=accepted, cost=job.pixel_count))
