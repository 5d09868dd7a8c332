"""Parsing the `objects` value of Hugging Face datasets."""

import pytest

from sanitizer.formats.labels import LabelTableBuilder
from sanitizer.formats.objects import add_objects

BOX = [1, 2, 3, 4]


def parse_objects(objects):
    builder = LabelTableBuilder("Line", numbers_are_text=True)
    builder.begin_label()
    add_objects(builder, 7, objects)
    (row,) = builder.build_table().to_pylist()
    annotations = [
        (item["class_name"] or item["class_id"], item["values"], item["crowd"]) for item in row["annotations"]
    ]
    return annotations, [problem["message"] for problem in row["label_problems"]]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ({"id": [5, 6], "bbox": [BOX, BOX], "category": [1, 0], "iscrowd": [0, 1]}, [(1, BOX, None), (0, BOX, True)]),
        ({"bboxes": [BOX], "categories": ["cat"], "segmentation": None}, [("cat", BOX, None)]),
        ([{"bbox": BOX, "label": 2}], [(2, BOX, None)]),
        ({"bbox": [BOX], "class_name": ["cat"]}, [("cat", BOX, None)]),
        ([{"bbox": BOX, "name": "cat"}, {"bbox": BOX, "name": "a", "label": 2}], [("cat", BOX, None), (2, BOX, None)]),
        ({"bbox": [BOX]}, [(0, BOX, None)]),
        ({"bbox": [], "category": []}, []),
        ([], []),
    ],
)
def test_lists_and_records_give_annotations(objects, expected):
    assert parse_objects(objects) == (expected, [])


@pytest.mark.parametrize(
    "objects",
    [
        None,
        "text",
        [1],
        {"bbox": [BOX], "category": []},
        {"bbox": BOX},
        {"rects": [BOX]},
        [{"bbox": BOX, "label": None}],
    ],
)
def test_malformed_objects_are_problems(objects):
    annotations, messages = parse_objects(objects)
    assert not annotations
    assert messages[0].startswith("Line 7: ")


@pytest.mark.parametrize("class_id", [3, True, 1.5, None, "3", 2**53, pytest.param(10**400, id="huge")])
@pytest.mark.parametrize("value", [4, 4.5, "4", False, None, float("nan"), pytest.param(10**400, id="huge")])
def test_lists_and_records_give_equal_results(class_id, value):
    boxes = [BOX, [1, 2, 3, value]]
    records = [{"bbox": box, "category": class_id, "iscrowd": False} for box in boxes]
    assert parse_objects({"bbox": boxes, "category": [class_id] * 2, "iscrowd": [False] * 2}) == parse_objects(records)
