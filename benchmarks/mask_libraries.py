"""Compares the masks, segments and captions that a run reads with those of each format's own library.

It needs cityscapesscripts, torchvision, ultralytics and pycocotools, which the project does not depend on.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import sanitizer

SIZE = WIDTH, HEIGHT = 160, 120
STEMS = [f"ulm_{index:06}_000019" for index in range(4)]


def save_image(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def save_photo(path: Path) -> None:
    save_image(np.random.default_rng(list(bytes(path))).integers(0, 256, (HEIGHT, WIDTH, 3)), path)


def read_clean_rows(source: Path, **settings: Any) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        sanitizer.run(source, out, settings=settings, workers=1)
        return sanitizer.load(out).read("manifest").to_pylist()


def compare_cityscapes(root: Path) -> tuple[object, object]:
    """Let cityscapesscripts render `labelTrainIds` and COCO panoptic from polygons."""
    from cityscapesscripts.helpers.annotation import Annotation
    from cityscapesscripts.preparation import createPanopticImgs, json2instanceImg, json2labelImg

    expected_masks = []
    for index, stem in enumerate(STEMS):
        save_photo(root / f"leftImg8bit/val/ulm/{stem}_leftImg8bit.png")
        objects = [
            {"label": label, "polygon": [[left + index, 10], [left + 40, 20], [left + 20, 90]]}
            for left, label in ((0, "road"), (40, "car"), (70, "car"), (110, "persongroup"))
        ]
        prefix = f"{root}/gtFine/val/ulm/{stem}_gtFine"
        polygons = Path(f"{prefix}_polygons.json")
        polygons.parent.mkdir(parents=True, exist_ok=True)
        polygons.write_text(json.dumps({"imgWidth": WIDTH, "imgHeight": HEIGHT, "objects": objects}))
        json2labelImg.json2labelImg(polygons, f"{prefix}_labelIds.png", "ids")
        json2labelImg.json2labelImg(polygons, f"{prefix}_labelTrainIds.png", "trainIds")
        annotation = Annotation()
        annotation.fromJsonFile(polygons)
        instance_ids = json2instanceImg.createInstanceImage(annotation, "ids")  # Pillow cannot save its mode as PNG
        instance_ids.convert("I;16").save(f"{prefix}_instanceIds.png")
        expected_masks.append(f"{prefix}_labelTrainIds.png")
    createPanopticImgs.convert2panoptic(f"{root}/gtFine", setNames=["val"])
    document = root / "gtFine/cityscapes_panoptic_val.json"
    content = json.loads(document.read_text())
    for image in content["images"]:  # the script names images that do not exist, which trainers also correct
        image["file_name"] = "leftImg8bit/val/ulm/" + image["file_name"].replace("_gtFine", "")
    document.write_text(json.dumps(content))
    masks = [row["label"] for row in read_clean_rows(root)]
    boxes = [
        [[box["x_min"], box["y_min"], box["x_max"] - box["x_min"], box["y_max"] - box["y_min"]] for box in row["boxes"]]
        for row in read_clean_rows(document, images=str(root))
        if not row["label_fixed"]
    ]
    expected_boxes = [[segment["bbox"] for segment in entry["segments_info"]] for entry in content["annotations"]]
    return (masks, boxes), (expected_masks, expected_boxes)


def compare_torchvision(root: Path) -> tuple[object, object]:
    from torchvision.datasets import VOCSegmentation

    directory = root / "VOCdevkit/VOC2012"
    for index, stem in enumerate(STEMS):
        save_photo(directory / f"JPEGImages/{stem}.jpg")
        if index:
            save_image(np.eye(HEIGHT, WIDTH) * index, directory / f"SegmentationClass/{stem}.png")
    (directory / "ImageSets/Segmentation").mkdir(parents=True)
    expected = []
    for split, stems in (("train", STEMS[1:3]), ("val", STEMS[3:])):
        (directory / f"ImageSets/Segmentation/{split}.txt").write_text("\n".join(stems))
        dataset = VOCSegmentation(root, image_set=split)
        expected += [(split, *pair) for pair in zip(dataset.images, dataset.masks, strict=True)]
    return [(row["split"], row["image"], row["label"]) for row in read_clean_rows(directory)], expected


def compare_ultralytics(root: Path) -> tuple[object, object]:
    os.environ["YOLO_CONFIG_DIR"] = str(root)
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics.data.dataset import SemanticDataset

    masks = {"mapped": 7, "unmapped": 1, "ignored": 255, "unknown": 9}
    for stem, value in masks.items():
        save_image(np.eye(HEIGHT, WIDTH) * value, root / f"truth/train/{stem}.png")
    save_image(np.eye(HEIGHT // 2, WIDTH), root / "truth/train/resized.png")
    for stem in (*masks, "resized", "unlabeled"):
        save_photo(root / f"images/train/{stem}.jpg")
    data = {"train": "images/train", "masks_dir": "truth", "names": {0: "a", 1: "b"}, "label_mapping": {7: 1}}
    (root / "data.yaml").write_text(json.dumps(data))
    pairs = [(row["image"], row["label"]) for row in read_clean_rows(root)]
    dataset = SemanticDataset(str(root / "images/train"), data=data | {"channels": 3, "nc": 2}, augment=False)
    return pairs, [(label["im_file"], label["mask_file"]) for label in dataset.labels]


def compare_pycocotools(root: Path) -> tuple[object, object]:
    from pycocotools.coco import COCO

    images = [{"id": index, "file_name": f"{stem}.jpg"} for index, stem in enumerate(STEMS)]
    annotations = [{"id": index, "image_id": index % len(STEMS), "caption": f"Caption {index}"} for index in range(9)]
    for image in images:
        save_photo(root / f"train/{image['file_name']}")
    document = root / "captions_train.json"
    document.write_text(json.dumps({"images": images, "annotations": annotations}))
    expected = [[entry["caption"] for entry in entries] for entries in COCO(document).imgToAnns.values()]
    return [[row["caption"], *row["other_captions"]] for row in read_clean_rows(root)], expected


COMPARISONS = {
    "cityscapesscripts": compare_cityscapes,
    "torchvision": compare_torchvision,
    "ultralytics": compare_ultralytics,
    "pycocotools": compare_pycocotools,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", help=f"of {', '.join(COMPARISONS)}; all by default")
    has_difference = False
    for name in parser.parse_args().libraries or COMPARISONS:
        with tempfile.TemporaryDirectory() as root:
            actual, expected = COMPARISONS[name](Path(root))
        print(f"{name}: equal" if actual == expected else f"{name}: read {actual}, expected {expected}", flush=True)
        has_difference |= actual != expected
    raise SystemExit(has_difference)


if __name__ == "__main__":
    main()
