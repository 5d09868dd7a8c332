"""Checks that files which a format's own library writes give the boxes that it reads from them.

Each row needs its library: labelme, datumaro, supervision, label-studio-sdk or ultralytics. Label Studio's server and
Ultralytics' platform write those two exports, so the rows use the SDK's importers and a file of our own.

    python -m benchmarks.labeling_peers cvat kitti
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import sanitizer
from benchmarks.labeling_datasets import HEIGHT, WIDTH, WRITERS, Sample
from tests.support.images import create_image

IMAGE_COUNT = 8
CLASSES = ["class0", "class1", "class2"]
TOLERANCE = 0.011  # in pixels; Datumaro writes two decimals
IMAGE_SIZE = np.array([WIDTH, HEIGHT])

Box = tuple[str, str, float, float, float, float]
"""The image's stem, the class name and the corners."""


def create_samples(directory: Path) -> list[Sample]:
    """Write images with four boxes each. The boxes stay inside their image at any rotation."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    samples = []
    for index in range(IMAGE_COUNT):
        create_image(index, (WIDTH, HEIGHT)).save(directory / f"{index}.jpg")
        corners = [(120 + 90 * column, rng.integers(130, 250), *rng.integers(20, 80, 2)) for column in range(4)]
        boxes = [[n % 3, x, y, x + width, y + height] for n, (x, y, width, height) in enumerate(corners)]
        samples.append(Sample(directory / f"{index}.jpg", np.array(boxes).tolist()))
    return samples


def compute_extent(points) -> tuple[float, ...]:
    points = np.reshape(points, (-1, 2))
    return (*points.min(axis=0), *points.max(axis=0))


def compute_mask_extent(mask) -> tuple[float, ...]:
    return tuple(np.add(compute_extent(np.argwhere(mask)[:, ::-1]), (0, 0, 1, 1)))


def create_mask(left: int, top: int, right: int, bottom: int):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[top:bottom, left:right] = np.tri(bottom - top, right - left)
    return mask


def compare_labelme(root: Path) -> Iterator[Box]:
    """Half of the images exist only as `imageData`."""
    from labelme import _label_file

    for index, (image, boxes) in enumerate(create_samples(root)):
        shapes = [
            {"label": CLASSES[class_id], "shape_type": "rectangle", "points": [[right, top], [left, bottom]]}
            for class_id, left, top, right, bottom in boxes
        ]
        shapes[0] |= {"shape_type": "polygon", "points": [*shapes[0]["points"], [99.5, 99.25]]}
        path = str(image.with_suffix(".json"))
        size = {"image_height": HEIGHT, "image_width": WIDTH}
        _label_file.write_label_file(path, shapes=shapes, image_path=image.name, image_data=image.read_bytes(), **size)
        if index % 2:
            image.unlink()
        for shape in _label_file.read_label_file(path).shapes:
            yield image.stem, shape["label"], *compute_extent(shape["points"])


def compare_datumaro(name: str, root: Path) -> Iterator[Box]:
    import datumaro as dm
    from datumaro.components.annotation import RotatedBbox

    def create_annotation(index: int, label: int, left: int, top: int, right: int, bottom: int):
        if name == "kitti" or (name == "cvat" and index == 0):
            return dm.Bbox(left, top, right - left, bottom - top, label=label)
        if name == "dota" or index == 1:
            return RotatedBbox(left, top, right - left, bottom - top, 30, label=label)
        if index == 2:
            return dm.Polygon([left, top, right, top, left, bottom], label=label)
        return dm.Mask(create_mask(left, top, right, bottom), label=label)

    items = [
        dm.DatasetItem(
            image.stem,
            subset="train",
            media=dm.Image.from_file(str(image)),
            annotations=[create_annotation(index, *box) for index, box in enumerate(boxes)],
        )
        for image, boxes in create_samples(root.parent / "images")
    ]
    exporter = "kitti_detection" if name == "kitti" else name
    dm.Dataset.from_iterable(items, categories=CLASSES).export(str(root), exporter, save_media=True)
    dataset = dm.Dataset.import_from(str(root), exporter)
    for item in dataset:
        for shape in item.annotations:
            if isinstance(shape, dm.Mask):
                extent = compute_mask_extent(shape.image)
            else:
                extent = compute_extent(shape.as_polygon() if isinstance(shape, RotatedBbox) else shape.points)
            yield item.id, dataset.categories()[dm.AnnotationType.label][shape.label].name, *extent


def compare_createml(root: Path) -> Iterator[Box]:
    import supervision as sv

    detections = {
        str(image): sv.Detections(np.array(boxes, float)[:, 1:] + 0.25, class_id=np.array(boxes)[:, 0])
        for image, boxes in create_samples(root)
    }
    document = str(root / "_annotations.createml.json")
    sv.DetectionDataset(CLASSES, list(detections), detections).as_createml(annotations_path=document)
    dataset = sv.DetectionDataset.from_createml(str(root), document)
    for path, _, read in dataset:
        yield from (
            (Path(path).stem, dataset.classes[n], *box) for n, box in zip(read.class_id, read.xyxy, strict=True)
        )


def compare_label_studio(is_minimal: bool, root: Path) -> Iterator[Box]:
    from label_studio_sdk.converter import Converter, brush, utils

    samples = create_samples(root / "images")
    WRITERS["label_studio"](samples, root)
    tasks = json.loads((root / "images.json").read_text())
    for index, (task, (image, boxes)) in enumerate(zip(tasks, samples, strict=True)):
        task["id"] = index
        task["annotations"][0]["id"] = index
        *rectangles, last = task["annotations"][0]["result"]
        for number, result in enumerate(rectangles):
            result["value"]["rotation"] = 35 * number
            corners = utils.convert_annotation_to_yolo_obb(result | result["value"], normalize=False)
            yield image.stem, result["value"]["rectanglelabels"][0], *compute_extent(corners)
        rle = brush.mask2rle(create_mask(*boxes[-1][1:]) * 255)
        last |= {"type": "brushlabels", "from_name": "brush", "value": {"rle": rle, "brushlabels": ["class0"]}}
        yield image.stem, "class0", *compute_mask_extent(brush.decode_rle(rle).reshape(HEIGHT, WIDTH, 4)[..., 3])
    (root / "images.json").write_text(json.dumps(tasks))
    if is_minimal:
        controls = '<RectangleLabels name="label" toName="image"/><BrushLabels name="brush" toName="image"/>'
        converter = Converter(f'<View><Image name="image" value="$image"/>{controls}</View>', str(root))
        converter.convert_to_json_min(str(root / "images.json"), str(root), is_dir=False)
        (root / "images.json").unlink()


def compare_ndjson(root: Path) -> Iterator[Box]:
    from ultralytics.data.converter import convert_ndjson_to_yolo

    samples = create_samples(root / "set/images/train")
    WRITERS["ndjson"](samples, root)
    document = root / "dataset.ndjson"
    document.write_text(document.read_text().replace('"task"', '"path": "set", "task"'))
    converted = asyncio.run(convert_ndjson_to_yolo(document, root.parent / "converted")).parent
    for path in converted.glob("labels/*/*.txt"):  # named by their line's index
        for class_id, *values in np.loadtxt(path, ndmin=2):
            center, size = np.reshape(values, (2, 2)) * IMAGE_SIZE
            yield str(int(path.stem) - 1), CLASSES[int(class_id)], *(center - size / 2), *(center + size / 2)


def read_boxes(root: Path) -> Iterator[Box]:
    sanitizer.run(root, root.parent / "out", device="cpu", workers=1)
    run = sanitizer.load(root.parent / "out")
    for row in run.read("manifest").to_pylist():
        for box in row["boxes"]:
            corners = (box[name] for name in ("x_min", "y_min", "x_max", "y_max"))
            yield Path(row["image"]).stem, run.summary["classes"][str(box["class_id"])], *corners


COMPARISONS = {
    "labelme": compare_labelme,
    **{name: partial(compare_datumaro, name) for name in ("cvat", "kitti", "dota")},
    "createml": compare_createml,
    "label_studio": partial(compare_label_studio, False),
    "label_studio_min": partial(compare_label_studio, True),
    "ndjson": compare_ndjson,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(COMPARISONS)}; all by default")
    failure_count = 0
    for name in parser.parse_args().rows or COMPARISONS:
        with tempfile.TemporaryDirectory() as directory:
            expected = sorted(COMPARISONS[name](Path(directory, "set")))
            actual = sorted(read_boxes(Path(directory, "set")))
        has_same_classes = [box[:2] for box in expected] == [box[:2] for box in actual] != []
        corners = ([box[2:] for box in boxes] for boxes in (expected, actual))
        difference = np.abs(np.subtract(*corners)).max() if has_same_classes else np.inf
        print(f"{name}: {len(actual)} of {len(expected)} boxes, at most {difference:.2g} px apart", flush=True)
        failure_count += difference > TOLERANCE
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
