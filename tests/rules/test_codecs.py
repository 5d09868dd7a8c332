"""Scientific images, `channels:` and invalid EXIF, from the files to the findings."""

import struct
import zlib

import cv2
import numpy as np
import pytest

from tests.support.codec_samples import write_tiff, zero_block
from tests.support.datasets import write_file
from tests.support.images import create_image, create_jpeg, encode_image

INVALID_HEADER = b"Exif\0\0not a TIFF header"
# Orientation 6, and an XResolution of type ASCII, which Pillow reads but cannot write.
INVALID_TAG = b"Exif\0\0" + struct.pack("<2sHIHHHIIHHI4sI", b"II", 42, 8, 2, 0x112, 3, 1, 6, 0x11A, 2, 4, b"abc", 0)


def create_bands(seed, count, sample_type="u1"):
    return np.stack([create_image(f"{seed} {index}").convert("L") for index in range(count)]).astype(sample_type)


def encode_page_tiff(seed, count):
    return write_tiff(create_bands(seed, count), photometric="minisblack")


def encode_band_tiff(seed, count, sample_type):
    bands = create_bands(seed, count, sample_type)
    return write_tiff(bands, photometric="minisblack", planarconfig="separate", compression="zlib")


def declare_channels(yolo, count):
    write_file(yolo.config, f"{yolo.config.read_text()}channels: {count}\n")


def test_scientific_preset_keeps_what_tifffile_reads(yolo, check, tmp_path):
    yolo.add("bands.tif", encode_band_tiff(1, 13, "u2"))
    yolo.add("float.tif", write_tiff(create_bands(2, 1, "f4")[0]))
    yolo.add("damaged.tif", zero_block(encode_band_tiff(3, 5, "u2"), 50_000))
    result = check(yolo.root, tmp_path / "out")
    for name, cause in {"bands.tif": "13 bands of uint16", "float.tif": "1 band of float32"}.items():
        assert result.get_status(name) == "quarantined"
        assert cause in result.get_message(name, "image-unsupported")
        assert "--config scientific" in result.get_message(name, "image-unsupported")
    result = check(yolo.root, tmp_path / "out", config="scientific")
    assert result.get_rules("bands.tif") == result.get_rules("float.tif") == set()
    assert result.get_sample("bands.tif")["channels"] == 13
    assert result.get_rules("damaged.tif") == {"image-corrupt"}


def test_scientific_preset_rejects_what_tifffile_cannot_read(yolo, check):
    gray = create_bands(1, 1)[0]
    strips = iter([zlib.compress(gray[:200].tobytes())] * 2)
    yolo.add("long.tif", write_tiff(strips, shape=gray.shape, dtype="u1", compression="zlib", rowsperstrip=200))
    assert check(yolo.root).get_rules("long.tif") == set()
    assert check(yolo.root, config="scientific").get_rules("long.tif") == {"image-unsupported"}


def test_tiff_over_a_fixed_limit_names_the_limit(yolo, check):
    yolo.add("wide.tif", write_tiff(np.zeros((10, 10, 10_001), "u1"), photometric="minisblack", planarconfig="contig"))
    assert "over 10,000 bands" in check(yolo.root).get_message("wide.tif", "image-too-large")


def test_declared_channels_must_match_the_stacked_pages(yolo, check):
    yolo.add("six.tif", encode_page_tiff(1, 6))
    yolo.add("five.tif", encode_page_tiff(2, 5))
    yolo.add("color.tif", encode_image(create_image(3), "TIFF", save_all=True, append_images=[create_image(4)]))
    assert "channel-mismatch" not in check(yolo.root).summary["rules"]
    declare_channels(yolo, 6)
    result = check(yolo.root)
    assert result.get_rules("six.tif") == set()
    assert "has 5 in 5 page(s)" in result.get_message("five.tif", "channel-mismatch")
    assert "cannot be stacked" in result.get_message("color.tif", "channel-mismatch")
    assert "loads with 1 or 3" in result.get_message("healthy.jpg", "channel-mismatch")
    assert check(yolo.root, config="scientific").get_rules("color.tif") == set()


@pytest.mark.parametrize(("count", "mismatched"), [(1, "color.tif"), (3, "gray.tif")])
def test_only_tiffs_are_not_converted_to_the_declared_channels(yolo, check, count, mismatched):
    yolo.add("color.tif", encode_image(create_image(1), "TIFF"))
    yolo.add("gray.tif", encode_image(create_image(2).convert("L"), "TIFF"))
    yolo.add("gray_photo.jpg", encode_image(create_image(3).convert("L")))
    declare_channels(yolo, count)
    result = check(yolo.root)
    assert (result.get_rules(mismatched), result.counts["quarantined"]) == ({"channel-mismatch"}, 1)


def test_12_bit_data_is_dark_only_if_it_is_dark_at_its_own_depth(yolo, check):
    extensions = ("png", "tif", "ppm", "jp2")
    for extension in extensions:
        samples = np.asarray(create_image(extension)).astype("u2") * 16
        yolo.add(f"normal_{extension}.{extension}", cv2.imencode(f".{extension}", samples)[1].tobytes())
    planes = create_bands("planar", 3, "u2") * 16
    yolo.add("planar.tif", write_tiff(planes, photometric="rgb", planarconfig="separate"))
    dark = np.asarray(create_image("dark")).astype("u2") * 3 // 2
    dark[0, 0] = 4095
    yolo.add("dark.png", cv2.imencode(".png", dark)[1].tobytes())
    result = check(yolo.root)
    for name in ("planar.tif", *(f"normal_{extension}.{extension}" for extension in extensions)):
        assert 96 < result.get_sample(name)["brightness"] < 160
        assert result.get_rules(name) <= {"unusual-mode"}
    assert result.get_sample("dark.png")["brightness"] < 16


def test_invalid_exif_warns_and_strict_quarantines(yolo, check):
    names = []
    for codec in ("jpeg", "png", "webp"):
        for defect, exif in {"header": INVALID_HEADER, "tag": INVALID_TAG}.items():
            names.append(f"{defect}_{codec}.{codec}")
            yolo.add(names[-1], encode_image(create_image(names[-1]), codec, exif=exif, dpi=(72, 72)))
    yolo.add("valid.jpg", create_jpeg("valid", orientation=6))
    result = check(yolo.root)
    assert {name for name in names if "exif-invalid" in result.get_sample(name)["warnings"]} == set(names)
    assert "SyntaxError" in result.get_message("header_png.png", "exif-invalid")
    assert result.get_rules("valid.jpg") == {"exif-rotated"}
    assert check(yolo.root, config="strict").get_status("header_jpeg.jpeg") == "quarantined"
