"""The creation, limits and caching of the report's thumbnails."""

import io
import os
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from sanitizer.codecs import compute_digest
from sanitizer.decode import thumbnails
from sanitizer.decode.thumbnails import ThumbnailRequest, create_thumbnail
from sanitizer.errors import InfrastructureError
from sanitizer.measure.worker_state import get_sandbox
from sanitizer.model import DecodeOptions
from sanitizer.report import thumbnails as report_thumbnails
from sanitizer.storage.local import LocalStore
from tests.report.pages import read_html, read_section, read_thumbnails
from tests.support.datasets import write_file
from tests.support.images import create_image, create_jpeg, encode_image

DEFAULT_REQUEST = ThumbnailRequest(None, 10**9)


def compute_difference(left, right):
    """Return the mean difference in gray levels: a few for the same image, dozens for different images."""
    left, right = (np.asarray(image.convert("L").resize((32, 32)), float) for image in (left, right))
    return np.abs(left - right).mean()


def create_thumbnail_image(data, request=DEFAULT_REQUEST):
    return Image.open(io.BytesIO(create_thumbnail(memoryview(data), request).jpeg))


@pytest.fixture
def read_names(monkeypatch):
    """The names of the files that are read for thumbnails."""
    names = []
    original_read = report_thumbnails._read_image

    def record_read(image):
        names.append(os.path.basename(image.path))
        return original_read(image)

    monkeypatch.setattr(report_thumbnails, "_read_image", record_read)
    return names


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_thumbnail_applies_exif_orientation(codec, orientation):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(create_jpeg("turned", orientation=orientation))))
    thumbnail = create_thumbnail_image(
        encode_image(create_image("turned"), codec, orientation), ThumbnailRequest(orientation, 10**9)
    )
    assert thumbnail.size == ((256, 192) if orientation < 5 else (192, 256))
    assert compute_difference(thumbnail, upright) < 4


@pytest.mark.parametrize(
    ("mode", "codec"), [("CMYK", "JPEG"), ("P", "GIF"), ("LA", "PNG"), ("I;16", "PNG"), ("F", "TIFF")]
)
def test_unusual_modes_keep_their_appearance(mode, codec):
    # The thumbnail of a high-bit-depth image maps its maximum to white.
    photo = ImageOps.autocontrast(create_image("mode").convert("L"))
    photo_16_bit = Image.fromarray(np.asarray(photo, np.uint16) * 257)
    assert (
        compute_difference(
            create_thumbnail_image(encode_image(photo_16_bit if mode == "I;16" else photo.convert(mode), codec)), photo
        )
        < 6
    )


def test_noise_and_metadata_do_not_exceed_size_limit():
    noise = Image.fromarray(np.random.default_rng(1).integers(0, 256, (256, 256, 3), np.uint8))
    thumbnail = create_thumbnail(memoryview(encode_image(noise, comment=b"private" * 5000)), DEFAULT_REQUEST)
    assert len(thumbnail.jpeg) <= thumbnails.MAX_THUMBNAIL_BYTES
    assert b"private" not in thumbnail.jpeg


def test_truncated_file_is_partly_shown_and_strict_mode_is_restored():
    data = create_jpeg("cut")
    thumbnail = create_thumbnail_image(data[: len(data) // 2])
    assert compute_difference(thumbnail.crop((0, 0, 256, 64)), create_image("cut").crop((0, 0, 320, 80))) < 4
    assert create_thumbnail(memoryview(data[:30]), DEFAULT_REQUEST) is None
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def test_image_over_pixel_limit_is_not_decoded():
    assert create_thumbnail(memoryview(create_jpeg("large")), ThumbnailRequest(1, 320 * 240 - 1)) is None
    assert create_thumbnail(memoryview(create_jpeg("large")), ThumbnailRequest(1, 320 * 240))


def test_over_limit_and_non_image_files_are_not_read(check, yolo, read_names):
    yolo.add("huge.jpg", create_jpeg("huge", (640, 480)))
    yolo.add("page.jpg", b"<html>")
    result = check(yolo.root, settings={"limits": {"max_pixels": 100_000}})
    assert sorted(read_names) == ["healthy.jpg", "healthy_val.jpg"]
    assert "huge.jpg" in read_section(result, "rule-image-too-large")


def test_repeated_run_reads_only_changed_images(check, yolo, read_names, tmp_path):
    yolo.add("undecodable.jpg", create_jpeg("undecodable")[:30])
    changing = yolo.add("cut.jpg", create_jpeg("before")[:9000])
    before = read_thumbnails(check(yolo.root, tmp_path / "out"), "rule-image-corrupt")
    assert len(read_names) == 4
    read_names.clear()
    assert read_thumbnails(check(yolo.root, tmp_path / "out"), "rule-image-corrupt") == before
    assert not read_names
    write_file(changing, create_jpeg("after")[:9001])
    assert read_thumbnails(check(yolo.root, tmp_path / "out"), "rule-image-corrupt") != before
    assert read_names == ["cut.jpg"]


@pytest.mark.parametrize(
    "damage_cache", [lambda path: path.write_bytes(b"PAR1 junk"), lambda path: path.unlink() or path.mkdir()]
)
def test_damaged_cache_is_ignored(check, yolo, tmp_path, damage_cache):
    check(yolo.root, tmp_path / "out")
    damage_cache(tmp_path / "out" / "state" / "thumbnails.parquet")
    assert len(read_thumbnails(check(yolo.root, tmp_path / "out"), "gallery")) == 2


def test_read_error_is_not_cached(check, yolo, tmp_path, monkeypatch):
    def read_file(store, path, limit=None, original_read=LocalStore.read):
        if path.endswith("healthy.jpg"):
            raise InfrastructureError("the disk is gone")
        return original_read(store, path, limit)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "read", read_file)
        result = check(yolo.root, tmp_path / "out")
    assert result.summary["passed"]
    assert read_section(result, "gallery").count("no image") == 1
    assert "no image" not in read_html(check(yolo.root, tmp_path / "out"))


def crash_decoder(data, request):
    os.abort()


def test_decoder_crash_omits_only_thumbnail(check, tmp_path, monkeypatch):
    monkeypatch.setattr(report_thumbnails, "THUMBNAIL_FUNCTION", "tests.report.test_thumbnails:crash_decoder")
    write_file(tmp_path / "photos" / "one.jpg", create_jpeg("one"))
    result = check(tmp_path / "photos")
    assert result.get_status("one.jpg") == "clean"
    assert "no image" in read_section(result, "gallery")


def test_read_budget_is_spent_round_robin(check, yolo, monkeypatch, read_names):
    size = max(yolo.add(f"outside{index}.jpg", label="1 0.9 0.5 0.4 0.5\n").stat().st_size for index in range(4))
    yolo.add("unknown.jpg", label="9 0.5 0.5 0.4 0.5\n")
    monkeypatch.setattr(report_thumbnails, "MAX_TOTAL_SOURCE_BYTES", int(2.5 * size))
    check(yolo.root)
    assert sorted(read_names) == ["outside0.jpg", "unknown.jpg"]


def test_non_utf8_name_gets_thumbnail(check, yolo):
    yolo.add(os.fsdecode(b"caf\xe9.jpg"), create_jpeg("cafe"), label="9 0.5 0.5 0.4 0.5\n")
    (thumbnail,) = read_thumbnails(check(yolo.root), "rule-class-unknown")
    assert compute_difference(thumbnail, create_image("cafe")) < 4


def test_tar_member_gets_thumbnail(check, tmp_path):
    with tarfile.open(write_file(tmp_path / "set#1" / "shard.tar", b""), "w") as tar:
        tar.add(write_file(tmp_path / "member.jpg", create_jpeg("member")), "a#b.jpg")
    (thumbnail,) = read_thumbnails(check(tmp_path / "set#1"), "gallery")
    assert compute_difference(thumbnail, create_image("member")) < 4


def test_file_changed_since_validation_is_omitted(tmp_path):
    data = create_jpeg("validated")
    image = report_thumbnails.SourceImage(
        compute_digest(data), str(write_file(tmp_path / "a.jpg", data)), None, len(data), 1
    )
    assert report_thumbnails.create_thumbnails([image], DecodeOptions(), get_sandbox)[image.digest]
    write_file(image.path, create_jpeg("replaced"))
    assert report_thumbnails.create_thumbnails([image], DecodeOptions(), get_sandbox) == {}


def test_s3_source_is_read_once_and_cached(check, bucket, read_names):
    bucket.put_object("photos/one.jpg", create_jpeg("one"))
    for _ in range(2):
        (thumbnail,) = read_thumbnails(check(f"s3://{bucket.name}/photos", f"s3://{bucket.name}/out"), "gallery")
        assert compute_difference(thumbnail, create_image("one")) < 4
    assert read_names == ["one.jpg"]
