"""The status of valid, nonconforming and damaged JPEGs of every coding process."""

import random
import re
import shutil
import struct
import subprocess

import pytest
from PIL import Image

from benchmarks.damage import DAMAGES
from benchmarks.fuzz import find_disagreement
from sanitizer.decode.jpeg.markers import END_MARKER
from tests.support.images import create_image, create_jpeg, encode_image
from tests.support.jpeg_writer import JpegSpec, create_segment, encode_random_jpeg

BASELINE = create_jpeg(1)
PROGRESSIVE = create_jpeg(1, progressive=True)
RARE_SAMPLING = ((3, 1), (1, 1), (1, 1))
KINDS = {
    "baseline": BASELINE,
    "progressive": PROGRESSIVE,
    "restarts": create_jpeg(1, restart_marker_rows=1),
    "small": create_jpeg(1, (120, 120), quality=100),
    "gray": encode_image(create_image(1).convert("L")),
    "cmyk": encode_image(create_image(1).convert("CMYK")),
    "rgb": create_jpeg(1, keep_rgb=True, subsampling=0),
    "separate scans": encode_random_jpeg(JpegSpec(200, 200, scans="separate"), random.Random(1))[0],
    "rare sampling": encode_random_jpeg(JpegSpec(200, 200, RARE_SAMPLING), random.Random(1))[0],
    "rare progressive": encode_random_jpeg(JpegSpec(200, 200, RARE_SAMPLING, "progressive"), random.Random(1))[0],
}
# Patterns that match markers.
FRAME = rb"\xff[\xc0\xc2]"
SCAN = rb"\xff\xda"
HUFFMAN = rb"\xff\xc4"
QUANTIZERS = rb"\xff\xdb"
every_kind = pytest.mark.parametrize("data", KINDS.values(), ids=KINDS)
both_processes = pytest.mark.parametrize("data", [BASELINE, PROGRESSIVE], ids=["baseline", "progressive"])


def find_offsets(data, marker):
    return [match.start() for match in re.finditer(marker, data)]


def insert_bytes(data, marker, extra, index=0):
    """Insert `extra` before the match of `marker` that has this `index`."""
    offset = find_offsets(data, marker)[index]
    return data[:offset] + extra + data[offset:]


def patch_bytes(data, marker, offset, value):
    """Overwrite the bytes at `offset` from the first match of `marker` with `value`."""
    start = find_offsets(data, marker)[0] + offset
    return data[:start] + value + data[start + len(value) :]


def classify_facts(facts):
    return facts.defect or ("suspect" if facts.stray_bytes else "nonconforming" if facts.nonconformity else "clean")


@every_kind
@pytest.mark.parametrize("damage", sorted(DAMAGES.keys() - {"none", "one bit flipped"}))
def test_damaged_scan_is_corrupt_or_suspect(inspect, data, damage):
    assert classify_facts(inspect(data)) == "clean"
    damaged = DAMAGES[damage](data, len(data) // 3, random.Random(1))
    assert classify_facts(inspect(damaged)) in ("corrupt", "suspect")


@pytest.mark.parametrize("scans", ["one", "separate", "progressive"])
def test_truncation_at_any_byte_is_corrupt_even_with_an_end_marker(inspect, scans):
    data, _ = encode_random_jpeg(JpegSpec(scans=scans, restart_interval=1), random.Random(2))
    truncated_files = [data[:offset] for offset in range(2, len(data))] + [
        data[:offset] + END_MARKER for offset in range(2, len(data) - 2)
    ]
    assert {inspect(truncated).defect for truncated in truncated_files} == {"corrupt"}


@every_kind
@pytest.mark.parametrize(
    ("modify", "expected"),
    [
        pytest.param(lambda data: data + b"a video" + BASELINE[:900], "clean", id="trailer"),
        pytest.param(lambda data: data[:-2] + b"\xff\xff" + END_MARKER, "clean", id="fill before the end"),
        pytest.param(lambda data: insert_bytes(data, FRAME, b"\xff\xff"), "clean", id="fill in the header"),
        pytest.param(lambda data: data[:-2] + create_segment(0xFE, b"late") + END_MARKER, "clean", id="late comment"),
        pytest.param(
            lambda data: insert_bytes(data, QUANTIZERS, create_segment(0xE1, create_jpeg(2, (16, 16)))),
            "clean",
            id="thumbnail",
        ),
        pytest.param(lambda data: insert_bytes(data, FRAME, b"junk"), "nonconforming", id="junk"),
        pytest.param(lambda data: data[:-2] + bytes(1) + END_MARKER, "nonconforming", id="1 zero"),
        pytest.param(lambda data: data[:-2] + bytes(16) + END_MARKER, "nonconforming", id="16 zeros"),
        pytest.param(lambda data: data[:-2] + bytes(17) + END_MARKER, "suspect", id="17 zeros"),
        pytest.param(lambda data: data[:-2] + b"x" + END_MARKER, "suspect", id="1 stray"),
        pytest.param(lambda data: data[:-2] + b"x" + create_segment(0xFE) + END_MARKER, "suspect", id="stray, comment"),
        pytest.param(lambda data: data[:-2] + b"x" * 64 + END_MARKER, "suspect", id="64 stray"),
        pytest.param(lambda data: data[:-2] + b"x" * 65 + END_MARKER, "corrupt", id="65 stray"),
        pytest.param(
            lambda data: insert_bytes(data, FRAME, b"junk")[:-200] + END_MARKER, "corrupt", id="junk hides truncation"
        ),
        pytest.param(lambda data: data[:-2], "corrupt", id="no end marker"),
        pytest.param(lambda data: data[:-2] + BASELINE, "corrupt", id="second image before the end"),
        pytest.param(lambda data: data[:2] + b"junk" + data[2:], "unsupported", id="junk at the start"),
    ],
)
def test_extra_or_missing_bytes_are_classified(inspect, data, modify, expected):
    facts = inspect(modify(data))
    assert classify_facts(facts) == expected, facts.detail
    assert facts.defect or find_disagreement(modify(data), facts) is None


@both_processes
@pytest.mark.parametrize(
    ("modify", "expected", "message"),
    [
        (lambda data: patch_bytes(data, b"JFIF", 5, b"\2"), "nonconforming", "JFIF version 2"),
        (
            lambda data: insert_bytes(data, FRAME, create_segment(0xEE, b"Adobe\0\x64\0\0\0\0\7")),
            "nonconforming",
            "transform 7",
        ),
        (lambda data: insert_bytes(data, FRAME, create_segment(0xE2, b"ICC_PROFILE\0\1\1one of one")), "clean", ""),
        (
            lambda data: insert_bytes(data, FRAME, create_segment(0xE2, b"ICC_PROFILE\0\1\2one of two")),
            "nonconforming",
            "profile",
        ),
        (lambda data: patch_bytes(data, FRAME, 4, b"\x0c"), "unsupported", "12-bit"),
        (lambda data: patch_bytes(data, FRAME, 5, bytes(2)), "corrupt", "320x0"),
        (lambda data: patch_bytes(data, FRAME, 5, (200).to_bytes(2)), "corrupt", "damaged"),
        (lambda data: patch_bytes(data, FRAME, 5, (65501).to_bytes(2)), "unsupported", "65,500"),
        (lambda data: patch_bytes(data, FRAME, 5, b"\x80\0\x80\0"), "over-limit", ""),
        (lambda data: patch_bytes(data, FRAME, 11, b"\x50"), "corrupt", "sampling factors"),
        (lambda data: patch_bytes(data, FRAME, 11, b"\x44"), "corrupt", "sampling factors"),
        (lambda data: patch_bytes(data, FRAME, 14, b"\x31"), "unsupported", "do not divide"),
        (lambda data: patch_bytes(data, FRAME, 12, b"\3"), "corrupt", "quantisation table"),
        (lambda data: patch_bytes(data, QUANTIZERS, 5, bytes(64)), "corrupt", "zeroed"),
        (lambda data: patch_bytes(data, HUFFMAN, 4, b"\7"), "corrupt", "Huffman table"),
        (lambda data: patch_bytes(data, SCAN, 6, b"\x33"), "corrupt", "Huffman table"),
        (lambda data: patch_bytes(data, SCAN, 5, b"\x09"), "corrupt", "header of scan 1"),
        (lambda data: insert_bytes(data, FRAME, create_segment(0xCC, b"\x40\0")), "corrupt", "segment 0xCC"),
        (lambda data: insert_bytes(data, FRAME, create_segment(0xF3)), "corrupt", "marker 0xF3"),
        (lambda data: insert_bytes(data, FRAME, create_segment(0xFE) * 20_000), "corrupt", "20,000 segments"),
        (lambda data: insert_bytes(data, FRAME, create_segment(0xE0, b"JFIF")), "unsupported", "Pillow"),
    ],
)
def test_modified_header_is_classified_with_its_reason(inspect, data, modify, expected, message):
    facts = inspect(modify(data))
    assert classify_facts(facts) == expected
    assert message in (facts.detail or facts.nonconformity or "")


def test_wrong_spectral_range_is_only_nonconforming(inspect):
    facts = inspect(patch_bytes(BASELINE, SCAN, 12, b"\0"))
    assert "spectral range" in facts.nonconformity
    assert facts.fingerprint == inspect(BASELINE).fingerprint == inspect(PROGRESSIVE).fingerprint


def test_missing_or_repeated_scan_is_corrupt(inspect):
    starts = find_offsets(PROGRESSIVE, HUFFMAN)[2:]
    for start, end in zip(starts, [*starts[1:], -2], strict=True):
        assert "before the image is complete" in inspect(PROGRESSIVE[:start] + END_MARKER).detail
        assert inspect(PROGRESSIVE[:start] + PROGRESSIVE[end:]).defect == "corrupt"
        assert "lost or repeated" in inspect(PROGRESSIVE[:end] + PROGRESSIVE[start:]).detail


@pytest.mark.parametrize(("extra", "expected"), [(bytes(3), "nonconforming"), (b"xy", "suspect")])
def test_trailing_bytes_of_an_early_scan_are_classified(inspect, extra, expected):
    assert classify_facts(inspect(insert_bytes(PROGRESSIVE, HUFFMAN, extra, 3))) == expected


@pytest.mark.parametrize("progressive", [False, True])
def test_restart_marker_out_of_sequence_is_corrupt(inspect, progressive):
    data = create_jpeg(1, restart_marker_rows=1, progressive=progressive)
    assert inspect(data.replace(b"\xff\xd3", b"\xff\xd4", 1)).defect == "corrupt"
    assert inspect(data.replace(b"\xff\xd3", b"", 1)).defect == "corrupt"
    assert classify_facts(inspect(insert_bytes(data, rb"\xff\xd3", bytes(2)))) == "nonconforming"


def test_mpo_file_has_the_facts_of_its_first_image(inspect):
    facts = inspect(encode_image(create_image(1), "MPO", save_all=True, append_images=[create_image(2, (64, 64))]))
    assert (classify_facts(facts), facts.width, facts.height) == ("clean", 320, 240)


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
@pytest.mark.parametrize("options", [[], ["-progressive"]])
def test_arithmetic_coded_jpeg_is_corrupt_only_if_truncated(inspect, options):
    flat, photo = (
        subprocess.run(["jpegtran", "-arithmetic", *options], input=data, capture_output=True, check=True).stdout
        for data in (encode_image(Image.new("RGB", (1000, 1000))), BASELINE)
    )
    assert classify_facts(inspect(flat)) == classify_facts(inspect(photo)) == "clean"
    assert classify_facts(inspect(insert_bytes(photo, QUANTIZERS, b"junk"))) == "nonconforming"
    assert inspect(photo[:-1000] + END_MARKER).defect == "corrupt"  # libjpeg itself accepts it
    assert inspect(insert_bytes(photo, QUANTIZERS, b"junk")[:-1000] + END_MARKER).defect == "corrupt"
    assert inspect(photo[:-2]).defect == "corrupt"


def test_lossless_jpeg_is_corrupt_only_if_truncated(inspect):
    frame = create_segment(0xC3, struct.pack(">BHHB", 8, 64, 64, 3) + b"R\x11\0G\x11\0B\x11\0")
    start = b"\xff\xd8" + frame + create_segment(0xC4, b"\0\1" + bytes(16)) + create_segment(0xDA, b"\3R\0G\0B\0\1\0\0")
    assert classify_facts(inspect(start + bytes(64 * 64 * 3 // 8) + END_MARKER)) == "clean"
    assert inspect(start + bytes(1000) + END_MARKER).defect == "corrupt"
