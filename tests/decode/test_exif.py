"""The orientation, the size and the fingerprint are those of the image that OpenCV returns."""

import io
import random
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.fuzz import mutate_bytes
from sanitizer.decode import reference_decoders
from sanitizer.decode.exif import SIGNATURE
from sanitizer.decode.orientation import find_orientation
from tests.support.images import create_image, encode_image
from tests.support.jpeg_writer import create_segment
from tests.support.png_writer import assemble_png, create_random_chunks

IMAGE = create_image(1, (165, 131))
JPEG_WITHOUT_EXIF = encode_image(IMAGE)
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def build_exif(value, byte_order="<", field_type=3, entry_count=1):
    """Return a TIFF structure with one orientation entry. `entry_count` is the number of entries that it declares."""
    packed = struct.pack(byte_order + ("H2x" if field_type == 3 else "I"), value)
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(byte_order + "HIH", 42, 8, entry_count)
    return header + struct.pack(byte_order + "HHI", 0x0112, field_type, 1) + packed + bytes(4)


def build_jpeg_with_app1(*bodies):
    return JPEG_WITHOUT_EXIF[:2] + b"".join(create_segment(0xE1, body) for body in bodies) + JPEG_WITHOUT_EXIF[2:]


def assert_agrees_with_opencv(facts, data):
    upright = reference_decoders.load_with_opencv(data)
    stored = reference_decoders.load_with_opencv(data, apply_orientation=False)
    assert (facts.detail, facts.height, facts.width) == (None, *upright.shape[:2])
    assert facts.exif_orientation == find_orientation(stored, upright)


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_facts_describe_upright_image_for_every_orientation(inspect, codec, orientation):
    data = encode_image(IMAGE, codec, orientation)
    facts = inspect(data)
    upright = inspect(encode_image(Image.fromarray(reference_decoders.load_with_opencv(data)[..., ::-1]), "BMP"))
    assert (facts.exif_orientation, facts.width, facts.height) == (orientation, upright.width, upright.height)
    assert (facts.fingerprint ^ upright.fingerprint).bit_count() <= 4


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "WEBP"])
def test_uniform_image_keeps_declared_orientation(inspect, codec):
    assert inspect(encode_image(Image.fromarray(np.zeros((20, 30), np.uint8)), codec, 8)).exif_orientation == 8


UNUSUAL_EXIF_FILES = {
    "zero": build_jpeg_with_app1(SIGNATURE + build_exif(0)),
    "nine": build_jpeg_with_app1(SIGNATURE + build_exif(9)),
    "65537": build_jpeg_with_app1(SIGNATURE + build_exif(65537, field_type=4)),
    "big-endian": build_jpeg_with_app1(SIGNATURE + build_exif(6, ">")),
    "long": build_jpeg_with_app1(SIGNATURE + build_exif(6, field_type=4)),
    "big-endian long": build_jpeg_with_app1(SIGNATURE + build_exif(6, ">", field_type=4)),
    "entries missing": build_jpeg_with_app1(SIGNATURE + build_exif(6, entry_count=40)),
    "no signature": build_jpeg_with_app1(build_exif(6)),
    "twice": build_jpeg_with_app1(SIGNATURE + build_exif(6), SIGNATURE + build_exif(3)),
    "after xmp": build_jpeg_with_app1(b"http://ns.adobe.com/xap/1.0/\0" + XMP, SIGNATURE + build_exif(8)),
    "after the scan": JPEG_WITHOUT_EXIF[:-2] + create_segment(0xE1, SIGNATURE + build_exif(6)) + JPEG_WITHOUT_EXIF[-2:],
    "xmp in jpeg": encode_image(IMAGE, xmp=XMP),
    "xmp in webp": encode_image(IMAGE, "WEBP", xmp=XMP),
    "xmp in tiff": encode_image(IMAGE, "TIFF", tiffinfo={700: XMP}),
    "avif": encode_image(IMAGE, "AVIF", 6, speed=10),
}


@pytest.mark.parametrize("data", UNUSUAL_EXIF_FILES.values(), ids=UNUSUAL_EXIF_FILES)
def test_unusual_exif_orientation_matches_opencv(inspect, data):
    assert_agrees_with_opencv(inspect(data), data)


@pytest.mark.parametrize("index", [1, -1])
@pytest.mark.parametrize(
    "extra_chunks",
    [
        [(b"eXIf", build_exif(6))],
        [(b"eXIf", SIGNATURE + build_exif(6))],
        [(b"eXIf", b"broken"), (b"eXIf", build_exif(6))],
        [(b"tEXt", b"Raw profile type exif\0\nexif\n      32\n" + (SIGNATURE + build_exif(6)).hex().encode() + b"\n")],
    ],
)
def test_unusual_png_exif_orientation_matches_opencv(inspect, extra_chunks, index):
    chunks, _ = create_random_chunks(random.Random(0), 30, 20)
    chunks[index:index] = extra_chunks
    assert_agrees_with_opencv(inspect(assemble_png(chunks)), assemble_png(chunks))


@pytest.mark.parametrize("byte_order", "<>")
def test_mutated_exif_orientation_matches_opencv(inspect, byte_order):
    rng = random.Random(1)
    orientations = set()
    for _ in range(150):
        data = build_jpeg_with_app1(mutate_bytes(SIGNATURE + build_exif(6, byte_order), rng))
        facts = inspect(data)
        if facts.defect != "unsupported":
            assert_agrees_with_opencv(facts, data)
            orientations.add(facts.exif_orientation)
    assert orientations >= {1, 6}


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("options", [{}, {"dpi": (72, 72)}], ids=str)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_exif_error_is_set_exactly_where_exif_transpose_raises(inspect, codec, options):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x011A: 72.0, 0x010F: "maker", 0x0128: 2})
    rng = random.Random(2)
    outcomes = set()
    for _ in range(80):
        data = encode_image(
            IMAGE.resize((16, 16)), codec, exif=SIGNATURE + mutate_bytes(exif.tobytes()[6:], rng), **options
        )
        facts = inspect(data)
        if not facts.defect:
            try:
                ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
                has_raised = False
            except Exception:
                has_raised = True
            assert bool(facts.exif_error) == has_raised
            outcomes.add(has_raised)
    assert outcomes == {False, True}
