"""Tests for detecting the format of a source, and for sources that are only part of a dataset."""

import pytest

from sanitizer import UsageError
from tests.support.datasets import write_file
from tests.support.images import create_jpeg


def test_ambiguous_format_error_names_both_formats(check, yolo):
    write_file(yolo.root / "annotations/instances.json", '{"images": [{"id": 1, "file_name": "train/healthy.jpg"}]}')
    with pytest.raises(UsageError, match=r"fits yolo \(data.yaml\) and coco \(instances.json\); pass --format"):
        check(yolo.root)
    assert check(yolo.root, format="coco").counts["discovered"] == 1


def test_unknown_file_type_error_lists_the_formats(check, tmp_path):
    with pytest.raises(UsageError, match=r"--format with one of yolo, .*coco"):
        check(write_file(tmp_path / "set/notes.docx", "x"))


@pytest.mark.parametrize("names", [("cat/a.jpg", "dog/b.jpg", "backup.tar"), ("high/a.jpg", "low/b.jpg")])
def test_class_directories_are_not_detected_as_shards_or_pairs(check, tmp_path, names):
    for name in names:
        write_file(tmp_path / "set" / name, b"")
    result = check(tmp_path / "set")
    assert (result.summary["format"], result.counts["discovered"]) == ("images", 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.json",
            '{"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": {}}',
            "`annotations` .* is not a list",
        ),
        ("a.json", "// exported\n{}", "line 1, column 1"),
        ("a.jsonl", '{"file_name": "a.jpg", "regions": {"bbox": []}}', "box columns"),
    ],
)
def test_unreadable_label_document_is_refused(check, tmp_path, name, content, cause):
    with pytest.raises(UsageError, match=cause):
        check(write_file(tmp_path / "set" / name, content))


def test_output_directory_that_holds_samples_is_refused(check, tmp_path):
    for name in ("train/a.jpg", "val/b.jpg"):
        write_file(tmp_path / "set" / name, b"")
    with pytest.raises(UsageError, match="would go unchecked"):
        check(tmp_path / "set", tmp_path / "set/val")
    assert check(tmp_path / "set", tmp_path / "set/checked").counts["discovered"] == 2


@pytest.mark.parametrize("subdirectory", ["images", "images/train"])
def test_yolo_labels_outside_source_are_reported_as_unchecked(check, yolo, subdirectory):
    (finding,) = check(yolo.root / subdirectory).summary["dataset_findings"]
    assert finding["rule"] == "config-mismatch"
    assert f"Only images were checked, and not labels such as {yolo.root}/labels/train/" in finding["message"]
    assert not check(yolo.root / subdirectory, format="images").summary["dataset_findings"]


@pytest.mark.parametrize(
    ("subdirectory", "document", "text"),
    [
        ("train2017", "annotations/train.json", '{"images": [{"id": 1, "file_name": "a.jpg"}]}'),
        ("images/train", "annotations/train.json", '{"images": [{"id": 1, "file_name": "a.jpg"}]}'),
        ("JPEGImages", "Annotations/a.xml", "<annotation><filename>a.jpg</filename><object><bndbox>"),
    ],
)
def test_annotations_outside_source_are_reported_as_unchecked(check, tmp_path, subdirectory, document, text):
    source = write_file(tmp_path / "set" / subdirectory / "a.jpg", create_jpeg("a")).parent
    write_file(tmp_path / "set/annotations/notes.json", '{"author": "unknown"}')
    write_file(tmp_path / "set/annotations/others.json", '{"images": [{"id": 1, "file_name": "b.jpg"}]}')
    assert not check(source).summary["dataset_findings"]
    labels = write_file(tmp_path / "set" / document, text)
    (finding,) = check(source).summary["dataset_findings"]
    assert f"Only images were checked, and not labels such as {labels}." in finding["message"]


def test_source_without_samples_is_refused_with_advice(check, yolo):
    with pytest.raises(
        UsageError, match=r"has no samples .*pass the dataset's own directory, which holds the images too"
    ):
        check(yolo.root / "labels")
