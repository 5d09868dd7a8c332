"""A script that runs a job with small shards, in which `auto` starts its services at once and waits for them."""

import argparse
import logging

import psutil

import sanitizer
from sanitizer.executors import gpu_services
from sanitizer.executors.gpu_services import GpuServices
from tests.support.servers import wait_until
from tests.support.shards import StageHook, use_small_shards


def list_processes_with_library(library):
    children = psutil.Process().children(recursive=True)
    return [child for child in children if any(library in region.path for region in child.memory_maps())]


def kill_service():
    (service,) = list_processes_with_library("/cupy/")  # no worker or decoder has imported it
    service.kill()


def start_services_at_once():
    record_progress = GpuServices.record_progress

    def record_progress_and_wait(services, *progress):
        record_progress(services, *progress)
        if services._discovery_thread:
            wait_until(lambda: len(services._supervisors) == services._executor.count_gpus())
            wait_until(lambda: all(supervisor.started.done() for supervisor in services._supervisors))

    gpu_services.SCAN_SECONDS_PER_SERVICE = 1e-9
    GpuServices.record_progress = record_progress_and_wait


def main():
    parser = argparse.ArgumentParser()
    for name in ("source", "out", "device", "--ray"):
        parser.add_argument(name)
    parser.add_argument("--kill-service", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    use_small_shards(samples=2)
    start_services_at_once()
    progress = StageHook("Checking", kill_service, advances=8) if options.kill_service else None
    sanitizer.run(options.source, options.out, device=options.device, ray=options.ray, workers=2, progress=progress)


if __name__ == "__main__":
    main()
