"""Compares the manifest of Hugging Face image directories with what `datasets` reads from them."""

import argparse
import csv
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import sanitizer

SAMPLES_PER_SPLIT = 20
READ_SCRIPT = """
import json, sys, datasets
for split, rows in datasets.load_dataset("imagefolder", data_dir=sys.argv[1], cache_dir=sys.argv[2]).items():
    for row in rows.cast_column("image", datasets.Image(decode=False)):
        print(json.dumps(row | {"split": split, "image": row["image"]["path"]}))
"""


def write_dataset(root: Path, extension: str) -> None:
    """Write two splits. `metadata.jsonl` has boxes and captions, and `metadata.csv` has classes and captions."""
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        (root / split / "sub").mkdir(parents=True)
        records: list[dict[str, Any]] = []
        for index in range(SAMPLES_PER_SPLIT):
            name = f"{'sub/' * (index % 2)}é {index}.png"
            cv2.imwrite(str(root / split / name), rng.integers(0, 256, (120, 160, 3), np.uint8))
            boxes = rng.uniform(10, 55, (index % 4, 4)).round(2).tolist()
            objects = {"bbox": boxes, "categories": rng.integers(0, 3, len(boxes)).tolist()}
            labels = {"objects": objects} if extension == "jsonl" else {"label": index % 3}
            records.append({"file_name": name, "text": f'A "猫", number {index}\nin {split}', **labels})
        with (root / split / f"metadata.{extension}").open("w", newline="", encoding="utf-8") as file:
            if extension == "jsonl":
                file.writelines(json.dumps(record) + "\n" for record in records)
            else:
                csv.writer(file).writerows([records[0], *(record.values() for record in records)])


def read_with_datasets(python: str, root: Path, cache_directory: Path) -> dict[str, object]:
    output = subprocess.check_output([python, "-c", READ_SCRIPT, root, cache_directory], text=True)
    samples: dict[str, object] = {}
    for row in map(json.loads, output.splitlines()):
        objects = row.get("objects", {"categories": [], "bbox": []})
        boxes = [[class_id, *box] for class_id, box in zip(objects["categories"], objects["bbox"], strict=True)]
        samples[row["image"]] = (row["split"], row["text"], row.get("label"), boxes)
    return samples


def read_with_sanitizer(root: Path, out: Path) -> dict[str, object]:
    sanitizer.run(root, out, device="cpu")
    samples: dict[str, object] = {}
    for row in sanitizer.load(out).manifest.to_pylist():
        boxes = [
            [box["class_id"], box["x_min"], box["y_min"], box["x_max"] - box["x_min"], box["y_max"] - box["y_min"]]
            for box in row["boxes"] or []
        ]
        samples[row["image"]] = (row["split"], row["caption"], row["class_id"], np.round(boxes, 2).tolist())
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter that has `datasets` and Pillow")
    options = parser.parse_args()
    for extension in ("jsonl", "csv"):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "dataset")
            write_dataset(root, extension)
            expected = read_with_datasets(options.python, root, Path(scratch, "cache"))
            actual = read_with_sanitizer(root, Path(scratch, "out"))
        if differing := sorted(path for path in expected | actual if expected.get(path) != actual.get(path)):
            raise SystemExit(f"{differing[0]}: {actual.get(differing[0])} is not {expected.get(differing[0])}")
        print(f"metadata.{extension}: all {len(expected)} samples are equal")


if __name__ == "__main__":
    main()
