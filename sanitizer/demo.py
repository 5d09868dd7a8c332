"""A small YOLO dataset of drawn scenes, with the defects that real datasets have."""

import io
import random
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from sanitizer.errors import UsageError
from sanitizer.storage.local_files import translate_os_errors

WIDTH, HEIGHT = 480, 360
CLASSES = ("ball", "crate", "cone")
VALID_SAMPLE_COUNTS = {"train": 120, "val": 30}
DATA_YAML = f"# Made by `sanitizer demo`.\ntrain: images/train\nval: images/val\nnames: [{', '.join(CLASSES)}]\n"


def create_demo_dataset(root: Path) -> Path:
    """Write the dataset, and return its `data.yaml`."""
    config = root / "data.yaml"
    with translate_os_errors("write", str(root)):
        if (
            root.exists()
            and any(root.iterdir())
            and not (config.is_file() and config.read_bytes() == DATA_YAML.encode())
        ):
            raise UsageError(f"{root} holds other files; give `sanitizer demo` an empty directory")
        for name, content in (
            {"data.yaml": DATA_YAML.encode()}
            | _create_valid_samples()
            | _create_invalid_samples()
            | _create_duplicate_samples()
        ).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
    return config


def _create_valid_samples() -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for split, count in VALID_SAMPLE_COUNTS.items():
        for index in range(count):
            image, label = _draw_scene(f"{split}{index}")
            files |= _build_sample_files(f"{split}/scene_{index:03}", _encode_jpeg(image), label)
    return files


def _create_invalid_samples() -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    file_defects: dict[str, Callable[[bytes], bytes]] = {
        "zero_bytes": lambda data: b"",
        "error_page": lambda data: b"<!DOCTYPE html><html><body>403 Forbidden</body></html>",
        "cut_short": lambda data: data[: len(data) // 2],
        "damaged_inside": lambda data: data[:5000] + bytes(2048) + data[7048:],
    }
    for name, corrupt_file in file_defects.items():
        image, label = _draw_scene(name)
        files |= _build_sample_files(f"train/{name}", corrupt_file(_encode_jpeg(image)), label)
    label_defects: dict[str, Callable[[str], str]] = {
        "pixel_box": lambda label: label + "0 240 180 60 60\n",
        "box_outside": lambda label: label + "1 0.95 0.6 0.3 0.25\n",
        "flat_box": lambda label: label + "2 0.5 0.5 0.3 0\n",
        "unknown_class": lambda label: "7" + label[1:],
        "not_a_number": lambda label: label + "0 nan nan 0.1 0.1\n",
        "saved_by_excel": lambda label: "\ufeff" + label.replace(" ", ";").replace(".", ","),
        "stray_click": lambda label: label + "1 0.5 0.04 0.012 0.016\n",
        "row_twice": lambda label: label + label.splitlines(keepends=True)[0],
        "slight_overhang": lambda label: label + "1 0.1 0.8 0.21 0.2\n",
    }
    for name, corrupt_label in label_defects.items():
        image, label = _draw_scene(name)
        files |= _build_sample_files(f"train/{name}", _encode_jpeg(image), corrupt_label(label))
    quality_defects: dict[str, Callable[[Image.Image], Image.Image]] = {
        "too_dark": lambda image: ImageEnhance.Brightness(image).enhance(0.11),
        "washed_out": lambda image: image.point(lambda level: 232 + level // 11),
        "lens_cap": lambda image: Image.new("RGB", image.size),
    }
    for name, degrade_image in quality_defects.items():
        image, label = _draw_scene(name)
        files |= _build_sample_files(f"train/{name}", _encode_jpeg(degrade_image(image)), label)
    image, label = _draw_scene("sideways")
    files |= _build_sample_files(
        "train/sideways", _encode_jpeg(image.transpose(Image.Transpose.ROTATE_90), orientation=6), label
    )
    files["images/train/unlabelled.jpg"] = _encode_jpeg(_draw_scene("unlabelled")[0])
    files["labels/train/lost_its_image.txt"] = _draw_scene("orphan")[1].encode()
    return files


def _create_duplicate_samples() -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for original, duplicate in (("val/held_out", "train/leaked"), ("train/downloaded", "train/downloaded (1)")):
        image, label = _draw_scene(original)
        files |= _build_sample_files(original, _encode_jpeg(image), label) | _build_sample_files(
            duplicate, _encode_jpeg(image), label
        )
    image, label = _draw_scene("two opinions")
    conflicting_label = f"{(int(label[0]) + 1) % len(CLASSES)}{label[1:]}"
    files |= _build_sample_files("train/first_opinion", _encode_jpeg(image), label)
    files |= _build_sample_files("train/second_opinion", _encode_jpeg(image), conflicting_label)
    for original, duplicate in (("train/full_size", "train/half_size"), ("val/original", "train/leaked_smaller")):
        image, label = _draw_scene(original)
        files |= _build_sample_files(original, _encode_jpeg(image), label) | _build_sample_files(
            duplicate, _encode_jpeg(image.reduce(2)), label
        )
    return files


def _build_sample_files(name: str, image: bytes, label: str) -> dict[str, bytes]:
    return {f"images/{name}.jpg": image, f"labels/{name}.txt": label.encode()}


def _draw_scene(seed: str) -> tuple[Image.Image, str]:
    """Return an image of random shapes on a smooth random background, and its YOLO label."""
    rng = random.Random(seed)

    def choose_color(low: int, high: int) -> tuple[int, int, int]:
        return rng.randint(low, high), rng.randint(low, high), rng.randint(low, high)

    clouds = Image.frombytes("L", (8, 6), rng.randbytes(48))
    image = ImageOps.colorize(clouds, choose_color(40, 110), choose_color(160, 240)).resize((WIDTH, HEIGHT))
    drawing = ImageDraw.Draw(image)
    rows = []
    for column in rng.sample(range(4), rng.randint(1, 4)):
        class_id = rng.randrange(len(CLASSES))
        side = rng.randint(50, 110)
        left = column * WIDTH // 4 + rng.randint(2, 118 - side)
        top = rng.randint(2, HEIGHT - side - 2)
        right, bottom = left + side, top + side
        if class_id == 2:
            drawing.polygon([(left, bottom), (right, bottom), (left + side / 2, top)], choose_color(0, 255), "black", 3)
        else:
            (drawing.rectangle if class_id else drawing.ellipse)(
                (left, top, right, bottom), choose_color(0, 255), "black", 3
            )
        fractions = (left + side / 2) / WIDTH, (top + side / 2) / HEIGHT, side / WIDTH, side / HEIGHT
        rows.append(f"{class_id} {' '.join(f'{fraction:.6f}' for fraction in fractions)}\n")
    return image, "".join(rows)


def _encode_jpeg(image: Image.Image, orientation: int = 1) -> bytes:
    buffer = io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(buffer, "JPEG", quality=90, exif=exif)
    return buffer.getvalue()
