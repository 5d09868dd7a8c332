"""The datasets of the labeling tools' rows of `benchmarks.formats`. Each links to the images of a YOLO dataset."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

WIDTH = 640
HEIGHT = 480


class Sample(NamedTuple):
    image: Path
    boxes: list[list[int]]
    """The class id, left, top, right and bottom of each box, in pixels."""


def write_labeling_datasets(root: Path, base_directory: Path) -> dict[str, Path]:
    """Convert the YOLO dataset `root` to each format, once. Return the directory of each."""
    directories = {name: base_directory / name for name in WRITERS}
    marker = base_directory / "labeling-done"
    if not marker.exists():
        samples = [_read_sample(image, root) for image in sorted(root.glob("images/*/*"))]
        for name, directory in directories.items():
            directory.mkdir(parents=True, exist_ok=True)
            (directory / "images").unlink(missing_ok=True)
            (directory / "images").symlink_to(root.resolve() / "images")
            WRITERS[name](samples, directory)
        marker.touch()
    return directories


def _read_sample(image: Path, root: Path) -> Sample:
    rows = np.loadtxt(root / "labels" / image.parent.name / f"{image.stem}.txt", ndmin=2)
    corners = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2]) * ((WIDTH, HEIGHT) * 2)
    return Sample(image, np.hstack([rows[:, :1], corners]).astype(int).tolist())


def _write_files(samples: list[Sample], directory: Path, extension: str, format_label: Callable[[Sample], str]) -> None:
    for sample in samples:
        path = directory / sample.image.parent.name / f"{sample.image.stem}.{extension}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(format_label(sample))


def _write_text_files(samples: list[Sample], directory: Path, template: str) -> None:
    _write_files(samples, directory, "txt", lambda sample: "".join(template.format(*box) for box in sample.boxes))


def _write_kitti(samples: list[Sample], directory: Path) -> None:
    _write_text_files(
        samples, directory / "label_2", "class{} 0.00 0 -1.57 {} {} {} {} 1.5 1.6 3.9 1.0 1.5 20.0 -1.5\n"
    )


def _write_dota(samples: list[Sample], directory: Path) -> None:
    _write_text_files(samples, directory / "labelTxt", "{1} {2} {3} {2} {3} {4} {1} {4} class{0} 0\n")


def _write_labelme(samples: list[Sample], directory: Path) -> None:
    def format_label(sample: Sample) -> str:
        shapes = [
            {"label": f"class{box[0]}", "points": [box[1:3], box[3:]], "group_id": None, "shape_type": "rectangle"}
            for box in sample.boxes
        ]
        image = {"imagePath": sample.image.name, "imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        return json.dumps({"version": "5.4.1", "flags": {}, "shapes": shapes} | image, indent=2)

    _write_files(samples, directory / "annotations", "json", format_label)


def _write_cvat(samples: list[Sample], directory: Path) -> None:
    template = '<box label="class{}" source="manual" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}" z_order="0"/>\n'
    elements = (
        f'<image id="{index}" name="{image.name}" subset="{image.parent.name}" width="{WIDTH}" height="{HEIGHT}">\n'
        f"{''.join(template.format(*box) for box in boxes)}</image>\n"
        for index, (image, boxes) in enumerate(samples)
    )
    (directory / "annotations.xml").write_text(f"<annotations><version>1.1</version>{''.join(elements)}</annotations>")


def _write_lists(samples: list[Sample], directory: Path, create_record: Callable[[Sample], object]) -> None:
    for split in {sample.image.parent.name for sample in samples}:
        records = [create_record(sample) for sample in samples if sample.image.parent.name == split]
        (directory / f"{split}.json").write_text(json.dumps(records))


def _write_createml(samples: list[Sample], directory: Path) -> None:
    def create_annotation(class_id: int, left: int, top: int, right: int, bottom: int) -> object:
        center = {"x": (left + right) / 2, "y": (top + bottom) / 2}
        return {"label": f"class{class_id}", "coordinates": center | {"width": right - left, "height": bottom - top}}

    def create_record(sample: Sample) -> object:
        return {"image": sample.image.name, "annotations": [create_annotation(*box) for box in sample.boxes]}

    _write_lists(samples, directory, create_record)


def _write_label_studio(samples: list[Sample], directory: Path) -> None:
    def create_result(index: int, class_id: int, left: int, top: int, right: int, bottom: int) -> object:
        percentages = np.array([left, top, right - left, bottom - top]) / ((WIDTH, HEIGHT) * 2) * 100
        value = dict(zip(("x", "y", "width", "height"), percentages.tolist(), strict=True))
        control = {"id": f"{index:010}", "type": "rectanglelabels", "from_name": "label", "to_name": "image"}
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return control | size | {"value": value | {"rotation": 0, "rectanglelabels": [f"class{class_id}"]}}

    def create_record(sample: Sample) -> object:
        results = [create_result(index, *box) for index, box in enumerate(sample.boxes)]
        data = {"image": f"/data/upload/1/0a1b2c3d-{sample.image.name}"}
        return {"data": data, "annotations": [{"was_cancelled": False, "result": results}]}

    _write_lists(samples, directory, create_record)


def _write_ndjson(samples: list[Sample], directory: Path) -> None:
    class_names = {box[0]: f"class{box[0]}" for sample in samples for box in sample.boxes}
    records: list[object] = [{"type": "dataset", "task": "detect", "class_names": class_names}]
    for image, boxes in samples:
        corners = np.array(boxes)[:, 1:] / ((WIDTH, HEIGHT) * 2)
        values = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]).round(5).tolist()
        rows = [[box[0], *row] for box, row in zip(boxes, values, strict=True)]
        fields = {"type": "image", "file": image.name, "width": WIDTH, "height": HEIGHT, "split": image.parent.name}
        records.append(fields | {"annotations": {"boxes": rows}})
    (directory / "dataset.ndjson").write_text("".join(f"{json.dumps(record)}\n" for record in records))


WRITERS = {
    "labelme": _write_labelme,
    "cvat": _write_cvat,
    "label_studio": _write_label_studio,
    "createml": _write_createml,
    "kitti": _write_kitti,
    "dota": _write_dota,
    "ndjson": _write_ndjson,
}
