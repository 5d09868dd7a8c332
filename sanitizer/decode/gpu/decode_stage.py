"""The service's second stage: nvJPEG decodes the images that the kernels accepted."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from sanitizer.decode.gpu import GpuUnusableError, describe_error, nvjpeg
from sanitizer.decode.gpu.cuda import Cuda
from sanitizer.decode.gpu.job_queue import Job, JobQueue
from sanitizer.decode.gpu.nvjpeg import Backend, NvjpegError, OutputFormat
from sanitizer.decode.gpu.pixels import PixelDecoder
from sanitizer.decode.gpu.protocol import DecodeReply
from sanitizer.decode.gpu.self_test import check_pixel_decoder
from sanitizer.decode.gpu.sessions import PINNED_BYTES

HARDWARE_STREAM_COUNT = 2
CUDA_STREAM_COUNT = 2
MAX_BATCH_PIXELS = 200 << 20
# The CUDA backend decodes the Huffman codes of smaller batches on the host, so it leaves those to the engines.
MIN_CUDA_BATCH_IMAGES = 51
# Under `auto`, the fraction of each connected worker's core that nvJPEG's host code may take.
CPU_FRACTION_PER_WORKER = 0.005


class DecodeStage:
    """Runs one thread for each nvJPEG decoder, and limits their CPU time unless the GPU is required."""

    def __init__(self, cuda: Cuda, is_required: bool, start_thread: Callable[[Callable[[], None]], None]) -> None:
        self._cuda = cuda
        self._is_required = is_required
        self._start_thread = start_thread
        self._admission_lock = threading.Lock()
        self._next_admission_time = float("inf")
        self.queue = JobQueue(MAX_BATCH_PIXELS)
        self.worker_count = 1
        self.description: dict[str, Any] = {"nvjpeg": None, "jpeg_engines": 0, "limited_by": None}

    def start_decoders(self) -> None:
        """Start the decoder threads. Under `auto` there is one, or none if nvJPEG fails its self-test."""
        try:
            decoders = self._create_decoders()
        except (GpuUnusableError, NvjpegError, MemoryError) as error:
            if self._is_required:
                raise
            self.description["limited_by"] = describe_error(error)
            return
        for decoder in decoders:
            is_secondary = self.description["jpeg_engines"] and decoder.codecs[0].backend != Backend.HARDWARE
            self._start_thread(partial(self._run_decoder, decoder, MIN_CUDA_BATCH_IMAGES if is_secondary else 1))
        self._next_admission_time = 0.0

    def reserve_capacity(self, job: Job) -> bool:
        """Return whether to decode `job`. If so, the caller passes it to `queue.put_job`."""
        if self._is_required:
            return True
        with self._admission_lock:
            # Under `auto` a worker may overwrite the overflow slot without waiting for a reply.
            if job.batch.start >= PINNED_BYTES or time.monotonic() < self._next_admission_time:
                return False
            self._next_admission_time = float("inf")
            return True

    def _create_decoders(self) -> list[PixelDecoder]:
        with_engines = [Backend.HARDWARE, Backend.GPU_HYBRID]
        without_engines = [Backend.GPU_HYBRID]
        try:
            first = self._create_decoder(with_engines)
            self.description["jpeg_engines"] = first.codecs[0].count_engines()
        except (GpuUnusableError, NvjpegError) as error:
            if not (isinstance(error, NvjpegError) and error.function == "CreateEx"):  # most GPUs have no engines
                self.description["limited_by"] = describe_error(error)
            with_engines = without_engines
            first = self._create_decoder(without_engines)
        self.description["nvjpeg"] = ".".join(map(str, nvjpeg.get_version()))
        if not self._is_required:
            return [first]
        others = [with_engines] * (HARDWARE_STREAM_COUNT - 1) + [without_engines] * CUDA_STREAM_COUNT
        with ThreadPoolExecutor(len(others)) as threads:
            return [first, *threads.map(self._create_decoder, others)]

    def _create_decoder(self, backends: list[Backend]) -> PixelDecoder:
        decoder = PixelDecoder(self._cuda, backends)
        check_pixel_decoder(decoder, OutputFormat.Y)
        return decoder

    def _run_decoder(self, decoder: PixelDecoder, min_image_count: int) -> None:
        while True:
            jobs = self.queue.take_jobs(min_image_count)
            start_time = time.monotonic()
            start_cpu_time = time.thread_time()
            self._decode_jobs(decoder, jobs)
            cpu_seconds = time.thread_time() - start_cpu_time
            self._next_admission_time = start_time + cpu_seconds / (CPU_FRACTION_PER_WORKER * self.worker_count)

    def _decode_jobs(self, decoder: PixelDecoder, jobs: list[Job]) -> None:
        try:
            results = iter(decoder.decode_images([job.batch for job in jobs], OutputFormat.Y).results)
        except MemoryError:
            if len(jobs) > 1:
                self.queue.reduce_limit(jobs)
                return
            results = iter(())
        for job in jobs:
            job.session.send_message(DecodeReply(job.request_id, list(islice(results, len(job.batch.descriptors)))))
