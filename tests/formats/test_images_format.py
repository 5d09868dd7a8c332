"""Tests for the `images` format, which takes splits and classes from directory names."""

import pytest

from sanitizer import UsageError
from tests.support.images import create_jpeg
from tests.support.layouts import Plan, add_label_paths, create_layout


@pytest.mark.parametrize(
    "expected",
    [
        {"a.jpg": (None, None), "b.PNG": (None, None)},
        {"images/a.jpg": (None, None)},
        {"cat/a.jpg": (None, "cat"), "dog/day/b.jpg": (None, "dog")},
        {"train/a.jpg": ("train", None), "unlabeled/b.jpg": (None, "unlabeled")},
        {"train/cat/a.jpg": ("train", "cat"), "Val/cat/b.jpg": ("Val", "cat"), "test/c.jpg": ("test", None)},
        {"pets/train/cat/images/a.jpg": ("train", "cat")},
        {"val/train/a.jpg": ("val", "train"), "train/train/b.jpg": ("train", "train")},
        {"bus/a.jpg": (None, "bus"), "car/b.jpg": (None, "car"), "train/c.jpg": (None, "train")},
    ],
)
def test_directory_names_give_splits_and_classes(tmp_path, expected):
    plan = Plan(create_layout(tmp_path, *expected))
    assert plan.format == "images"
    assert {row["key"]: (row["split"], row["class_name"]) for row in plan.rows} == expected
    assert list((plan.classes or {}).values()) == sorted({name for _, name in expected.values() if name})


def test_hidden_and_non_image_files_are_not_samples(tmp_path):
    others = ["._a.jpg", ".cache/b.jpg", "__MACOSX/c.jpg", "Thumbs.db", "notes.pdf", "jpg", "iris.data", "d.jpg/"]
    assert Plan(create_layout(tmp_path, "a.jpg", *others)).samples == ["None a.jpg"]


@pytest.mark.parametrize(
    ("files", "images", "labels"),
    [
        (add_label_paths("unzipped/pets/images/a.jpg"), "unzipped/pets/images", "unzipped/pets/labels"),
        (dict.fromkeys(["Photos/a.jpg", "Boxes/a.txt"]), "Photos", "Boxes"),
    ],
)
def test_labels_in_unknown_layout_are_refused_with_working_advice(tmp_path, files, images, labels):
    with pytest.raises(UsageError) as error:
        Plan(create_layout(tmp_path, files))
    assert f"{tmp_path / labels} with --format yolo --images {tmp_path / images};" in str(error.value)
    (row,) = Plan(tmp_path / labels, format="yolo", images=tmp_path / images).rows
    assert row["label"] == str(tmp_path / labels / "a.txt")
    assert Plan(tmp_path, format="images").samples == [f"None {images}/a.jpg"]


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("train.json", '{"info": {}, "images": [{"id": 1, "file_name": "a.jpg"}]}', "coco"),
        ("output.manifest", '{"source-ref": "a.jpg"}', "sagemaker"),
        ("boxes.csv", "filename,xmin,ymin,xmax,ymax\na.jpg,1,1,5,5\n", "table"),
    ],
)
def test_documents_too_deep_for_detection_are_refused(tmp_path, name, content, format_name):
    with pytest.raises(UsageError, match=f"{format_name} labels such as .*/job/1/{name}"):
        Plan(create_layout(tmp_path, "a.jpg", {f"job/1/{name}": content}))


def test_file_source_is_refused(tmp_path):
    with pytest.raises(UsageError, match="takes a directory"):
        Plan(create_layout(tmp_path, "a.jpg") / "a.jpg", format="images")


def test_manifest_numbers_classes_alphabetically_and_has_no_boxes(tmp_path, check):
    names = ["train/dog/a.jpg", "train/cat/b.jpg", "train/caf\udce9/c.jpg"]
    result = check(create_layout(tmp_path / "set", {name: create_jpeg(name) for name in names}))
    rows = [
        (row["class_id"], row["class_name"], row["boxes"])
        for row in map(result.get_sample, ["c.jpg", "b.jpg", "a.jpg"])
    ]
    assert rows == [(0, "caf%E9", None), (1, "cat", None), (2, "dog", None)]


@pytest.mark.parametrize(
    ("files", "rule", "message_part"),
    [
        (["val/b/1.jpg"], "classes-differ", "Split val has no images of a."),
        (["val/1.jpg"], "config-mismatch", "Split val has images outside"),
        (["train/1.jpg"], "config-mismatch", "Split train has images outside"),
        (["train/c/"], "config-mismatch", "without images: c."),
        (["train/.ipynb_checkpoints/"], "config-mismatch", "hidden: .ipynb_checkpoints."),
        (["val/a/1.jpg", "val/b/1.jpg", "test/1.jpg", ".git/config", "docs/a.md"], None, ""),
    ],
)
def test_class_directories_that_mislead_loaders_are_reported(tmp_path, files, rule, message_part):
    plan = Plan(create_layout(tmp_path, "train/a/1.jpg", "train/b/1.jpg", *files))
    assert (plan.finding_rules, message_part in plan.finding_text) == ({rule} - {None}, True)


@pytest.mark.parametrize(
    ("name", "is_reported"), [("c/", True), (".trash/1.jpg", True), (".git/config", False), ("docs/a.md", False)]
)
def test_unsplit_class_directories_may_have_project_directories_beside_them(tmp_path, name, is_reported):
    assert bool(Plan(create_layout(tmp_path, "a/1.jpg", "b/1.jpg", name)).finding_rules) == is_reported
