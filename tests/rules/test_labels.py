import pytest

from tests.support.datasets import BOX, ROW, YoloDataset, write_file
from tests.support.images import create_png
from tests.support.shared_run import run_inline

# name: the second line of the label, the rule, and a part of its message after "Line 2: "
INVALID_LINES = {
    "short": ("0 0.5 0.5 0.2", "label-malformed", "`0 0.5 0.5 0.2` has 4 columns"),
    "lone": ("2", "label-malformed", "`2` has 1 column"),
    "scored": ("0 0.5 0.5 0.2 0.2 0.97", "label-malformed", "probably a confidence"),
    "nan": ("0 nan 0.5 0.2 0.2", "label-malformed", "column 2 is nan"),
    "overflow": ("0 1e999 0.5 0.2 0.2", "label-malformed", "too large"),
    "class_overflow": ("1e999 0.5 0.5 0.2 0.2", "label-malformed", "too large"),
    "named": ("cat 0.5 0.5 0.2 0.2", "label-malformed", "the class is 'cat'"),
    "one_past": ("3 0.5 0.5 0.2 0.2", "class-unknown", "class 3 is not in the list of 3 (0 to 2); the labels may"),
    "far": ("80 0.5 0.5 0.2 0.2", "class-unknown", "class 80 is not in the list of 3 (0 to 2)."),
    "negative": ("-1 0.5 0.5 0.2 0.2", "class-unknown", "class -1"),
    "fraction": ("1.5 0.5 0.5 0.2 0.2", "class-unknown", "the class is 1.5"),
    "vast": ("1" + "0" * 30 + " 0.5 0.5 0.2 0.2", "class-unknown", "the class is 1e+30"),
}
NONSTANDARD = {"bom": "\ufeff" + ROW, "excel": "1;0,5;0,5;0,25;0,5", "float": "1.0" + ROW[1:]}
VALID_CASES = {"windows": "\r\n" + ROW.replace("\n", " \r\n"), "last_class": "2" + ROW[1:], "background": " \n"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = YoloDataset(tmp_path_factory.mktemp("labels") / "dataset")
    invalid_labels = {name: f"{ROW}{line}\n" for name, (line, _, _) in INVALID_LINES.items()}
    for name, label in (invalid_labels | NONSTANDARD | VALID_CASES | {"unlabeled": None}).items():
        dataset.add(f"{name}.jpg", label=label)
    dataset.add("same_stem.jpg")
    dataset.add("same_stem.png", create_png("same_stem too"))
    dataset.add("healthy.png", create_png("another split"), split="val")
    dataset.add("everything.jpg", b"", "\ufeff9 0.5 0.5 0 0.2\nwords\n")
    write_file(dataset.root / "labels/train/orphan.txt", ROW)
    return dataset


@pytest.fixture(scope="module")
def result(dataset):
    return run_inline(dataset.root)


@pytest.fixture(scope="module")
def custom_result(dataset):
    actions = {"label-malformed": "fix", "class-unknown": "fix", "label-missing": "quarantine", "label-empty": "warn"}
    actions |= {"label-orphan": "ignore", "label-ambiguous": "warn", "label-nonstandard": "quarantine"}
    return run_inline(dataset.root, settings={"rules": actions})


@pytest.mark.parametrize("name", INVALID_LINES)
def test_invalid_line_quarantines_with_line_value_and_cause(result, name):
    _, rule, expected_text = INVALID_LINES[name]
    (finding,) = result.get_rows("findings", f"{name}.jpg")
    (row,) = result.get_rows("quarantine", f"{name}.jpg")
    assert (finding["rule"], finding["action"], finding["line"], row["rules"]) == (rule, "quarantine", 2, [rule])
    assert finding["message"].startswith("Line 2: ")
    assert expected_text in finding["message"]
    assert expected_text in row["reason"]


@pytest.mark.parametrize("name", INVALID_LINES)
def test_fix_keeps_the_other_lines(custom_result, name):
    assert (custom_result.get_boxes(f"{name}.jpg"), custom_result.get_sample(f"{name}.jpg")["label_fixed"]) == (
        [BOX],
        True,
    )


@pytest.mark.parametrize("name", NONSTANDARD)
def test_nonstandard_label_is_fixed(result, custom_result, name):
    image = f"{name}.jpg"
    assert (result.get_rules(image), result.get_boxes(image)) == ({"label-nonstandard"}, [BOX])
    assert result.get_sample(image)["label_fixed"]
    assert custom_result.get_status(image) == "quarantined"


@pytest.mark.parametrize("image", [*(f"{name}.jpg" for name in VALID_CASES), "healthy.jpg", "healthy.png"])
def test_borderline_valid_label_has_no_finding(result, image):
    assert (result.get_rules(image), result.get_sample(image)["label_fixed"]) == (set(), False)


def test_missing_label_is_background_with_warning(result, custom_result):
    sample = result.get_sample("unlabeled.jpg")
    assert (sample["label"], sample["boxes"], sample["warnings"]) == (None, [], ["label-missing"])
    assert "labels/train/unlabeled.txt is absent" in result.get_message("unlabeled.jpg", "label-missing")
    assert custom_result.get_status("unlabeled.jpg") == "quarantined"


def test_empty_label_warns_only_if_configured(result, custom_result):
    assert result.get_boxes("background.jpg") == []
    assert custom_result.summary["rules"]["label-empty"] == 1
    assert custom_result.get_rules("background.jpg") == {"label-empty"}


def test_orphan_label_has_no_image_and_is_never_in_manifest(result, custom_result):
    (row,) = result.get_rows("quarantine", "orphan.txt")
    assert (row["image"], row["split"], row["rules"]) == (None, "train", ["label-orphan"])
    assert custom_result.get_status("orphan.txt") == "absent"


@pytest.mark.parametrize(("name", "has_hint"), [("a.JPG.txt", True), ("a.txt.txt", True), ("a.rf.1f.txt", False)])
def test_orphan_message_mentions_double_extension(check, yolo, name, has_hint):
    write_file(yolo.root / "labels/train" / name, ROW)
    assert ("two extensions" in check(yolo.root).get_message(name, "label-orphan")) == has_hint


def test_images_with_one_label_are_related_to_each_other(result, custom_result):
    actual = {(row["key"], row["rule"], row["related"]) for row in result.get_rows("findings", "same_stem.txt")}
    first = "images/train/same_stem.jpg"
    second = "images/train/same_stem.png"
    assert actual == {(first, "label-ambiguous", second), (second, "label-ambiguous", first)}
    assert (result.get_status("same_stem.txt"), custom_result.get_status("same_stem.txt")) == ("quarantined", "clean")


def test_sample_gets_findings_of_every_rule(result):
    expected = {"image-empty", "label-nonstandard", "label-malformed", "class-unknown", "box-empty"}
    assert result.get_rules("everything.jpg") == expected


def test_nonnegative_integer_class_is_valid_without_class_list(yolo, check):
    yolo.config.unlink()
    yolo.add("far.jpg", label="80" + ROW[1:])
    yolo.add("negative.jpg", label="-1" + ROW[1:])
    result = check(yolo.root)
    assert result.get_boxes("far.jpg") == [(80, *BOX[1:])]
    assert "negative" in result.get_message("negative.jpg", "class-unknown")


@pytest.mark.parametrize(("label_prefix", "has_finding"), [("3", True), ("2", False), ("3 0.2 0.2 0.1 0.1\n0", False)])
def test_one_based_classes_are_reported(yolo, check, label_prefix, has_finding):
    yolo.add("other.jpg", label=label_prefix + ROW[1:])
    assert ("classes-one-based" in check(yolo.root).get_dataset_rules()) == has_finding
