"""Writes the masks of a benchmark dataset as `pairs`, as a SageMaker segmentation job and as COCO panoptic."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.corpus import CLASS_COUNT

MASK_DATASETS = ("pairs", "sagemaker-masks", "coco-panoptic")
WIDTH = 640
HEIGHT = 480
SEGMENT_ID_STEP = 0x0B1F35  # spreads the ids over all three channels

ReadBoxes = Callable[[Path], Sequence[tuple[int, ...]]]
"""Return the class id and the corners of each box of an image."""


def write_mask_datasets(images: Sequence[Path], read_boxes: ReadBoxes, base_directory: Path) -> None:
    """Write each of `MASK_DATASETS` to its subdirectory of `base_directory`."""
    pairs_directory, job_directory, panoptic_directory = (base_directory / name for name in MASK_DATASETS)
    write_pairs(images, read_boxes, pairs_directory)
    write_segmentation_job(images, read_boxes, pairs_directory, job_directory)
    write_panoptic(images, read_boxes, panoptic_directory)


def write_pairs(images: Sequence[Path], read_boxes: ReadBoxes, directory: Path) -> None:
    """Write a mask for each of `images`, in which each box is filled with its class id plus 1."""
    _link_images(images, directory)
    for image in images:
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for class_id, left, top, right, bottom in read_boxes(image):
            mask[top:bottom, left:right] = class_id + 1
        path = _get_mask_path(directory, image)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), mask)


def write_segmentation_job(
    images: Sequence[Path], read_boxes: ReadBoxes, pairs_directory: Path, directory: Path
) -> None:
    """Write a manifest for each split that refers to the masks of `write_pairs`."""
    classes = {index: {"class-name": f"class{index}", "hex-color": f"#{index:06x}"} for index in range(CLASS_COUNT + 1)}
    directory.mkdir(parents=True, exist_ok=True)
    for split in {image.parent.name for image in images}:
        with (directory / f"{split}.manifest").open("w") as file:
            for image in (image for image in images if image.parent.name == split):
                class_ids = sorted({0, *(box[0] + 1 for box in read_boxes(image))})
                record = {
                    "source-ref": str(image.absolute()),
                    "job-ref": str(_get_mask_path(pairs_directory, image).absolute()),
                    "job-ref-metadata": {"internal-color-map": {index: classes[index] for index in class_ids}},
                }
                print(json.dumps(record), file=file)


def write_panoptic(images: Sequence[Path], read_boxes: ReadBoxes, directory: Path) -> None:
    """Write a document and a directory of PNGs for each split. The visible part of each box is one segment."""
    _link_images(images, directory)
    for split in {image.parent.name for image in images}:
        mask_directory = directory / f"annotations/panoptic_{split}"
        mask_directory.mkdir(parents=True, exist_ok=True)
        entries = []
        annotations = []
        for image_id, image in enumerate(image for image in images if image.parent.name == split):
            file_name = f"{image.stem}.png"
            segments = _write_segments(read_boxes(image), mask_directory / file_name)
            entries.append({"id": image_id, "file_name": image.name, "width": WIDTH, "height": HEIGHT})
            annotations.append({"image_id": image_id, "file_name": file_name, "segments_info": segments})
        categories = [{"id": class_id, "name": f"class{class_id}", "isthing": 1} for class_id in range(CLASS_COUNT)]
        document = {"images": entries, "annotations": annotations, "categories": categories}
        mask_directory.with_suffix(".json").write_text(json.dumps(document))


def _write_segments(boxes: Sequence[tuple[int, ...]], path: Path) -> list[dict[str, object]]:
    """Write the PNG of `boxes` to `path`, and return its `segments_info`."""
    segment_ids = np.zeros((HEIGHT, WIDTH), "<u4")
    for number, (_, left, top, right, bottom) in enumerate(boxes, 1):
        segment_ids[top:bottom, left:right] = number * SEGMENT_ID_STEP % (1 << 24)
    segments = []
    for number, (class_id, *_) in enumerate(boxes, 1):
        segment_id = number * SEGMENT_ID_STEP % (1 << 24)
        is_inside = (segment_ids == segment_id).view(np.uint8)
        if area := cv2.countNonZero(is_inside):
            box = cv2.boundingRect(is_inside)
            segments.append({"id": segment_id, "category_id": class_id, "bbox": box, "area": area, "iscrowd": 0})
    Image.frombuffer("RGBX", (WIDTH, HEIGHT), segment_ids).convert("RGB").save(path)
    return segments


def _link_images(images: Sequence[Path], directory: Path) -> None:
    """Make `directory/images` a link to the directory that holds the splits of `images`."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "images").unlink(missing_ok=True)
    (directory / "images").symlink_to(images[0].parent.parent.resolve())


def _get_mask_path(directory: Path, image: Path) -> Path:
    return directory / f"masks/{image.parent.name}/{image.stem}.png"
