"""Checks that a GPU agrees with the CPU on generated valid and damaged JPEGs, before it gets a user's file."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import simplejpeg

from sanitizer.decode.gpu import GpuUnusableError, samples
from sanitizer.decode.gpu.nvjpeg import OutputFormat
from sanitizer.decode.gpu.pixels import PixelDecoder
from sanitizer.decode.gpu.validator import GpuScanValidator, HostBatch
from sanitizer.decode.jpeg.batch_headers import parse_headers
from sanitizer.decode.jpeg.batch_scans import CpuScanValidator
from sanitizer.decode.slots import create_spans
from sanitizer.decode.statistics import CELL_COUNT
from sanitizer.model import DecodeOptions

MAX_MEAN_ERROR = 2  # gray levels: inverse DCTs and chroma upsampling may round differently
COLOR_SPACES = {OutputFormat.Y: "GRAY", OutputFormat.RGBI: "RGB"}


def check_validator(validator: GpuScanValidator) -> None:
    """Raise `GpuUnusableError` unless the kernels return the CPU's statistics."""
    valid = _create_valid_samples()
    damaged = [samples.apply_damage(data, kind, seed) for seed, data in enumerate(valid) for kind in samples.DAMAGES]
    memory, batch = create_host_batch([*valid, *damaged])
    actual = validator.validate_scans([batch])
    expected = CpuScanValidator().validate_scans(memory, batch.descriptors)
    is_accepted = actual[:, CELL_COUNT] != 0
    if not is_accepted[: len(valid)].all():
        raise GpuUnusableError("the kernels reject a valid JPEG")
    if not np.array_equal(actual[is_accepted], expected[is_accepted]):
        raise GpuUnusableError("the kernels' facts differ from the CPU's")


def check_pixel_decoder(decoder: PixelDecoder, output_format: OutputFormat) -> None:
    """Raise `GpuUnusableError` unless nvJPEG's pixels are close to libjpeg-turbo's."""
    valid = _create_valid_samples()
    _memory, batch = create_host_batch(valid)
    decoded = decoder.decode_images([batch], output_format)
    for index, (data, result) in enumerate(zip(valid, decoded.results, strict=True)):
        if not result.backend:
            raise GpuUnusableError(f"nvJPEG did not decode a valid JPEG ({result.rejection or 'it wrote no pixels'})")
        expected = simplejpeg.decode_jpeg(data, COLOR_SPACES[output_format])
        if np.abs(decoded.download_pixels(index).astype(np.int16) - expected).mean() > MAX_MEAN_ERROR:
            raise GpuUnusableError("nvJPEG's pixels differ from libjpeg-turbo's")


def create_host_batch(files: Sequence[bytes]) -> tuple[memoryview, HostBatch]:
    """Return a batch of the files whose headers qualify, and its memory, which must outlive it."""
    memory = np.frombuffer(b"".join(files), np.uint8)
    descriptors = parse_headers(memory, np.array(create_spans(0, map(len, files))), DecodeOptions.max_pixels)
    return memory.data, HostBatch(descriptors[descriptors.any(axis=1)], memory.ctypes.data, 0, memory.size)


@cache
def _create_valid_samples() -> list[bytes]:
    return [samples.create_valid_sample(seed) for seed in range(len(samples.KINDS))]
