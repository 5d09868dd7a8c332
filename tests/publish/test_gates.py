import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sanitizer import UsageError
from sanitizer.pipeline import measurement
from tests.support.datasets import ROW, write_file
from tests.support.images import create_jpeg

LENIENT = {"gates.max_quarantined": 1}


def get_failures(result):
    """Return the message of each failed gate by gate name."""
    return {failure["gate"]: failure["message"] for failure in result.summary["failed_gates"]}


@pytest.mark.parametrize(("corrupt_count", "fails"), [(1, False), (2, True)])
def test_split_fails_when_over_half_is_quarantined(check, yolo, corrupt_count, fails):
    for index in range(corrupt_count):
        yolo.add(f"{index}.jpg", b"", split="val")
    message = "2 of the 3 samples of split val are quarantined, and at most 50% may be"
    assert get_failures(check(yolo.root, settings=LENIENT)) == ({"max_split_quarantined": message} if fails else {})


def test_empty_declared_split_fails_even_with_accept_changes(check, yolo):
    for path in yolo.root.glob("*/train/*"):
        path.unlink()
    failures = get_failures(check(yolo.root, accept_changes=True))
    assert failures == {"max_split_quarantined": "split train is declared but has no samples"}
    assert check(yolo.root, settings={"gates.max_split_quarantined": 1}).summary["passed"]


@pytest.mark.parametrize(("split", "fails"), [("train", True), ("val", False)])
def test_training_split_requires_an_annotation(check, yolo, split, fails):
    write_file(next(yolo.root.glob(f"labels/{split}/*")), "")
    expected = {"require_labels": "split train has 1 sample and no annotation"} if fails else {}
    assert get_failures(check(yolo.root)) == expected
    assert check(yolo.root, settings={"gates.require_labels": False}).summary["passed"]


def test_dataset_without_splits_requires_an_annotation_only_in_a_labeled_format(check, tmp_path):
    write_file(tmp_path / "set/images/a.jpg", create_jpeg("a"))
    write_file(tmp_path / "set/labels/a.txt", "")
    assert get_failures(check(tmp_path / "set")) == {"require_labels": "the dataset has 1 sample and no annotation"}
    assert check(tmp_path / "set", format="images").summary["passed"]


@pytest.mark.parametrize(("rule", "count"), [("box-duplicate", 2), ("path-relocated", 1)])
def test_max_findings_counts_sample_and_dataset_findings(check, yolo, rule, count):
    yolo.add("repeated.jpg", label=ROW * 3)
    write_file(yolo.config, "path: /gone\n" + yolo.config.read_text())
    gate = f"max_findings.{rule}"
    assert list(get_failures(check(yolo.root, settings={f"gates.{gate}": count - 1}))) == [gate]
    assert check(yolo.root, settings={f"gates.{gate}": count}).summary["passed"]


def test_max_findings_rejects_unknown_rule(check, yolo):
    with pytest.raises(UsageError, match="box-tiny"):
        check(yolo.root, settings={"gates.max_findings.box-tinny": 0})


def test_read_errors_fail_the_run_and_are_capped(check, yolo, monkeypatch):
    errors = [f"{index}.tar is truncated" for index in range(23)]
    finalize = measurement.finalize_dataset
    monkeypatch.setattr(
        measurement, "finalize_dataset", lambda *arguments: replace(finalize(*arguments), read_errors=errors)
    )
    failures = check(yolo.root, accept_changes=True).summary["failed_gates"]
    assert {failure["gate"] for failure in failures} == {"unreadable_input"}
    assert [failure["message"] for failure in failures] == [*errors[:20], "3 more files could not be read completely"]


def test_summary_counts_boxes_before_and_after_quarantine(check, yolo):
    yolo.add("corrupt.jpg", b"", label=ROW + "0 0.2 0.2 0.1 0.1\n")
    yolo.add("unknown.jpg", label="7 0.2 0.2 0.1 0.1\n")
    annotations = check(yolo.root).summary["annotations"]
    classes = {"0": {"discovered": 1, "clean": 0}, "1": {"discovered": 2, "clean": 1}}
    assert annotations["train"] == {"discovered": 4, "clean": 1, "classes": classes}
    assert annotations["val"]["clean"] == 1


def test_summary_counts_image_classes(check, tmp_path):
    for name, content in {"cat/a.jpg": create_jpeg("a"), "cat/b.jpg": b"", "dog/c.jpg": create_jpeg("c")}.items():
        write_file(tmp_path / "set" / name, content)
    classes = {"0": {"discovered": 2, "clean": 1}, "1": {"discovered": 1, "clean": 1}}
    assert check(tmp_path / "set").summary["annotations"] == {"": {"discovered": 3, "clean": 2, "classes": classes}}


def test_summary_counts_each_class_of_a_mask(check, tmp_path):
    write_file(tmp_path / "set/images/a.jpg", create_jpeg("a"))
    write_file(tmp_path / "set/images/b.jpg", b"")
    (tmp_path / "set/masks").mkdir()
    Image.fromarray(np.tri(240, 320, dtype=np.uint8)).save(tmp_path / "set/masks/a.png")
    shutil.copy(tmp_path / "set/masks/a.png", tmp_path / "set/masks/b.png")
    classes = check(tmp_path / "set").summary["annotations"][""]["classes"]
    assert classes == {class_id: {"discovered": 2, "clean": 1} for class_id in "01"}
