"""Zeroed blocks in compressed data are damage, and the zeros that correct encoders write are not."""

import random
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from benchmarks.codec_accuracy import create_files, find_quarantine_reason
from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.zero_runs import find_zero_run
from sanitizer.model import DecodeOptions
from tests.support.codec_samples import ENCODERS, IMAGE_KINDS, zero_block
from tests.support.images import create_image, encode_image

PHOTO = create_image(1, (400, 300))


@pytest.mark.parametrize("codec", ENCODERS)
def test_valid_files_are_not_quarantined(codec):
    decoder = CpuDecoder(DecodeOptions())
    files = create_files(codec, len(IMAGE_KINDS), seed=1)
    assert {kind: find_quarantine_reason(decoder, codec, data) for kind, data in files} == dict.fromkeys(IMAGE_KINDS)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("WEBP", {"quality": 90}),
        ("WEBP", {"lossless": True, "method": 1}),
        ("JPEG2000", {}),
        ("JPEG2000", {"irreversible": True, "quality_layers": [10], "tile_size": (256, 256)}),
        ("GIF", {}),
        ("AVIF", {"quality": 90, "speed": 10}),
        ("TIFF", {"compression": "jpeg", "quality": 90}),
        ("TIFF", {"compression": "tiff_adobe_deflate"}),
    ],
    ids=str,
)
def test_zeroed_block_is_corrupt(inspect, codec, options):
    data = encode_image(PHOTO, codec, **options)
    offsets = random.Random(0).sample(range(1024, len(data) - 5000), 4)
    assert [inspect(zero_block(data, offset)).defect for offset in offsets] == ["corrupt"] * 4


def test_zeroed_webp_alpha_is_corrupt(inspect):
    image = PHOTO.copy()
    image.putalpha(create_image(2, PHOTO.size).convert("L"))
    data = encode_image(image, "WEBP")
    assert inspect(data).defect is None
    assert inspect(zero_block(data, data.index(b"ALPH") + 9000)).defect == "corrupt"


def test_flat_area_inside_a_webp_is_not_damage(inspect):
    image = Image.new("RGB", (800, 2000))
    image.paste(create_image(1, (800, 200)), (0, 0))
    image.paste(create_image(2, (800, 200)), (0, 1800))
    data = encode_image(image, "WEBP", quality=100, method=1)
    assert find_zero_run(data[:-5000], 128)
    assert inspect(data).defect is None


def test_stripes_in_a_jpeg2000_are_not_damage(inspect):
    samples = np.asarray(PHOTO.convert("L")).copy()
    samples[:200] = (np.arange(200) // 2 % 2 * 255)[:, None]
    data = encode_image(Image.fromarray(samples), "JPEG2000")
    assert find_zero_run(data, 2048)
    assert inspect(data).defect is None


def test_empty_jpeg2000_packets_are_not_damage(inspect):
    """OpenJPEG writes 0x80 for a packet without data, and other encoders write 0."""
    options = {"precinct_size": (32, 32), "codeblock_size": (8, 8), "num_resolutions": 3}
    data = encode_image(Image.new("L", (800, 800), 128), "JPEG2000", **options)
    header, marker, packets = data.partition(b"\xff\x93")
    assert set(packets[:-2]) == {0x80}
    assert len(packets) > 1500
    assert inspect(header + marker + packets.replace(b"\x80", b"\0")).defect is None


def test_zeros_in_metadata_or_padding_are_not_damage(inspect):
    files = [
        encode_image(PHOTO, "WEBP", icc_profile=bytes(5000)),
        encode_image(PHOTO, "GIF") + bytes(5000),
        encode_image(PHOTO, "JPEG2000", comment=bytes(5000)),
    ]
    assert [inspect(data).detail for data in files] == [None] * 3


def test_multiband_jpeg2000_is_unsupported_unless_truncated(inspect):
    data = imagecodecs.jpeg2k_encode(np.dstack([PHOTO, PHOTO])[:64, :64], planar=False)
    assert (inspect(data).defect, inspect(data[:-100]).defect) == ("unsupported", "corrupt")
    assert "6 bands" in inspect(data).detail


@pytest.mark.parametrize(("bit_depth", "compression", "cause"), [(64, 0, "64-bit"), (0, 5, "PNG data")])
def test_rare_bmp_is_unsupported_unless_truncated(inspect, bit_depth, compression, cause):
    pixels = encode_image(create_image(1, (16, 16)), "PNG") if compression else bytes(16 * 16 * 8)
    header = struct.pack("<2sI4xIIiiHHII16x", b"BM", 54 + len(pixels), 54, 40, 16, 16, 1, bit_depth, compression, 0)
    assert (inspect(header + pixels).defect, inspect(header + pixels[:-9]).defect) == ("unsupported", "corrupt")
    assert cause in inspect(header + pixels).detail
