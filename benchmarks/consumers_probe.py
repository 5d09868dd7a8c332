"""Load a YOLO dataset with Ultralytics or albumentations. This runs in their environment, without sanitizer.

python consumers_probe.py ultralytics|albumentations DATASET SCRATCH
"""

import os
import shutil
import sys
from pathlib import Path


def run_ultralytics(dataset: Path, scratch: Path) -> str:
    """Train the smallest model for one epoch, from random weights."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(scratch))
    import matplotlib
    from ultralytics import YOLO
    from ultralytics.data.utils import load_dataset_cache_file
    from ultralytics.utils import USER_CONFIG_DIR

    # Without a font of this name it tries to download one.
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")
    try:
        YOLO("yolo11n.yaml").train(
            data=str(dataset / "data.yaml"),
            epochs=1,
            imgsz=64,
            batch=16,
            workers=0,
            device="cpu",
            pretrained=False,
            amp=False,
            plots=False,
            project=str(scratch),
        )
        result = "trained one epoch"
    except Exception as error:
        result = f"stopped with {type(error).__name__}: {str(error)[:100]}"
    caches = [load_dataset_cache_file(file) for file in dataset.glob("labels/*.cache")]
    corrupt, images = (sum(cache["results"][index] for cache in caches) for index in (3, 4))
    rewritten = sum("restored and saved" in message for cache in caches for message in cache["msgs"])
    return f"{result}; dropped {corrupt} of {images} images as corrupt; re-encoded {rewritten}"


def run_albumentations(dataset: Path, scratch: Path) -> str:
    """Read and flip every sample, as the library's documentation shows."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as library
    import cv2

    flip = library.Compose([library.HorizontalFlip(p=1)], library.BboxParams("yolo", ["classes"]))
    images = sorted(dataset.glob("images/*/*"))
    unreadable = unparsed = rejected = 0
    for path in images:
        label = (dataset / "labels" / path.relative_to(dataset / "images")).with_suffix(".txt")
        if (image := cv2.imread(str(path))) is None:
            unreadable += 1
            continue
        try:
            rows = [list(map(float, line.split())) for line in label.read_text().splitlines()] if label.exists() else []
        except ValueError:
            unparsed += 1
            continue
        try:
            flip(image=image, bboxes=[row[1:] for row in rows], classes=[row[0] for row in rows])
        except ValueError:
            rejected += 1
    return (
        f"raised on the boxes of {rejected} of {len(images)} images; "
        f"{unreadable} did not load, {unparsed} did not parse"
    )


if __name__ == "__main__":
    consumer = {"ultralytics": run_ultralytics, "albumentations": run_albumentations}[sys.argv[1]]
    print("\n" + consumer(Path(sys.argv[2]), Path(sys.argv[3])))
