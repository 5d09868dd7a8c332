"""Supervising the service of one GPU from a thread of the driver."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from sanitizer.decode.gpu import GpuUnusableError
from sanitizer.decode.gpu.protocol import GpuId, ServiceConfig, ServiceStatus
from sanitizer.decode.gpu.service_process import get_service_status, start_service
from sanitizer.executors.base import Worker, WorkerLostError

MAX_FAILURES = 3
START_TIMEOUT_SECONDS = 900
POLL_INTERVAL_SECONDS = 0.25
FINAL_POLL_TIMEOUT_SECONDS = 0.1


class _ServiceFailedError(Exception):
    """The service's process must be replaced."""


class GpuSupervisor:
    """Replaces a service that crashes, hangs or reports an error, and disables the GPU after MAX_FAILURES of these."""

    def __init__(
        self,
        start_worker: Callable[[], Worker],
        config: ServiceConfig,
        stop_signal: Future[None],
        log_reason: Callable[[str], None],
    ) -> None:
        self._start_worker = start_worker
        self._config = config
        self._stop_signal = stop_signal
        self._log_reason = log_reason
        self._failure_count = 0
        self.reports: dict[GpuId, dict[str, Any]] = {}
        """Keyed by GPU, because Ray may start a replacement on another one. Final once `reported` is set."""
        self._report: dict[str, Any] = {}
        self.started: Future[None] = Future()
        """Completes when the first service listens, or raises the error that prevented it."""
        self.reported = threading.Event()
        self.thread = threading.Thread(target=self._supervise_gpu, daemon=True)
        self.thread.start()

    def _supervise_gpu(self) -> None:
        try:
            while not self._stop_signal.done():
                self._supervise_process()
        except Exception as error:
            self._report["retired"] = str(error)
            if not self.started.done():
                self.started.set_exception(error)
            if self._report.keys() - {"retired"} or not self._config.is_required:
                self._log_reason(str(error))
        finally:
            self.reported.set()

    def _supervise_process(self) -> None:
        """Run one service process until it fails or the run stops the services."""
        worker = self._start_worker()
        try:
            self._poll_service(worker)
            self.reported.set()  # before the kill, which waits until the NVIDIA driver has released the context
        except (WorkerLostError, _ServiceFailedError) as error:
            self._failure_count += 1
            self._report["faults"] = self._report.get("faults", 0) + 1
            if not self._config.is_required:  # nvJPEG is then optional, and the likeliest cause
                self._config = self._config._replace(is_nvjpeg_enabled=False)
            if self._failure_count == MAX_FAILURES:
                raise WorkerLostError(f"the GPU service failed {MAX_FAILURES} times; the last time: {error}") from error
        finally:
            worker.kill()

    def _poll_service(self, worker: Worker) -> None:
        """Start the service in `worker`, and record its status until the run stops the services."""
        status = self._wait_for_status(worker.submit(start_service, self._config), START_TIMEOUT_SECONDS)
        while status:
            self._record_status(status)
            if self._stop_signal.done():
                return
            wait([self._stop_signal], POLL_INTERVAL_SECONDS)
            status = self._wait_for_status(worker.submit(get_service_status), self._config.timeout_seconds)

    def _wait_for_status(self, call: Future[ServiceStatus], timeout: float) -> ServiceStatus | None:
        """Return None if the run stops the services before the call returns."""
        futures: list[Future[Any]] = [call, self._stop_signal]
        if not wait(futures, timeout, FIRST_COMPLETED).done:
            raise _ServiceFailedError(f"it did not respond within {timeout:g} s")
        final_timeout = FINAL_POLL_TIMEOUT_SECONDS if self.started.done() else 0
        return call.result() if wait([call], final_timeout).done else None

    def _record_status(self, status: ServiceStatus) -> None:
        """Update the GPU's report, and raise if `status` has a mismatch or an error."""
        initial_report = {"faults": 0, "retired": None, "jpeg_engine_peak_percent": None}
        report = self._report = self.reports.setdefault(status.gpu_id, initial_report)
        report.update(status.description)
        if status.jpeg_engine_percent is not None:
            report["jpeg_engine_peak_percent"] = max(
                status.jpeg_engine_percent, report["jpeg_engine_peak_percent"] or 0
            )
        if not self.started.done():
            self.started.set_result(None)
        if status.has_mismatch:
            raise GpuUnusableError("the GPU's facts differed from the CPU's")
        if status.error:
            raise _ServiceFailedError(status.error)
