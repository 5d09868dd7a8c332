"""The datasets of `benchmarks.growth`: few small images with very many or very large annotations."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

SIDE = 256
POLYGONS_PER_IMAGE = 100
POINTS_PER_POLYGON = 180
BOX_IMAGE_COUNT = 5
ARRANGEMENTS = ("random", "alike", "column", "nested", "tiny")


def write_images(directory: Path, count: int) -> None:
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for index in range(count):
        pattern = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        cv2.imwrite(str(directory / f"{index}.jpg"), cv2.resize(pattern, (SIDE, SIDE)))


def write_coco(root: Path, image_count: int, annotations: Iterable[str]) -> Path:
    """Write the images and a document with the JSON texts `annotations`, and return the path of that document."""
    write_images(root / "images", image_count)
    images = [{"id": index, "file_name": f"{index}.jpg", "width": SIDE, "height": SIDE} for index in range(image_count)]
    path = root / "annotations.json"
    with path.open("w") as file:
        file.write(f'{{"categories": [{{"id": 1, "name": "object"}}], "images": {json.dumps(images)}, "annotations": [')
        file.writelines(f",{text}" if index else text for index, text in enumerate(annotations))
        file.write("]}")
    return path


def generate_polygons(image_count: int) -> Iterator[str]:
    """Yield annotations of 2.5 kB. Consecutive ones belong to different images."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, POINTS_PER_POLYGON, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    number_texts = np.array([f"{value / 100:.2f}" for value in range(100 * SIDE)], object)
    for index in range(image_count * POLYGONS_PER_IMAGE):
        points = rng.uniform(100, SIDE - 30, 2) + circle * rng.uniform(15, 25, (POINTS_PER_POLYGON, 1))
        box = np.round([*points.min(axis=0), *np.ptp(points, axis=0)], 2).tolist()
        ring = ",".join(number_texts[(points.ravel() * 100).astype(int)].tolist())
        yield (
            f'{{"id":{index + 1},"image_id":{index % image_count},"category_id":1,"bbox":{box},"area":1200,'
            f'"iscrowd":0,"segmentation":[[{ring}]]}}'
        )


def write_boxes(root: Path, arrangement: str, box_count: int) -> Path:
    """Write a YOLO dataset with `box_count` boxes in each of its images, and return `root`."""
    noise = np.random.default_rng(0).random((4, box_count))
    ramp = np.linspace(0.1, 0.9, box_count)
    middle = np.full(box_count, 0.5)
    columns = {
        "random": noise * 0.4 + [[0.3], [0.3], [0.02], [0.02]],
        "alike": noise * 0.01 + 0.5,
        "column": [middle, ramp, middle / 5, middle / 5],
        "nested": [middle, middle, ramp, ramp],
        "tiny": noise * [[0.8], [0.8], [0.002], [0.002]] + [[0.1], [0.1], [0.002], [0.002]],
    }[arrangement]
    text = "0 %.6f %.6f %.6f %.6f\n" * box_count % tuple(np.transpose(columns).ravel().tolist())
    write_images(root / "images/train", BOX_IMAGE_COUNT)
    (root / "labels/train").mkdir(parents=True)
    for index in range(BOX_IMAGE_COUNT):
        (root / f"labels/train/{index}.txt").write_text(text)
    (root / "data.yaml").write_text("train: images/train\nnc: 1\n")
    return root
