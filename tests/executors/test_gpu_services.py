"""When `auto` starts services, and how many."""

from concurrent.futures import Future
from contextlib import closing

import pytest

from sanitizer.executors import gpu_services
from sanitizer.executors.gpu_services import SCAN_SECONDS_PER_SERVICE, GpuServices
from sanitizer.model import DecodeOptions
from tests.support.servers import wait_until


class FakeExecutor:
    """An executor, and its own GPU worker, whose services never finish starting."""

    def __init__(self, gpu_count):
        self.gpu_count = gpu_count
        self.recount_count = 0
        self.running_count = 0

    def require_gpu_support(self):
        pass

    def count_gpus(self):
        self.recount_count += 1
        return self.gpu_count

    def start_gpu_worker(self, index):
        self.running_count += 1
        return self

    def submit(self, function, *arguments):
        return Future()

    def kill(self):
        self.running_count -= 1


@pytest.mark.parametrize(
    ("device", "options", "remaining_units"),
    [("auto", DecodeOptions(), 0.99), ("auto", DecodeOptions(full=True), 100), ("cpu", DecodeOptions(), 100)],
)
def test_gpus_are_not_queried_without_enough_eligible_work(device, options, remaining_units):
    executor = FakeExecutor(2)
    with closing(GpuServices(executor, device, options)) as services:
        services.record_progress(0.5, remaining_units * SCAN_SECONDS_PER_SERVICE)
        assert services.stop_services() == {}
    assert (services.config, executor.recount_count) == (None, 0)


def test_service_count_is_limited_by_remaining_work_and_gpu_count(monkeypatch):
    monkeypatch.setattr(gpu_services, "RECOUNT_INTERVAL_SECONDS", 0.01)
    executor = FakeExecutor(1)
    with closing(GpuServices(executor, "auto", DecodeOptions())) as services:
        services.record_progress(0.5, 2.5 * SCAN_SECONDS_PER_SERVICE)
        wait_until(lambda: executor.running_count == 1)
        executor.gpu_count = 8
        expected_recounts = executor.recount_count + 3
        wait_until(lambda: executor.recount_count >= expected_recounts and executor.running_count > 1)
        assert executor.running_count == 2
    assert executor.running_count == 0  # closing does not wait for a service to start
