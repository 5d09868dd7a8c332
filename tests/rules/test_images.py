import io

import numpy as np
import pytest
from PIL import Image

from tests.support.datasets import YoloDataset
from tests.support.images import create_image, create_jpeg, create_png, encode_image
from tests.support.shared_run import run_inline

END_MARKER = b"\xff\xd9"


def create_jpeg_with_bytes_after_scan(seed, extra):
    return create_jpeg(seed)[:-2] + extra + END_MARKER


def create_jpeg_with_bytes_between_segments(seed, extra):
    data = create_jpeg(seed)
    offset = data.index(b"\xff\xdb")
    return data[:offset] + extra + data[offset:]


def create_animation():
    buffer = io.BytesIO()
    create_image("first").save(buffer, "WEBP", save_all=True, append_images=[create_image("second")])
    return buffer.getvalue()


def create_16_bit_png():
    return encode_image(Image.fromarray(np.asarray(create_image("deep").convert("L")).astype(np.uint16) * 257), "PNG")


def create_translucent_png():
    image = create_image("alpha")
    image.putalpha(128)
    return encode_image(image, "PNG")


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
# name: content, status, rule, and a part of its message
DEFECT_CASES = {
    "empty.jpg": (b"", "quarantined", "image-empty", "zero bytes"),
    "page.jpg": (b"<!DOCTYPE html><html>403</html>", "quarantined", "not-an-image", "HTML"),
    "pointer.png": (LFS_POINTER, "quarantined", "not-an-image", "Git LFS"),
    "one_byte.jpg": (b"\0", "quarantined", "not-an-image", "not an image"),
    "cut.jpg": (create_jpeg("cut")[:4000], "quarantined", "image-corrupt", "corrupt"),
    "cut_and_closed.jpg": (create_jpeg("closed")[:4000] + END_MARKER, "quarantined", "image-corrupt", "corrupt"),
    "cut_png.png": (create_png("cut")[:4000], "quarantined", "image-corrupt", "corrupt"),
    "stray.jpg": (
        create_jpeg_with_bytes_after_scan("stray", b"\x11" * 30),
        "quarantined",
        "image-suspect",
        "30 stray bytes",
    ),
    "animated.webp": (create_animation(), "quarantined", "image-unsupported", "anim"),
    "small.jpg": (create_jpeg("small", (9, 12)), "quarantined", "image-too-small", "9x12, with a side under 10 px"),
    "padded.jpg": (
        create_jpeg_with_bytes_after_scan("padded", bytes(16)),
        "clean",
        "image-nonconforming",
        "no pixel is lost",
    ),
    "junk.jpg": (
        create_jpeg_with_bytes_between_segments("junk", b"junk"),
        "clean",
        "image-nonconforming",
        "no pixel is lost",
    ),
    "renamed.jpg": (create_png("renamed"), "clean", "wrong-extension", "named .jpg but holds png"),
    "turned.jpg": (create_jpeg("turned", orientation=6), "clean", "exif-rotated", "orientation 6"),
    "mirrored.jpg": (create_jpeg("mirrored", orientation=2), "clean", "exif-rotated", "orientation 2"),
    "print.jpg": (encode_image(create_image("print").convert("CMYK")), "clean", "unusual-mode", "CMYK"),
    "deep.png": (create_16_bit_png(), "clean", "unusual-mode", "16"),
    "alpha.png": (create_translucent_png(), "clean", "unusual-mode", "alpha"),
}
VALID_CASES = {
    "trailer.jpg": create_jpeg("trailer") + b"a maker's notes",
    "still.webp": encode_image(create_image("still"), "WEBP"),
    "least.jpg": create_jpeg("least", (10, 12)),
    "upper.JPEG": create_jpeg("upper"),
    "upright.jpg": create_jpeg("upright", orientation=1),
    "gray.jpg": encode_image(create_image("gray").convert("L")),
    "palette.png": encode_image(create_image("palette").quantize(), "PNG"),
    "progressive.jpg": create_jpeg("progressive", progressive=True),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = YoloDataset(tmp_path_factory.mktemp("images") / "dataset")
    for name, content in (VALID_CASES | {name: case[0] for name, case in DEFECT_CASES.items()}).items():
        dataset.add(name, content)
    link = dataset.add("dangling.jpg")
    link.unlink()
    link.symlink_to("gone.jpg")
    return dataset


@pytest.fixture(scope="module")
def result(dataset):
    return run_inline(dataset.root)


@pytest.mark.parametrize("name", DEFECT_CASES)
def test_defective_image_gives_one_finding_with_cause(result, name):
    _, status, rule, expected_text = DEFECT_CASES[name]
    assert (result.get_status(name), result.get_rules(name)) == (status, {rule})
    assert expected_text in result.get_message(name, rule)


@pytest.mark.parametrize("name", VALID_CASES)
def test_borderline_valid_image_has_no_finding(result, name):
    assert (result.get_status(name), result.get_rules(name)) == ("clean", set())


def test_dangling_link_is_missing_image_and_not_orphan_label(result):
    assert (result.get_status("dangling.txt"), result.get_rules("dangling.txt")) == ("quarantined", {"image-missing"})


def test_sizes_and_boxes_have_exif_orientation_applied(result):
    sample = result.get_sample("turned.jpg")
    assert (sample["width"], sample["height"], sample["exif_orientation"]) == (240, 320, 6)
    assert result.get_boxes("turned.jpg") == [(1, 90, 80, 150, 240)]
    assert sample["warnings"] == ["exif-rotated"]


def test_settings_override_actions_and_thresholds(dataset):
    actions = {"image-suspect": "warn", "exif-rotated": "quarantine", "wrong-extension": "ignore"}
    result = run_inline(dataset.root, settings={"rules": actions, "thresholds.min_side": 9})
    assert result.get_sample("stray.jpg")["warnings"] == ["image-suspect"]
    assert result.get_status("turned.jpg") == "quarantined"
    assert result.get_rules("renamed.jpg") == result.get_rules("small.jpg") == set()


@pytest.mark.parametrize(
    ("setting", "limit", "message"),
    [
        ("max_pixels", 320 * 240, "321x240, over the limit of 76,800 pixels"),
        ("max_bytes", len(create_jpeg("at")), f"over the limit of {len(create_jpeg('at')):,}"),
    ],
)
def test_size_limits_are_inclusive(yolo, check, setting, limit, message):
    yolo.add("at.jpg", create_jpeg("at"))
    yolo.add("over.jpg", create_jpeg("over", (321, 240), quality=100))
    result = check(yolo.root, settings={f"limits.{setting}": limit})
    assert (result.get_status("at.jpg"), result.get_status("over.jpg")) == ("clean", "quarantined")
    assert message in result.get_message("over.jpg", "image-too-large")
