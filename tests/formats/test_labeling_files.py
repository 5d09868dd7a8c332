"""Tests for the formats with a label file per image: LabelMe, KITTI, DOTA and labelImg's CreateML."""

import base64
import json

import pytest

from sanitizer import UsageError, read_image
from sanitizer.export import export
from sanitizer.formats.dataset import LabelKind
from sanitizer.formats.labeling import dota, kitti, shapes, text_rows
from tests.support.datasets import write_file
from tests.support.images import create_jpeg
from tests.support.layouts import Plan, add_label_paths, create_layout

KITTI_ROW = "Car 0.00 0 -1.5 120 60 200 180 1.5 1.6 3.9 1.0 1.5 20.0 -1.5"
DOTA_ROW = "100 60 160 120 130 150 70 90 plane 0"
RECTANGLE = {"label": "cat", "points": [[200, 180], [120, 60]], "shape_type": "rectangle"}
TRIANGLE = {"label": "dog", "points": [[10, 10], [50, 10], [30, 40]], "shape_type": "polygon"}
POINT = {"label": "nose", "points": [[5, 5]], "shape_type": "point"}


def encode_labelme(*shapes, **fields):
    defaults = {"imagePath": "..\\a.jpg", "imageData": None, "imageWidth": 320, "imageHeight": 240}
    return json.dumps({"shapes": shapes} | defaults | fields, ensure_ascii=False)


def write_samples(root, image_directory, label_template, labels):
    for stem, content in labels.items():
        write_file(root / image_directory / f"{stem}.jpg", create_jpeg(stem))
        write_file(root / label_template.format(stem), content)
    return root


def build_entry(template, content=None):
    return {template.format(index): content for index in range(3)}


def test_labelme_shapes_and_malformed_files(check, tmp_path):
    part = TRIANGLE | {"group_id": 1}
    labels = {
        "rectangle": encode_labelme(RECTANGLE).encode("utf-16"),
        "parts": encode_labelme(part, part | {"points": [[60, 60], [90, 60], [70, 80]]}, TRIANGLE | {"label": "cat"}),
        "circle": encode_labelme({"label": "cat", "points": [[20, 100], [50, 140]], "shape_type": "circle"}),
        "mask": encode_labelme(RECTANGLE | {"shape_type": "mask"}),
        "keypoint": encode_labelme(RECTANGLE, POINT),
        "point": encode_labelme(POINT),
        "flag": encode_labelme(flags={"night": True, "day": False}),
        "unknown": encode_labelme(RECTANGLE, RECTANGLE | {"shape_type": "star"}),
        "encoding": encode_labelme(RECTANGLE | {"label": "café"}).encode("cp1252"),
        "truncated": encode_labelme(RECTANGLE)[:-9],
        "nested": '{"shapes": ' + "[" * 5000 + "]" * 5000 + "}",
    }
    result = check(write_samples(tmp_path / "set", "train", "train/{}.json", labels))
    assert (result.summary["format"], result.summary["task"]) == ("labelme", "detect")
    assert result.get_boxes("rectangle.jpg") == result.get_boxes("keypoint.jpg") == [(0, 120, 60, 200, 180)]
    assert result.get_boxes("parts.jpg") == [(1, 10, 10, 90, 80), (0, 10, 10, 50, 40)]
    assert [len(box["polygon"]) for box in result.get_sample("parts.jpg")["boxes"]] == [2, 1]
    assert result.get_boxes("circle.jpg") == [(0, 0, 50, 70, 150)]
    assert result.get_boxes("mask.jpg") == [(0, 120, 60, 201, 181)]
    assert result.get_boxes("flag.jpg") == []
    assert result.get_status("point.jpg") == "quarantined"
    for stem, cause in {
        "keypoint": "Shape 2: the point",
        "point": "nose",
        "flag": '["night"]',
        "mask": "bitmap",
    }.items():
        assert cause in result.get_message(f"{stem}.jpg", "shape-unsupported")
    causes = {"unknown": "Shape 2: the shape type", "encoding": "UTF-8", "truncated": "line 1, col", "nested": "deeply"}
    for stem, cause in causes.items():
        assert cause in result.get_message(f"{stem}.jpg", "label-malformed")


def test_labelme_image_data_is_the_image_if_no_file_is(check, tmp_path):
    images = {"a": create_jpeg("a"), "b": create_jpeg("b"), "truncated": create_jpeg("c")[:3000], "absent": b""}
    for stem, image in images.items():
        write_file(
            tmp_path / f"set/train/{stem}.json", encode_labelme(RECTANGLE, imageData=base64.b64encode(image).decode())
        )
    result = check(tmp_path / "set")
    assert read_image(result.get_sample("a.json#imageData/a.jpg")) == images["a"]
    assert result.get_boxes("b.json") == [(0, 120, 60, 200, 180)]
    assert (result.get_rules("truncated.json"), result.get_rules("absent.json")) == (
        {"image-corrupt"},
        {"label-orphan"},
    )
    export(result.out, "yolo", tmp_path / "yolo", run_id=result.run.run_id)
    assert (tmp_path / "yolo/images/train/b.jpg").read_bytes() == images["b"]


def test_kitti_keeps_dontcare_as_a_crowd_and_ignores_calibration(check, tmp_path):
    labels = {
        "a": f"\ufeff{KITTI_ROW} 0.9\r\nDontCare -1 -1 -10 10 20 30 40 -1 -1 -1 -1000 -1000 -1000 -10\r\n",
        "b": KITTI_ROW.replace("Car", "traffic light"),
        "empty": "",
        "short": f"{KITTI_ROW}\nCar 0 0 0 120 60 200 180\n",
    }
    root = write_samples(tmp_path / "set", "training/image_2", "training/label_2/{}.txt", labels)
    for directory in ("training/calib", "testing/calib"):
        create_layout(root, {f"{directory}/{stem}.txt": "P0: 7.2e+02 0 0" for stem in labels})
    result = check(create_layout(root, "training/image_3/a.jpg", "testing/image_2/a.jpg"))
    assert (result.summary["format"], result.counts["discovered"], result.counts["clean"]) == ("kitti", 4, 3)
    assert list(result.summary["classes"].values()) == ["Car", "traffic light", "DontCare"]
    assert result.get_boxes("a.jpg") == [(0, 120, 60, 200, 180), (2, 10, 20, 30, 40)]
    assert [bool(box["crowd"]) for box in result.get_sample("a.jpg")["boxes"]] == [False, True]
    assert result.get_message("short.jpg", "label-malformed").startswith("Line 2: it has 8 columns")
    assert "labels-unread" not in result.get_dataset_rules()


def test_dota_is_exported_as_rotated_boxes(check, tmp_path):
    labels = {
        "a": f"imagesource:GoogleEarth\r\ngsd:null\r\n{DOTA_ROW[:-1]}2\r\n",
        "b": DOTA_ROW.replace("plane 0", "storage tank"),
        "c": DOTA_ROW,
        "score": f"{DOTA_ROW}\n{DOTA_ROW}.93",
    }
    result = check(write_samples(tmp_path / "set", "train/images", "train/labelTxt/{}.txt", labels))
    assert (result.summary["format"], result.summary["task"]) == ("dota", "obb")
    (box,) = result.get_sample("a.jpg")["boxes"]
    assert (box["polygon"], box["rotated"], box["difficult"]) == ([[100, 60, 160, 120, 130, 150, 70, 90]], True, True)
    assert result.get_boxes("b.jpg") == [(1, 70, 60, 160, 150)]
    assert result.get_message("score.jpg", "label-malformed").startswith("Line 2:")
    export(result.out, "yolo", tmp_path / "yolo", run_id=result.run.run_id)
    row = (tmp_path / "yolo/labels/train/b.txt").read_text().split()
    assert list(map(float, row[:5])) == [1, 100 / 320, 0.25, 0.5, 0.5]


SINGLE_CREATEML = json.dumps([{"image": "0.jpg", "verified": False, "annotations": []}])
IMAGES = build_entry("images/train/{}.jpg")
YOLO = add_label_paths(*IMAGES)


@pytest.mark.parametrize(
    ("expected", "files"),
    [
        ("kitti", IMAGES | build_entry("labels/train/{}.txt", KITTI_ROW)),
        ("kitti", build_entry("i/training/image_2/{}.png") | build_entry("l/training/label_2/{}.txt", KITTI_ROW)),
        ("dota", build_entry("{}.jpg") | build_entry("{}.txt", DOTA_ROW)),
        ("dota", build_entry("train/images/{}.png") | build_entry("train/labelTxt-v1.0/labelTxt/{}.txt", DOTA_ROW)),
        (
            "dota",
            build_entry("train/images/{}.jpg")
            | build_entry("train/labelTxt/{}.txt", DOTA_ROW)
            | {"data.yaml": "train: train/images\nnames: [plane]\n"},
        ),
        ("yolo", YOLO | build_entry("labels/train_original/{}.txt", DOTA_ROW)),
        ("labelme", IMAGES | build_entry("annotations/train/{}.json", encode_labelme())),
        ("createml", IMAGES | build_entry("images/train/{}.json", SINGLE_CREATEML)),
    ],
)
def test_layout_is_detected_and_each_image_has_its_label(tmp_path, expected, files):
    plan = Plan(create_layout(tmp_path, files))
    assert plan.format == expected
    assert sum(bool(row["image"] and row["label"]) for row in plan.rows) == 3


def test_labelme_files_beside_yolo_labels_are_reported_with_working_advice(tmp_path):
    plan = Plan(create_layout(tmp_path, YOLO, build_entry("images/train/{}.json", encode_labelme(RECTANGLE))))
    directory = tmp_path / "images/train"
    assert plan.format == "yolo"
    assert f"pass {directory} with --format labelme --images {directory}" in plan.finding_text
    assert Plan(directory, format="labelme", images=directory).rows[0]["label"] == str(directory / "0.json")


def test_labels_without_any_image_are_refused(tmp_path):
    with pytest.raises(UsageError, match="pass --images"):
        Plan(create_layout(tmp_path / "set", build_entry("label_2/{}.txt", KITTI_ROW)))


def test_kitti_image_sets_divide_the_training_directory(tmp_path):
    lists = {"ImageSets/train.txt": "0\n1\n", "ImageSets/val.txt": "2\n", "ImageSets/test.txt": "0\n1\n2\n"}
    labels = build_entry("training/label_2/{}.txt", KITTI_ROW)
    images = build_entry("training/image_2/{}.png") | build_entry("testing/image_2/{}.png")
    assert [row["split"] for row in Plan(create_layout(tmp_path, lists, labels, images)).rows] == [
        "train",
        "train",
        "val",
    ]


@pytest.mark.parametrize("name", ["plane", "2-wheeler", "7"])
def test_roboflow_dota_takes_class_ids_from_its_yaml(tmp_path, name):
    labels = build_entry("train/labelTxt/{}.txt", DOTA_ROW.replace("plane", name))
    config = {"data.yaml": f"train: train/images\nnames: [ship, '{name}']\n"}
    plan = Plan(create_layout(tmp_path, build_entry("train/images/{}.jpg"), labels, config))
    assert (plan.format, plan.classes) == ("dota", {0: "ship", 1: name})


@pytest.mark.parametrize("row", ["0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 5e-1", "0 0 0 1 0 1 1 0 1", "0 0 0 1 0 1 1 0 0.9 1"])
def test_yolo_rotated_box_is_not_dota(row):
    assert not dota.SIGNATURE.search(row)


@pytest.mark.parametrize(
    ("template", "expected"), [("{0}/{0}.json", LabelKind.FILE), ("{}/all.json", LabelKind.RECORDS)]
)
def test_createml_files_without_verified_are_matched_only_if_named_after_images(tmp_path, template, expected):
    for split in ("train", "valid", "test"):
        label = json.dumps([{"image": f"{split}.jpg", "annotations": []}])
        create_layout(tmp_path, f"{split}/{split}.jpg", {template.format(split): label})
    plan = Plan(tmp_path)
    assert (plan.dataset.label_reader.kind, sum(bool(row["label"]) for row in plan.rows)) == (expected, 3)


@pytest.mark.parametrize(
    ("is_dog", "column", "expected"), [(False, "class_id", [0, 1]), (True, "class_ids", [[0, 1], [1]])]
)
def test_labelme_flags_are_image_classes(check, tmp_path, is_dog, column, expected):
    flags = {"a": {"cat": True, "dog": is_dog}, "b": {"__ignore__": False, "cat": False, "dog": True}}
    labels = {stem: encode_labelme(flags=value) for stem, value in flags.items()}
    result = check(write_samples(tmp_path / "set", "", "{}.json", labels))
    assert (list(result.summary["classes"].values()), result.summary["failed_gates"]) == (["cat", "dog"], [])
    assert [result.get_sample(f"{stem}.jpg")[column] for stem in flags] == expected


@pytest.mark.parametrize(("module", "row"), [(kitti, KITTI_ROW), (dota, DOTA_ROW)])
def test_columnar_rows_equal_those_parsed_one_by_one(module, row):
    texts = [f"{row}\n\n{row}", row, "", f"{row} \r\n{row[:-1]}1\r\n", f"{row} 1 1", row.replace("Car", "DontCare")]
    texts += [f"imagesource:GoogleEarth\r\ngsd:0.1\r\n{row}\r\n", row.replace("60", "nan"), f"{row} 1\n"]
    for selected in (texts, texts[:1], texts[1:2], texts[2:3], []):
        arguments = ([text.encode() for text in selected], module.add_label, shapes.ParseOptions("Line"))
        table = text_rows.parse_labels(*arguments, module.LAYOUT)
        assert repr(table.to_pylist()) == repr(shapes.parse_labels(*arguments).to_pylist())
