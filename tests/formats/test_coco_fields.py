"""Tests for the optional fields of COCO annotations, and for COCO datasets with several splits."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from sanitizer import UsageError
from sanitizer.formats.coco.labels import parse_labels
from sanitizer.formats.labels import FIELD_SEPARATOR
from tests.formats.test_coco import SQUARE, CocoDataset
from tests.support.images import HEIGHT, WIDTH
from tests.support.layouts import Plan


def encode_rle(pixels):
    rle = coco_masks.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def draw_rectangle(left, top, right, bottom):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[top:bottom, left:right] = 1
    return encode_rle(pixels)


def test_missing_fields_that_cocoeval_needs_are_reported(check, tmp_path):
    cases = {
        "id is 0": {"id": 0},
        "no `id`": {"id": None},
        "no `area`": {"area": None},
        "area is 0": {"area": 0},
        "no `iscrowd`": {"iscrowd": None},
        "no `num_keypoints`": {"keypoints": [130, 70, 2]},
    }
    coco = CocoDataset(tmp_path / "set").add_sample("lvis", {"neg_category_ids": [1]}, iscrowd=None)
    coco.add_sample("pose", keypoints=[130, 70, 2], num_keypoints=1)
    for index, fields in enumerate(cases.values()):
        coco.add_sample(str(index), **fields)
    result = check(coco.write_document())
    assert (result.summary["rules"], result.counts["quarantined"]) == ({"label-nonstandard": len(cases)}, 0)
    for index, message_part in enumerate(cases):
        assert message_part in result.get_message(f"{index}.jpg", "label-nonstandard")


def test_segmentation_that_disagrees_with_its_box_is_invalid(check, tmp_path):
    valid = {"polygon": [SQUARE], "loose": [[125, 70, 190, 70, 190, 170]], "rle": draw_rectangle(119, 61, 201, 180)}
    invalid = {
        "halved": [[value / 2 for value in SQUARE]],
        "speck": [[150, 100, 155, 100, 155, 105]],
        "moved": draw_rectangle(0, 0, 80, 120),
        "large": draw_rectangle(0, 0, WIDTH, HEIGHT),
        "empty": draw_rectangle(0, 0, 0, 0),
    }
    coco = CocoDataset(tmp_path / "set")
    for name, segmentation in (valid | invalid).items():
        coco.add_sample(name, segmentation=segmentation)
    result = check(coco.write_document(), settings={"task": "segment"})
    assert {row["key"]: row["rules"] for row in result.tables["quarantine"]} == {
        f"images/{name}.jpg": ["polygon-invalid"] for name in invalid
    }
    assert check(coco.write_document()).get_sample("moved.jpg")["boxes"][0]["rle"] is None


def test_rle_extent_equals_that_of_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(100):
        pixels = rng.random((5, 7)) < rng.random() ** 3
        pixels[rng.integers(5), rng.integers(7)] = True
        annotation = {"category_id": 1, "bbox": [0, 0, 7, 5], "segmentation": encode_rle(pixels)}
        record = FIELD_SEPARATOR.join(["1", "false", json.dumps(annotation)])
        ((parsed,),) = parse_labels([record.encode()], has_integer_ids=True)["annotations"].to_pylist()
        left, top, width, height = coco_masks.toBbox(annotation["segmentation"])
        assert parsed["rle_extent"] == [left, top, left + width, top + height]


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([(1, 1), (7, 1)], ["Every annotation is a crowd"]),
        ([(1, 0), (7, 1)], ["Every annotation of b is a crowd"]),
        ([(1, 0), (7, 0), (7, 1)], []),
    ],
)
def test_classes_with_only_crowds_are_unused(check, tmp_path, annotations, expected):
    coco = CocoDataset(tmp_path / "set")
    for index, (category_id, is_crowd) in enumerate(annotations):
        coco.add_sample(str(index), category_id=category_id, iscrowd=is_crowd)
    findings = check(coco.write_document()).summary["dataset_findings"]
    assert [row["message"].partition(",")[0] for row in findings if row["rule"] == "class-unused"] == expected


@pytest.mark.parametrize(("indices", "differs"), [([1, 0], True), ([1], True), ([0], False), ([0, 1], False)])
def test_different_category_order_between_splits_is_reported(tmp_path, indices, differs):
    CocoDataset(tmp_path, "train").add_sample("a").write_document("annotations/instances_train.json")
    coco = CocoDataset(tmp_path, "val").add_sample("b")
    coco.document["categories"] = [coco.document["categories"][index] for index in indices]
    coco.write_document("annotations/instances_val.json")
    assert Plan(tmp_path).finding_rules == ({"classes-differ"} if differs else set())


def write_two_splits(root):
    """Write a training and a validation split, and return the path of the validation document."""
    for split in ("train", "val"):
        CocoDataset(root, split).add_sample(f"{split}_image").write_document(f"annotations/instances_{split}.json")
    return root / "annotations/instances_val.json"


def test_validation_images_without_a_document_fail_the_run(check, tmp_path):
    document = write_two_splits(tmp_path / "set")
    assert check(tmp_path / "set").summary["passed"]
    document.unlink()
    assert [failure["gate"] for failure in check(tmp_path / "set").summary["failed_gates"]] == ["max_split_quarantined"]


def test_large_document_that_is_truncated_before_its_images_is_refused(tmp_path):
    write_two_splits(tmp_path).write_text('{"licenses": [' + '{"id": 1}, ' * 30_000 + '{"id')
    with pytest.raises(UsageError, match=r"instances_val\.json cannot be read"):
        Plan(tmp_path)


def test_validation_split_without_annotations_is_reported(check, tmp_path):
    document = write_two_splits(tmp_path / "set")

    def list_messages():
        return " ".join(row["message"] for row in check(tmp_path / "set").summary["dataset_findings"])

    assert "has no annotation" not in list_messages()
    document.write_text(json.dumps(json.loads(document.read_text()) | {"annotations": []}))
    assert "Split val has no annotation" in list_messages()
