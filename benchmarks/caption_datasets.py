"""The datasets of the `captions` and `metadata` rows of `benchmarks.formats`. Both link to a YOLO dataset's images."""

import json
from pathlib import Path

import numpy as np

IMAGE_SIZE = np.array([640, 480])


def write_captions(root: Path, directory: Path) -> Path:
    """Write a caption file for each image of `root`, once."""
    if not (directory / "images").exists():
        for image in root.glob("images/*/*"):
            path = directory / "captions" / image.parent.name / f"{image.stem}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"A photograph, number {image.stem}, of several objects on a table beside a window.\n")
        (directory / "images").symlink_to(root.resolve() / "images")
    return directory


def write_metadata(root: Path, directory: Path) -> Path:
    """Write the boxes of `root` and a caption for each image as a Hugging Face `metadata.jsonl`, once."""
    if not (directory / "images").exists():
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "metadata.jsonl").open("w") as file:
            for image in sorted(root.glob("images/*/*")):
                rows = np.loadtxt(root / "labels" / image.parent.name / f"{image.stem}.txt", ndmin=2)
                boxes = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 3:]]) * np.tile(IMAGE_SIZE, 2)
                objects = {"bbox": boxes.round(2).tolist(), "categories": rows[:, 0].astype(int).tolist()}
                record = {"file_name": str(image.relative_to(root)), "objects": objects, "text": f"Photo {image.stem}"}
                file.write(json.dumps(record) + "\n")
        (directory / "images").symlink_to(root.resolve() / "images")
    return directory
