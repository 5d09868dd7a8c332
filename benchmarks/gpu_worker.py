"""One worker and a GPU service, without a job around them: equality of facts, and the worker's CPU time."""

import secrets
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.replay_service import start_replay_service
from benchmarks.timing import warm_page_cache
from sanitizer.child_process import ChildProcess
from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.gpu import samples
from sanitizer.decode.gpu.protocol import ServiceConfig
from sanitizer.decode.router import BatchRouter
from sanitizer.decode.sandbox import Sandbox
from sanitizer.executors.gpu_services import GpuServices
from sanitizer.executors.local import LocalExecutor
from sanitizer.measure.image_facts import build_image_table
from sanitizer.measure.images import measure_images
from sanitizer.model import DecodeOptions
from sanitizer.storage.base import ReadRequest

OPTIONS = DecodeOptions()


@contextmanager
def open_gpu_router() -> Iterator[BatchRouter]:
    with closing(GpuServices(LocalExecutor(1), "gpu", OPTIONS)) as services, closing(Sandbox(OPTIONS)) as sandbox:
        services.wait_until_ready()
        yield BatchRouter(sandbox, services.config)


@contextmanager
def open_replay_router() -> Iterator[BatchRouter]:
    config = ServiceConfig(secrets.token_hex(8), is_required=True, timeout_seconds=OPTIONS.timeout_seconds)
    service = ChildProcess()
    try:
        service.call(start_replay_service, config)
        with closing(Sandbox(OPTIONS)) as sandbox:
            yield BatchRouter(sandbox, config)
    finally:
        service.kill()


def count_differences(router: BatchRouter, valid: Sequence[bytes]) -> int:
    """Compare the GPU path, as a job reads files, with the CPU's per-file path: on these JPEGs and damaged copies."""
    decoder = CpuDecoder(OPTIONS)
    damaged = [samples.apply_damage(data, kind, seed) for seed, data in enumerate(valid) for kind in samples.DAMAGES]
    difference_count = 0
    for name, files in {"valid": valid, "damaged": damaged}.items():
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, str(index)) for index in range(len(files))]
            reads = [
                ReadRequest(str(path), path.write_bytes(data), "") for path, data in zip(paths, files, strict=True)
            ]
            actual, _ = measure_images(reads, router)
        expected = build_image_table([decoder.inspect_image(memoryview(data)) for data in files])
        rows = (table.drop_columns("nvjpeg_refusal").to_pylist() for table in (actual, expected))
        difference_count += sum(left != right for left, right in zip(*rows, strict=True))
        counts = sum(router.take_counts().values(), Counter())
        print(f"{len(files):,} {name} files; the GPU's counts: {dict(counts)}", flush=True)
        assert name == "damaged" or counts["images_decoded"] > len(files) / 2, "the GPU accepted too few files"
    return difference_count


def measure_cpu_times(gpu_router: BatchRouter, root: Path, round_count: int) -> list[float]:
    """Return the microseconds of CPU time for each image, in a worker and its decoder, without and with the GPU."""
    reads = [ReadRequest(str(path), path.stat().st_size, "") for path in sorted(root.glob("images/*/*.jpg"))]
    sandbox = gpu_router.sandbox

    def read_cpu_clocks() -> float:
        (decoder_seconds,) = sandbox.apply_function(f"{__name__}:read_cpu_clock", [((0, 0), None)])
        return time.process_time() + decoder_seconds

    def measure_cpu_time(router: BatchRouter) -> float:
        warm_page_cache(root)
        start_seconds = read_cpu_clocks()
        facts, _ = measure_images(reads, router)
        assert facts["fingerprint"].null_count == 0
        return (read_cpu_clocks() - start_seconds) / len(reads) * 1e6

    routers = [BatchRouter(sandbox), gpu_router]
    rounds = [list(map(measure_cpu_time, routers)) for _ in range(round_count + 1)][1:]
    gpu_image_count = sum(counts["images_decoded"] for counts in gpu_router.take_counts().values())
    assert gpu_image_count > 0.99 * len(reads) * (round_count + 1)
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def read_cpu_clock(_data: memoryview, _argument: None) -> float:
    return time.process_time()
