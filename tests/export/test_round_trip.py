"""Validating an export finds the same samples and boxes as the source, with nothing to quarantine or fix."""

import json

import pytest
import yaml

from tests.support.datasets import write_file
from tests.support.images import create_jpeg

BOX_FORMATS = ["yolo", "darknet", "coco", "voc", "sagemaker"]
CORNERS = ("x_min", "y_min", "x_max", "y_max")
SQUARE = [10, 10, 50, 10, 50, 50, 10, 50]
TRIANGLE = [100, 100, 160, 100, 100, 180]


def summarize_manifest(result, *extra_fields):
    """Return the samples with their class names, and a flat list of their boxes' corners and `extra_fields`."""
    rows = sorted(result.tables["manifest"], key=lambda row: row["digest"])
    names = result.summary["classes"]
    samples = [(row["digest"], row["split"][:3], [names[str(box["class_id"])] for box in row["boxes"]]) for row in rows]
    return samples, flatten_lists(
        [[[box[name] for name in (*CORNERS, *extra_fields)] for box in row["boxes"]] for row in rows]
    )


def flatten_lists(value):
    return [leaf for item in value for leaf in flatten_lists(item)] if isinstance(value, list) else [value]


def assert_same_samples(original, round_trip, *extra_fields):
    samples, box_values = summarize_manifest(original, *extra_fields)
    assert summarize_manifest(round_trip, *extra_fields) == (samples, pytest.approx(box_values, abs=1e-3))
    assert (round_trip.counts["discovered"], round_trip.counts["fixed"]) == (original.counts["clean"], 0)
    assert {finding["action"] for finding in round_trip.tables["findings"]} <= {"warn"}
    assert not round_trip.get_dataset_rules() & {"path-relocated", "config-mismatch"}


def write_coco(directory, annotations, categories=({"id": 3, "name": "cat"}, {"id": 90, "name": 'dog & "wolf" <é>'})):
    images = [{"id": image_id, "file_name": f"{image_id}.jpg", "width": 320, "height": 240} for image_id in (1, 2)]
    for image in images:
        write_file(directory / "train" / image["file_name"], create_jpeg(image["id"]))
    rows = [{"id": index + 1, "image_id": 1, "category_id": 90} | row for index, row in enumerate(annotations)]
    document = {"images": images, "annotations": rows, "categories": categories}
    write_file(directory / "annotations/instances_train.json", json.dumps(document))
    return directory


@pytest.mark.parametrize("to", BOX_FORMATS)
def test_dirty_dataset_round_trips(dirty, run_export, check, to):
    original, dest, report = run_export(dirty.root, to)
    assert (original.counts["quarantined"], original.counts["fixed"], report["samples"], report["boxes"]) == (
        3,
        3,
        9,
        9,
    )
    round_trip = check(dest)
    assert round_trip.summary["format"] == to
    assert "wrong-extension" not in round_trip.summary["rules"] or to == "sagemaker"
    assert_same_samples(original, round_trip)


@pytest.mark.parametrize("to", BOX_FORMATS)
def test_copied_export_is_independent_of_source(dirty, run_export, check, tmp_path, to):
    original, dest, _ = run_export(dirty.root, to, copy=True)
    dirty.root.rename(tmp_path / "gone")
    assert not any(path.is_symlink() for path in dest.rglob("*"))
    assert_same_samples(original, check(dest if to == "sagemaker" else dest.rename(tmp_path / "moved")))


@pytest.mark.parametrize("to", ["yolo", "coco", "sagemaker"])
def test_s3_to_s3_export_round_trips(dirty, run_export, check, bucket, to):
    original, dest, report = run_export(bucket.upload_directory(dirty.root), to, f"{bucket.uri}/export")
    assert ("images-copied" in report["notes"]) == (to not in ("coco", "sagemaker"))
    assert_same_samples(original, check(dest))


def test_local_to_s3_to_local_export_round_trips(dirty, run_export, check, bucket):
    original, dest, _ = run_export(dirty.root, "sagemaker", f"{bucket.uri}/up")
    assert_same_samples(original, check(run_export(dest, "yolo")[1]))


def test_list_contains_only_clean_images(dirty, run_export):
    original, dest, report = run_export(dirty.root, "list")
    for split in ("train", "val"):
        clean = [row["image"] for row in original.tables["manifest"] if row["split"] == split]
        assert (dest / f"{split}.txt").read_text().splitlines() == clean
    assert report["notes"]["label-unmended"]["samples"] == 3


@pytest.mark.parametrize("to", BOX_FORMATS)
def test_class_ids_with_gaps_are_kept_or_renumbered(tmp_path, run_export, check, to):
    source = write_coco(tmp_path / "coco", [{"bbox": [0, 0.25, 320, 17.33]}, {"bbox": [5, 6, 7, 8], "category_id": 3}])
    original, dest, report = run_export(source, to)
    round_trip = check(dest)
    assert_same_samples(original, round_trip)
    assert list(round_trip.summary["classes"]) == (["3", "90"] if to == "coco" else ["0", "1"])
    assert ("classes-renumbered" in report["notes"]) == (to not in ("coco", "voc"))


@pytest.mark.parametrize("to", ["yolo", "coco"])
@pytest.mark.parametrize(
    ("task", "config", "label"),
    [
        ("segment", "", "1 0.1 0.1 0.5 0.1 0.3 0.6\n0 0 0 1 0 1 0.5 0.5 1 0 0.5\n"),
        ("pose", "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n", "1 0.5 0.5 0.25 0.5 0.45 0.4 2 0 0 0\n"),
    ],
)
def test_polygons_and_keypoints_round_trip(yolo, run_export, check, to, task, config, label):
    write_file(yolo.config, yolo.config.read_text() + config)
    yolo.add("healthy.jpg", label=label)
    yolo.add("healthy_val.jpg", label="", split="val")
    original, dest, report = run_export(yolo.root, to)
    round_trip = check(dest, settings={"task": task} if to == "coco" else None)
    expected_warnings = ["metadata-left-out"] if to == "coco" and "flip_idx" in config else []
    assert (original.summary["task"], round_trip.summary["task"], list(report["notes"])) == (
        task,
        task,
        expected_warnings,
    )
    assert_same_samples(original, round_trip, "polygon", "keypoints")
    if to == "yolo":
        assert (dest / "labels/train/healthy.txt").read_text() == label
        assert yaml.safe_load((dest / "data.yaml").read_text()).get("flip_idx") == ([1, 0] if config else None)


def test_rotated_box_keeps_its_corners(yolo, run_export):
    overhanging_label = "1 -0.05 0.5 0.2 0.25 0.4 0.45 0.15 0.7\n"
    yolo.add("healthy.jpg", label=overhanging_label)
    yolo.add("healthy_val.jpg", label="", split="val")
    _, dest, report = run_export(yolo.root, "yolo", settings={"task": "obb"})
    assert (dest / "labels/train/healthy.txt").read_text() == overhanging_label
    assert report["usage"].startswith("yolo obb train")


@pytest.fixture
def segmented(tmp_path):
    mask = {"size": [240, 320], "counts": [2400, 240, 74160]}
    return write_coco(
        tmp_path / "coco",
        [
            {"bbox": [10, 10, 150, 170], "segmentation": [SQUARE, TRIANGLE]},
            {"bbox": [10, 0, 1, 240], "segmentation": mask, "iscrowd": 1},
            {"bbox": [200, 20, 40, 40], "segmentation": [[200, 20, 240, 20, 240, 60]]},
        ],
    )


def test_coco_keeps_multipart_polygons_masks_and_crowds(segmented, run_export, check):
    original, dest, report = run_export(segmented, "coco")
    assert_same_samples(original, check(dest), "polygon", "crowd")
    multipart, crowd, _ = json.loads((dest / "annotations/instances_train.json").read_text())["annotations"]
    assert (multipart["area"], crowd["segmentation"]["counts"], report["notes"]) == (
        1600 + 2400,
        [2400, 240, 74160],
        {},
    )


def test_yolo_joins_multipart_polygons_and_reports_crowds(segmented, run_export, check):
    _, dest, report = run_export(segmented, "yolo", settings={"task": "segment"})
    assert {"crowd-left-out", "polygon-joined"} <= report["notes"].keys()
    round_trip = check(dest)
    assert round_trip.get_boxes("1.jpg") == [(1, 10, 10, 160, 180), (1, 200, 20, 240, 60)]
    (ring,) = round_trip.get_sample("1.jpg")["boxes"][0]["polygon"]
    x = ring[::2]
    y = ring[1::2]
    area = sum(x[index - 1] * y[index] - x[index] * y[index - 1] for index in range(len(x))) / 2
    assert area == pytest.approx(1600 + 2400, abs=0.01)


def test_unsupported_box_fields_are_reported(segmented, run_export, tmp_path):
    assert run_export(segmented, "darknet")[2]["notes"]["polygon-left-out"]["examples"] == ["train/1.jpg"]
    assert "crowd-as-difficult" in run_export(segmented, "voc")[2]["notes"]
    _, dest, report = run_export(segmented, "yolo", boxes_only=True)
    assert "polygon-left-out" not in report["notes"]
    assert [len(line.split()) for line in (dest / "labels/train/1.txt").read_text().splitlines()] == [5, 5]


@pytest.mark.parametrize(
    "ring", [[1, 2, 3], [10, 10, 20, 20], [10, 10, 50, 10, float("nan"), 50], [0, 0, 900, 0, 0, 900]]
)
@pytest.mark.parametrize(("to", "task"), [("coco", "detect"), ("coco", "segment"), ("yolo", "segment")])
def test_invalid_polygon_under_warn_exports_valid_box(tmp_path, run_export, check, ring, to, task):
    source = write_coco(tmp_path / "coco", [{"bbox": [10, 10, 40, 40], "segmentation": [ring]}])
    original, dest, _ = run_export(source, to, settings={"task": task, "rules.polygon-invalid": "warn"})
    round_trip = check(dest)
    assert (round_trip.counts["clean"], round_trip.counts["fixed"], len(round_trip.get_boxes("1.jpg"))) == (
        original.counts["clean"],
        0,
        1,
    )


def test_image_classes_round_trip(tmp_path, run_export, check):
    for index, name in enumerate(["train/cat/1.jpg", "train/dog/1.jpg", "val/dog/2.jpg"]):
        write_file(tmp_path / "pets" / name, create_jpeg(index))
    round_trip = check(run_export(run_export(tmp_path / "pets", "sagemaker")[1], "yolo")[1])
    actual = [(row["split"], row["class_name"]) for row in round_trip.tables["manifest"]]
    assert actual == [("train", "cat"), ("train", "dog"), ("val", "dog")]
