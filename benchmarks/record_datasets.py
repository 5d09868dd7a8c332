"""The datasets of the `huggingface` and `tfrecord` rows of `benchmarks.formats`. Both have the boxes of `yolo`."""

from collections.abc import Callable
from operator import truediv
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.records import build_detection_example, encode_shard, encode_tfrecord

SAMPLES_PER_SHARD = 4000  # about 500 MB, as on the Hub
ROW_GROUP_SIZE = 100  # as `datasets` writes images
IMAGE_SIZE = (640, 480)
CLASS_NAMES = [f"class {class_id}" for class_id in range(80)]

ReadBoxes = Callable[[Path], list[tuple[int, ...]]]
"""Return the class id and the corners in pixels of each box of an image."""


def write_record_datasets(root: Path, base_directory: Path, read_boxes: ReadBoxes) -> dict[str, tuple[Path]]:
    """Convert the YOLO dataset `root`, once. Return the arguments of `sanitizer run` for each format."""
    sources = {}
    for name, write_split in (("huggingface", _write_shards), ("tfrecord", _write_tfrecord)):
        directory = base_directory / name
        if not directory.exists():
            partial_directory = directory.with_suffix(".partial")
            (partial_directory / "data").mkdir(parents=True, exist_ok=True)
            for split_directory in (root / "images").iterdir():
                images = sorted(split_directory.iterdir())
                write_split(images, read_boxes, partial_directory / "data" / split_directory.name)
            partial_directory.replace(directory)
        sources[name] = (directory,)
    return sources


def _write_shards(images: list[Path], read_boxes: ReadBoxes, prefix: Path) -> None:
    starts = range(0, len(images), SAMPLES_PER_SHARD)
    for index, start in enumerate(starts):
        shard_images = images[start : start + SAMPLES_PER_SHARD]
        objects = [
            {
                "bbox": [[left, top, right - left, bottom - top] for _, left, top, right, bottom in boxes],
                "category": [box[0] for box in boxes],
            }
            for boxes in map(read_boxes, shard_images)
        ]
        content = encode_shard(map(Path.read_bytes, shard_images), {"image": {"_type": "Image"}}, objects=objects)
        path = f"{prefix}-{index:05}-of-{len(starts):05}.parquet"
        pq.write_table(pq.read_table(pa.BufferReader(content)), path, ROW_GROUP_SIZE, compression="snappy")


def _write_tfrecord(images: list[Path], read_boxes: ReadBoxes, prefix: Path) -> None:
    """Write one file for the split, as Roboflow does, so that the workers have to share it."""
    with prefix.with_suffix(".tfrecord").open("wb") as file:
        for image in images:
            boxes = [
                (class_id, CLASS_NAMES[class_id].encode(), *map(truediv, corners, IMAGE_SIZE * 2))
                for class_id, *corners in read_boxes(image)
            ]
            file.write(encode_tfrecord([build_detection_example(image.read_bytes(), boxes)]))
