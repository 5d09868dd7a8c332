"""Fixtures for the decoder tests."""

import pytest

from sanitizer.decode.cpu import CpuDecoder
from sanitizer.model import DecodeOptions


@pytest.fixture
def inspect():
    """A function that returns the facts of an encoded image, and asserts that the batch and per-file paths agree."""

    def inspect_image(data, **options):
        decoder = CpuDecoder(DecodeOptions(**options))
        (facts,) = decoder.inspect_batch(memoryview(data), [(0, len(data))])
        assert facts == decoder.inspect_image(memoryview(data))
        return facts

    return inspect_image
