import json

import pytest

from tests.support.datasets import write_file
from tests.support.images import create_jpeg


def format_rows(class_id, count, side=0.1):
    """Return a YOLO label with `count` boxes of one size, at distinct positions."""
    return "".join(
        f"{class_id} {0.1 + index % 20 * 0.04} {0.1 + index // 20 * 0.04} {side} {side}\n" for index in range(count)
    )


def get_dataset_findings(result, rule):
    return [(row["split"], row["message"]) for row in result.summary["dataset_findings"] if row["rule"] == rule]


def test_class_only_in_evaluation_split_is_reported(check, yolo):
    assert not get_dataset_findings(check(yolo.config), "classes-differ")
    yolo.add("new.jpg", label=format_rows(2, 1), split="val")
    assert get_dataset_findings(check(yolo.config), "classes-differ") == [
        ("val", "Split val has classes that training lacks: c.")
    ]


def test_class_missing_from_evaluation_is_reported_only_if_common(check, yolo):
    yolo.add("many.jpg", label=format_rows(0, 40) + format_rows(1, 40) + format_rows(2, 2))
    yolo.add("many_val.jpg", label=format_rows(1, 40), split="val")
    assert get_dataset_findings(check(yolo.config), "classes-differ") == [
        ("val", "Split val lacks classes that are common in training: a.")
    ]


def test_split_without_labels_has_no_class_difference(check, yolo):
    yolo.add("many.jpg", label=format_rows(0, 40))
    yolo.add("healthy_val.jpg", label="", split="val")
    assert not get_dataset_findings(check(yolo.config), "classes-differ")


def test_unused_classes_are_listed_in_one_finding(check, yolo):
    assert get_dataset_findings(check(yolo.config), "class-unused") == [
        (None, "No label uses 2 of the 3 classes: a, c.")
    ]
    result = check(yolo.config, settings={"classes": [f"n{index}" for index in range(12)]})
    assert get_dataset_findings(result, "class-unused")[0][1].endswith("n7, n8 and 3 more.")
    yolo.add("rest.jpg", label=format_rows(0, 1) + format_rows(2, 1))
    assert not check(yolo.config).get_dataset_rules()


@pytest.mark.parametrize(("count", "has_finding"), [(200, False), (201, True)])
def test_class_imbalance_is_reported_over_threshold(check, yolo, count, has_finding):
    yolo.add("crowd.jpg", label=format_rows(0, count))
    message = "The most common class, a, has 201 examples: over 100 times as many as b."
    assert get_dataset_findings(check(yolo.config), "class-imbalance") == [(None, message)] * has_finding


def test_class_directories_count_images_as_examples(check, tmp_path):
    for name in ("train/cat/1", "train/cat/2", "train/cat/3", "val/cat/4", "val/dog/5"):
        write_file(tmp_path / f"set/{name}.jpg", create_jpeg(name))
    result = check(tmp_path / "set", format="images", settings={"thresholds.max_imbalance": 3})
    assert result.get_dataset_rules() == {"classes-differ", "class-imbalance"}


def test_invalid_class_ids_do_not_break_class_rules(check, yolo):
    yolo.add("odd.jpg", label="".join(format_rows(class_id, 60) for class_id in ("1e300", "-1", "0.5")))
    assert check(yolo.config).get_dataset_rules() == {"class-unused"}


def test_size_and_aspect_ratio_outliers_are_reported(check, yolo):
    yolo.add("usual.jpg", label=format_rows(0, 200))
    cases = {
        "speck": ("0 0.5 0.5 0.015 0.015", "far smaller than is usual for a"),
        "whole": ("0 0.5 0.5 1 1", "far larger"),
        "strip": ("0 0.5 0.5 0.4 0.04", "far wider"),
        "pole": ("0 0.5 0.5 0.03 0.4", "far taller"),
        "smallish": ("0 0.5 0.5 0.03 0.03", ""),
        "cut_by_the_edge": ("0 0.005 0.5 0.01 0.1", ""),
        "rare_class": ("1 0.5 0.5 0.005 0.005", ""),
    }
    for name, (label, _) in cases.items():
        yolo.add(f"{name}.jpg", label=label)
    result = check(yolo.config)
    assert result.summary["rules"] == {"box-outlier": 4}
    for name, (_, expected_text) in cases.items():
        assert expected_text in result.get_message(f"{name}.jpg", "box-outlier")
    (finding,) = result.get_rows("findings", "whole.jpg")
    assert finding["box"] == {"x_min": 0, "y_min": 0, "x_max": 320, "y_max": 240}


def test_subpixel_outlier_message_has_fractional_size(check, yolo):
    yolo.add("usual.jpg", label=format_rows(0, 200))
    yolo.add("click.jpg", label="0 0.5 0.5 0.001 0.01")
    assert "A box of 0.32 by 2 px" in check(yolo.config).get_message("click.jpg", "box-outlier")


def test_quarantined_outlier_is_not_a_representative(check, yolo):
    yolo.add("usual.jpg", label=format_rows(0, 200))
    yolo.add("a.jpg", create_jpeg("copy"), "0 0.5 0.5 1 1")
    yolo.add("b.jpg", create_jpeg("copy"), format_rows(0, 1))
    result = check(yolo.config, settings={"rules.box-outlier": "quarantine", "rules.duplicate": "quarantine"})
    assert (result.get_status("a.jpg"), result.get_status("b.jpg")) == ("quarantined", "clean")


def test_split_identical_to_training_is_counted_once(check, yolo):
    yolo.add("crowd.jpg", label=format_rows(0, 101))
    write_file(yolo.config, "train: images/train\nval: images/train\nnames: [a, b]\n")
    assert "has 101 examples" in get_dataset_findings(check(yolo.config), "class-imbalance")[0][1]


def test_coco_files_with_different_names_for_one_id_are_reported(check, tmp_path):
    for split, name in (("train", "cat"), ("val", "dog")):
        write_file(tmp_path / f"set/{split}/1.jpg", create_jpeg(split))
        document = {
            "images": [{"id": 1, "file_name": "1.jpg", "width": 320, "height": 240}],
            "annotations": [
                {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 50, 50], "area": 2500, "iscrowd": 0}
            ],
            "categories": [{"id": 1, "name": name}],
        }
        write_file(tmp_path / f"set/annotations/instances_{split}.json", json.dumps(document))
    result = check(tmp_path / "set")
    assert (result.get_dataset_rules(), result.summary["rules"]) == ({"classes-differ"}, {})
