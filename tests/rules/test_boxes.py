import random

import pytest

from tests.support.datasets import BOX, ROW, YoloDataset
from tests.support.images import HEIGHT, WIDTH, create_jpeg
from tests.support.shared_run import run_inline


def format_row(left, top, right, bottom, class_id=0, size=(WIDTH, HEIGHT)):
    width, height = size
    fractions = (left + right) / 2 / width, (top + bottom) / 2 / height, (right - left) / width, (bottom - top) / height
    return " ".join(map(str, (class_id, *fractions)))


# name: the second line of the label, the rule, a part of its message, and the box that is kept (False: quarantined)
DEFECT_CASES = {
    "flat": ("0 0.5 0.5 0.2 0", "box-empty", "`0 0.5 0.5 0.2 0` has no area", False),
    "swapped": ("0 0.5 0.5 -0.2 0.2", "box-empty", "probably swapped", False),
    "both_swapped": ("0 0.5 0.5 -0.2 -0.2", "box-empty", "probably swapped", False),
    "left": (format_row(-2, 0, 50, 50), "box-clipped", "2 px outside", (0, 0, 0, 50, 50)),
    "one_percent": (format_row(10, 10, 323.2, 242.4), "box-clipped", "3.2 px outside", (0, 10, 10, 320, 240)),
    "further": (format_row(10, 10, 50, 243), "box-out-of-bounds", "by 1.2% of its side", False),
    "beside": (format_row(320, 10, 322, 50), "box-out-of-bounds", "outside the image", False),
    "pixels": ("0 64 48 20 20", "box-out-of-bounds", "`0 64 48 20 20` is far outside the image; the values", False),
    "twice": ("1 .5 .50 2.5e-1 .5", "box-duplicate", "repeats line 1", None),
    "sliver": (format_row(10, 10, 10.5, 50), "box-tiny", "only 0.5 by 40 px", (0, 10, 10, 10.5, 50)),
    "nudged": (format_row(121, 60, 201, 180, 1), "box-overlap", "same area as line 1.", (1, 121, 60, 201, 180)),
    "renamed": (format_row(*BOX[1:], 2), "box-overlap", "another class", (2, *BOX[1:])),
}
VALID_CASES = {
    "whole": ("0 0.5 0.5 1 1", (0, 0, 0, 320, 240)),
    "rounded": ("0 0.100000 0.5 0.200001 0.5", (0, 0, 60, 64, 180)),
    "one_pixel": (format_row(10, 10, 11, 11), (0, 10, 10, 11, 11)),
    "shifted": (format_row(123, 60, 203, 180, 1), (1, 123, 60, 203, 180)),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = YoloDataset(tmp_path_factory.mktemp("boxes") / "dataset")
    for name, (line, *_) in (DEFECT_CASES | VALID_CASES).items():
        dataset.add(f"{name}.jpg", label=f"{ROW}{line}\n")
    for name, left in {"small_by_one": -1, "small_by_more": -1.1}.items():
        dataset.add(f"{name}.jpg", create_jpeg(name, (40, 40)), format_row(left, 5, 20, 20, size=(40, 40)))
    dataset.add("three.jpg", label="\n".join(format_row(left, 5, left + 9, 20) for left in (0, 20, 40)))
    return dataset


@pytest.fixture(scope="module")
def result(dataset):
    return run_inline(dataset.root)


@pytest.mark.parametrize("name", DEFECT_CASES)
def test_defective_box_gives_one_finding_with_line_value_and_cause(result, name):
    _, rule, expected_text, kept_box = DEFECT_CASES[name]
    image = f"{name}.jpg"
    (finding,) = result.get_rows("findings", image)
    assert (finding["rule"], finding["line"]) == (rule, 2)
    assert finding["message"].startswith("Line 2: `")
    assert expected_text in finding["message"]
    if kept_box is False:
        assert result.get_status(image) == "quarantined"
    else:
        assert result.get_boxes(image) == [BOX, *filter(None, [kept_box])]
        assert result.get_sample(image)["label_fixed"] == (finding["action"] == "fix")


@pytest.mark.parametrize("name", VALID_CASES)
def test_borderline_valid_box_has_no_finding(result, name):
    image = f"{name}.jpg"
    assert (result.get_rules(image), result.get_boxes(image)) == (set(), [BOX, VALID_CASES[name][1]])


def test_manifest_boxes_are_exactly_inside_image(result):
    for sample in result.tables["manifest"]:
        for box in sample["boxes"]:
            assert 0 <= box["x_min"] < box["x_max"] <= sample["width"]
            assert 0 <= box["y_min"] < box["y_max"] <= sample["height"]


def test_clip_tolerance_of_small_image_is_one_pixel(result):
    assert (result.get_rules("small_by_one.jpg"), result.get_boxes("small_by_one.jpg")) == (
        {"box-clipped"},
        [(0, 0, 5, 20, 20)],
    )
    assert result.get_rules("small_by_more.jpg") == {"box-out-of-bounds"}


def test_fix_drops_only_invalid_box(dataset):
    fix_actions = dict.fromkeys(["box-empty", "box-out-of-bounds", "box-tiny", "box-overlap"], "fix")
    result = run_inline(dataset.root, settings={"rules": fix_actions})
    for name in [name for name, case in DEFECT_CASES.items() if case[1] in fix_actions]:
        assert (result.get_boxes(f"{name}.jpg"), result.get_sample(f"{name}.jpg")["label_fixed"]) == ([BOX], True), name


@pytest.mark.parametrize("action", ["warn", "ignore"])
def test_warn_and_ignore_leave_boxes_unchanged(dataset, action):
    result = run_inline(dataset.root, settings={"rules": dict.fromkeys(["box-clipped", "box-duplicate"], action)})
    assert (result.get_boxes("left.jpg")[1], result.get_boxes("twice.jpg")) == ((0, -2, 0, 50, 50), [BOX, BOX])
    assert result.get_sample("left.jpg")["warnings"] == ["box-clipped"] * (action == "warn")
    assert not result.get_sample("twice.jpg")["label_fixed"]


def test_custom_thresholds_change_box_findings(dataset):
    thresholds = {"clip_share": 0.02, "min_box_side": 2, "max_iou": 0.9, "max_boxes": 2}
    result = run_inline(dataset.root, settings={"thresholds": thresholds, "rules.box-duplicate": "quarantine"})
    expected = {"further": "box-clipped", "one_pixel": "box-tiny", "shifted": "box-overlap", "three": "too-many-boxes"}
    assert {name: result.get_rules(f"{name}.jpg") for name in expected} == {
        name: {rule} for name, rule in expected.items()
    }
    assert "3 boxes, over the limit of 2" in result.get_message("three.jpg", "too-many-boxes")
    assert (result.get_rules("whole.jpg"), result.get_status("twice.jpg")) == (set(), "quarantined")


@pytest.mark.parametrize(("format_name", "warning_count"), [("darknet", 1), ("yolo", 0)])
def test_default_limit_of_200_boxes_applies_only_to_darknet(yolo, check, format_name, warning_count):
    for count in (200, 201):
        yolo.add(f"{count}.jpg", label="\n".join(format_row(left, 0, left + 2, 9) for left in range(count)))
    assert check(yolo.root, format=format_name).summary["rules"].get("too-many-boxes", 0) == warning_count


def compute_iou(first, second):
    overlap_width, overlap_height = (
        min(first[axis + 2], second[axis + 2]) - max(first[axis], second[axis]) for axis in (1, 2)
    )
    intersection = max(overlap_width, 0) * max(overlap_height, 0)
    return intersection / (sum((box[3] - box[1]) * (box[4] - box[2]) for box in (first, second)) - intersection)


def create_random_boxes(rng):
    """Return random boxes, many of which are exact or near duplicates of others."""
    boxes = []
    for _ in range(rng.randrange(2, 40)):
        left = rng.uniform(30, 150)
        top = rng.uniform(30, 100)
        box = (rng.randrange(3), left, top, left + rng.uniform(20, 140), top + rng.uniform(20, 110))
        if boxes and rng.random() < 0.6:
            class_id, *corners = rng.choice(boxes)
            jitter = rng.choice([0, 0.5, 1, 2])
            box = (class_id, *(corner + rng.uniform(-jitter, jitter) for corner in corners))
        boxes.append(box)
    rng.shuffle(boxes)
    return boxes


@pytest.mark.parametrize("threshold", [0.95, 0.6])
def test_duplicates_and_overlaps_match_brute_force(yolo, check, threshold):
    rng = random.Random(threshold)
    image = create_jpeg("crowd")
    boxes_by_name = {f"{index}.jpg": create_random_boxes(rng) for index in range(60)}
    for name, boxes in boxes_by_name.items():
        yolo.add(name, image, "\n".join(format_row(*box[1:], box[0]) for box in boxes))
    result = check(yolo.root, settings={"thresholds.max_iou": threshold})
    for name, boxes in boxes_by_name.items():
        repeats = {index + 1 for index, box in enumerate(boxes) if box in boxes[:index]}
        overlaps = {
            index + 1
            for index, box in enumerate(boxes)
            if any(compute_iou(box, other) > threshold for other in boxes[:index])
        }
        actual = {
            rule: {finding["line"] for finding in result.get_rows("findings", name) if finding["rule"] == rule}
            for rule in ("box-duplicate", "box-overlap")
        }
        assert actual == {"box-duplicate": repeats, "box-overlap": overlaps - repeats}, name
    assert min(result.summary["rules"][rule] for rule in ("box-duplicate", "box-overlap")) > 30
