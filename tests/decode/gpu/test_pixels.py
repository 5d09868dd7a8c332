"""The nvJPEG binding and its batching, on the fake nvJPEG."""

import numpy as np
import pytest
import simplejpeg

from sanitizer.decode.gpu import GpuUnusableError
from sanitizer.decode.gpu.nvjpeg import Backend, OutputFormat
from tests.support import fake_gpu
from tests.support.images import create_jpeg


@pytest.fixture
def create_decoder(create_cuda):
    from sanitizer.decode.gpu.pixels import PixelDecoder

    return lambda: PixelDecoder(create_cuda(), [Backend.HARDWARE, Backend.GPU_HYBRID])


def decode_files(decoder, files, output_format=OutputFormat.Y):
    from sanitizer.decode.gpu.self_test import create_host_batch

    _memory, batch = create_host_batch(files)
    return decoder.decode_images([batch], output_format)


@pytest.mark.parametrize(("output_format", "color_space"), [(OutputFormat.Y, "GRAY"), (OutputFormat.RGBI, "RGB")])
def test_pixels_are_exposed_as_device_arrays(create_decoder, gpu, output_format, color_space):
    files = [create_jpeg(1, (203, 157)), create_jpeg(2, (128, 256))]
    decoded = decode_files(create_decoder(), files, output_format)
    assert gpu() == ["hardware 2"]
    for index, data in enumerate(files):
        assert np.array_equal(decoded.get_pixels(index).get(), simplejpeg.decode_jpeg(data, color_space))


def test_failing_file_does_not_affect_its_batch(create_decoder):
    suffixes = [b"", fake_gpu.REJECTED, b"", fake_gpu.HARDWARE_FAILS, fake_gpu.UNWRITTEN, b""]
    files = [create_jpeg(seed) + suffix for seed, suffix in enumerate(suffixes)]
    results = decode_files(create_decoder(), files).results
    assert [result.backend for result in results] == ["hardware", None, "hardware", "cuda", None, "cuda"]
    rejections = [result.rejection for result in results]
    assert rejections == [None, "nvjpegDecodeBatched returned JPEG_NOT_SUPPORTED", None, None, None, None]


@pytest.mark.parametrize(
    ("variable", "reason"),
    [
        ("FAKE_GPU_WRONG_PIXELS", "pixels differ"),
        ("FAKE_GPU_SILENT_ENGINES", "wrote no pixels"),
        ("FAKE_GPU_MINOR_VERSION", "13.1.* is too old"),
    ],
)
def test_self_test_detects_a_faulty_nvjpeg(create_decoder, monkeypatch, variable, reason):
    from sanitizer.decode.gpu.self_test import check_pixel_decoder

    check_pixel_decoder(create_decoder(), OutputFormat.Y)
    monkeypatch.setenv(variable, "1")
    with pytest.raises(GpuUnusableError, match=reason):
        check_pixel_decoder(create_decoder(), OutputFormat.Y)
