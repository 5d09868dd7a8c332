import shutil

import pytest

from tests.support.datasets import write_file
from tests.support.images import create_jpeg

NAMES = "names: [a, b, c]\n"


def test_splits_are_identical_only_when_all_of_training_is_evaluated(check, yolo):
    yolo.add("second.jpg")
    write_file(yolo.config, f"train: images/train\nval: images/train\n{NAMES}")
    result = check(yolo.config)
    assert "splits-identical" in result.get_dataset_rules()
    assert (result.counts["clean"], result.summary["rules"]) == (4, {})
    write_file(yolo.root / "val.txt", "./images/train/second.jpg\n")
    write_file(yolo.config, f"train: images/train\nval: val.txt\n{NAMES}")
    assert "splits-identical" not in check(yolo.config).get_dataset_rules()


def test_copied_training_directory_is_identical_split(check, yolo):
    for directory in ("images", "labels"):
        shutil.rmtree(yolo.root / directory / "val")
        shutil.copytree(yolo.root / directory / "train", yolo.root / directory / "val")
    result = check(yolo.config)
    assert "splits-identical" in result.get_dataset_rules()
    assert result.counts["quarantined"] == 0


def test_split_over_half_unlabeled_fails_run(check, yolo):
    yolo.add("first.jpg", label=None, split="val")
    assert "split-unlabelled" not in check(yolo.config).get_dataset_rules()
    yolo.add("second.jpg", label=None, split="val")
    result = check(yolo.config)
    (finding,) = [row for row in result.summary["dataset_findings"] if row["rule"] == "split-unlabelled"]
    assert finding["message"].startswith("2 of the 3 images of split val")
    assert not result.summary["passed"]


@pytest.mark.parametrize(
    ("rule", "valid_line", "invalid_line"),
    [("path-relocated", "path: .", "path: /home/elsewhere/dataset"), ("config-mismatch", "nc: 3", "test: images/gone")],
)
def test_planning_findings_are_reported_unless_ignored(check, yolo, rule, valid_line, invalid_line):
    config = yolo.config.read_text()
    assert rule not in check(write_file(yolo.config, f"{config}{valid_line}\n")).get_dataset_rules()
    assert rule in check(write_file(yolo.config, f"{config}{invalid_line}\n")).get_dataset_rules()
    assert rule not in check(yolo.config, settings={f"rules.{rule}": "ignore"}).get_dataset_rules()


def test_classes_are_one_based_only_if_zero_is_unused(check, yolo):
    yolo.add("past_the_last.jpg", label="3 0.5 0.5 0.2 0.2\n")
    assert "classes-one-based" in check(yolo.config).get_dataset_rules()
    yolo.add("first.jpg", label="0 0.5 0.5 0.2 0.2\n")
    assert "classes-one-based" not in check(yolo.config).get_dataset_rules()


def test_images_without_split_class_or_box_have_no_dataset_finding(check, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_file(tmp_path / f"set/{name}.jpg", create_jpeg(seed))
    result = check(tmp_path / "set", format="images")
    assert (result.get_dataset_rules(), result.summary["rules"]) == (set(), {"duplicate": 2})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Cat, cat, dog", "'Cat' and 'cat'."),
        ("cat, dog, 'cat '", "'cat' and 'cat '."),
        ("caf\u00e9, cafe\u0301, dog", r"'caf\xe9' and 'cafe\u0301'."),
        ("cafe, caf\u00e9, cafe", None),
    ],
)
def test_similar_class_names_are_reported(check, yolo, names, expected):
    summary = check(write_file(yolo.config, f"train: images/train\nnames: [{names}]\n")).summary
    messages = [row["message"] for row in summary["dataset_findings"] if row["rule"] == "config-mismatch"]
    assert [message.partition(": ")[2] for message in messages] == ([expected] if expected else [])
    assert len(summary["classes"]) == 3
