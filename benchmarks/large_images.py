"""The summed peak memory of decoders that each inspect a large TIFF at once, with and without admission. Linux only.

python -m benchmarks.large_images [--decoders 4] [--megapixels 64] [--budget-megabytes 1024]
"""

import argparse
import io
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import numpy as np
import psutil
import tifffile

from sanitizer.decode import memory_admission
from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.sandbox import Sandbox
from sanitizer.executors.private_ray import override_environment
from sanitizer.model import DecodeOptions

BUDGET_BYTES_VARIABLE = "BENCHMARK_BUDGET_BYTES"
UNLIMITED_MEGABYTES = 1 << 18
SAMPLE_INTERVAL_SECONDS = 0.01


class LimitedDecoder(CpuDecoder):
    """The decoder of a container whose budget for large decodes is in BUDGET_BYTES_VARIABLE."""

    def __init__(self, options: DecodeOptions) -> None:
        super().__init__(options)
        setattr(memory_admission, "get_decode_budget_bytes", lambda: int(os.environ[BUDGET_BYTES_VARIABLE]))  # noqa: B010


def create_tiff(megapixels: int) -> bytes:
    side = int((megapixels * 1e6) ** 0.5)
    row = (np.arange(side * 3) % 251).astype(np.uint8).reshape(side, 3)
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, np.broadcast_to(row, (side, side, 3)), photometric="rgb", compression="zlib")
    return buffer.getvalue()


def measure_peak_megabytes(image: bytes, decoder_count: int, budget_megabytes: int) -> int:
    """Return the peak of the decoders' summed resident memory while each inspects `image`."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        variables = {BUDGET_BYTES_VARIABLE: str(budget_megabytes << 20), "TMPDIR": directory}
        stack.enter_context(override_environment(variables))
        sandboxes = [
            stack.enter_context(closing(Sandbox(DecodeOptions(), "benchmarks.large_images:LimitedDecoder")))
            for _ in range(decoder_count)
        ]
        for sandbox in sandboxes:
            sandbox.inspect_images([])  # waits until the decoder has started
        decoders = psutil.Process().children()
        threads = stack.enter_context(ThreadPoolExecutor(decoder_count))
        calls = [threads.submit(sandbox.inspect_images, sandbox.copy_images([image])) for sandbox in sandboxes]
        peak_bytes = 0
        while wait(calls, SAMPLE_INTERVAL_SECONDS).not_done:
            peak_bytes = max(peak_bytes, sum(decoder.memory_info().rss for decoder in decoders))
        if defects := [facts.defect for call in calls for facts in call.result() if facts.defect]:
            raise SystemExit(f"valid images got the defects {defects}")
    return peak_bytes // 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoders", type=int, default=4)
    parser.add_argument("--megapixels", type=int, default=64)
    parser.add_argument("--budget-megabytes", type=int, default=1024)
    arguments = parser.parse_args()
    image = create_tiff(arguments.megapixels)
    peaks = []
    for name, budget_megabytes in (("without", UNLIMITED_MEGABYTES), ("with", arguments.budget_megabytes)):
        start_time = time.perf_counter()
        peaks.append(measure_peak_megabytes(image, arguments.decoders, budget_megabytes))
        print(f"{name:7} admission: {peaks[-1]:6,} MB, {time.perf_counter() - start_time:.1f} s")
    if peaks[1] >= peaks[0]:
        raise SystemExit("admission did not lower the peak")


if __name__ == "__main__":
    main()
