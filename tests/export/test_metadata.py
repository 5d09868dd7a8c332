"""An export preserves the metadata that its format can store, and warns about the rest."""

import json

import pyarrow.parquet as pq
import pytest
import yaml

from sanitizer.export import export
from tests.support.datasets import write_file
from tests.support.images import create_jpeg

CATEGORY = {"id": 5, "name": "face", "supercategory": "person", "keypoints": ["nose", "eye"], "skeleton": [[1, 2]]}
POSE = {
    "channels": 3,
    "kpt_shape": [2, 3],
    "flip_idx": [1, 0],
    "kpt_names": {0: ["l", "r"]},
    "kpt_oks_sigmas": [0.1, 0.2],
}


def write_coco(root, image_ids):
    images = []
    annotations = []
    for index, image_id in enumerate(image_ids):
        write_file(root / f"train/{index}.jpg", create_jpeg(index))
        images.append(
            {"id": image_id, "file_name": f"{index}.jpg", "width": 320, "height": 240, "neg_category_ids": [9]}
        )
        box = {"bbox": [10, 10, 50, 50], "area": 2500, "iscrowd": 0, "keypoints": [20, 20, 2, 30, 30, 2]}
        annotations.append({"id": index + 1, "image_id": image_id, "category_id": 5, "num_keypoints": 2} | box)
    document = {"licenses": [{"id": 1}], "categories": [CATEGORY], "images": images, "annotations": annotations}
    write_file(root / "annotations/instances_train.json", json.dumps(document))
    return document


def read_coco(dest):
    return json.loads((dest / "annotations/instances_train.json").read_text())


@pytest.mark.parametrize("image_ids", [[139, 7], ["a-1", 7]])
def test_coco_keeps_categories_licenses_image_ids_and_image_fields(tmp_path, run_export, image_ids):
    source = write_coco(tmp_path / "set", image_ids)
    _, dest, report = run_export(tmp_path / "set", "coco")
    document = read_coco(dest)
    for section in ("categories", "licenses", "images"):
        assert document[section] == source[section]
    assert [annotation["image_id"] for annotation in document["annotations"]] == image_ids
    assert not report["notes"]


@pytest.mark.parametrize("replacement", [[7, 7], [7, None]])
def test_repeated_or_absent_image_ids_are_renumbered(tmp_path, check, replacement):
    write_coco(tmp_path / "set", [139, 7])
    out = check(tmp_path / "set").out
    (partition_path,) = out.glob("runs/*/manifest/*.parquet")
    table = pq.read_table(partition_path)
    pq.write_table(table.drop_columns("image_id").append_column("image_id", [replacement]), partition_path)
    report = export(out, "coco", tmp_path / "dest")
    assert [image["id"] for image in read_coco(tmp_path / "dest")["images"]] == [1, 2]
    assert [warning["name"] for warning in report["notes"]] == ["image-ids-renumbered"]


def test_manifest_without_metadata_columns_is_exported(tmp_path, check):
    write_coco(tmp_path / "set", [139, 7])
    out = check(tmp_path / "set").out
    (partition_path,) = out.glob("runs/*/manifest/*.parquet")
    pq.write_table(
        pq.read_table(partition_path).drop_columns(["image_id", "image_fields", "label_digest"]), partition_path
    )
    assert export(out, "yolo", tmp_path / "yolo")["samples"] == 2
    export(out, "coco", tmp_path / "dest")
    assert [image["id"] for image in read_coco(tmp_path / "dest")["images"]] == [1, 2]


def test_coco_to_yolo_keeps_keypoint_names_and_reports_the_rest(tmp_path, run_export):
    write_coco(tmp_path / "set", [139, 7])
    _, dest, report = run_export(tmp_path / "set", "yolo", settings={"task": "pose"})
    assert yaml.safe_load((dest / "data.yaml").read_text())["kpt_names"] == {0: ["nose", "eye"]}
    omitted = "categories.skeleton, categories.supercategory, licenses, images.id, images.neg_category_ids"
    assert report["notes"]["metadata-left-out"]["message"].endswith(f"source's {omitted}.")
    assert "metadata-left-out" not in run_export(tmp_path / "set", "list")[2]["notes"]


def test_data_yaml_keys_are_kept_or_reported(yolo, run_export):
    write_file(yolo.config, yaml.safe_dump({"train": "images/train", "val": "images/val", "names": ["a"]} | POSE))
    for path in yolo.root.glob("labels/*/*"):
        write_file(path, "0 0.5 0.5 0.4 0.4 0.4 0.4 2 0.6 0.6 2\n")
    _, dest, report = run_export(yolo.root, "yolo")
    assert yaml.safe_load((dest / "data.yaml").read_text()).items() >= POSE.items()
    assert not report["notes"]
    _, dest, report = run_export(yolo.root, "coco")
    assert read_coco(dest)["categories"][0]["keypoints"] == ["l", "r"]
    assert "channels, flip_idx, kpt_oks_sigmas." in report["notes"]["metadata-left-out"]["message"]


def test_difficult_flag_is_kept_or_reported(yolo, run_export, tmp_path):
    voc = run_export(yolo.root, "voc", tmp_path / "voc", copy=True)[1]
    label = voc / "Annotations/healthy.xml"
    write_file(label, label.read_text().replace("<difficult>0", "<difficult>1"))
    assert "<difficult>1" in (run_export(voc, "voc")[1] / "Annotations/healthy.xml").read_text()
    assert run_export(voc, "yolo")[2]["notes"]["difficult-left-out"]["samples"] == 1


def test_every_split_has_every_class_directory(tmp_path, run_export):
    for index, name in enumerate(["train/a/1.jpg", "train/b/1.jpg", "train/c/1.jpg", "val/a/2.jpg", "val/c/2.jpg"]):
        write_file(tmp_path / "set" / name, create_jpeg(index))
    _, dest, report = run_export(tmp_path / "set", "yolo")
    assert sorted(path.name for path in (dest / "val").iterdir()) == ["a", "b", "c"]
    assert "such as val/b" in report["notes"]["class-directory-empty"]["message"]
    write_file(tmp_path / "set/val/b/3.jpg", create_jpeg("new"))
    assert not run_export(tmp_path / "set", "yolo")[2]["notes"]
    assert [path.name for path in (dest / "val/b").iterdir()] == ["3.jpg"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([{"kind": 1, "kind-metadata": {"class-name": name}} for name in "ab"], [(0, "a"), (1, "b")]),
        ([{"class": "0"}, {"class": "1"}], [(0, "0"), (1, "1")]),
    ],
)
def test_sagemaker_classes_stay_distinct(tmp_path, run_export, labels, expected):
    lines = [
        {"source-ref": str(write_file(tmp_path / f"set/{index}.jpg", create_jpeg(index)))} | labels[index]
        for index in (0, 1)
    ]
    source = write_file(tmp_path / "set/train.manifest", "".join(json.dumps(line) + "\n" for line in lines))
    written = map(json.loads, (run_export(source, "sagemaker")[1] / "train.manifest").read_text().splitlines())
    assert [(line["class"], line["class-metadata"]["class-name"]) for line in written] == expected


def test_sagemaker_keeps_multiple_labels(tmp_path, run_export):
    metadata = {"class-map": {"0": "a", "8": "b"}, "type": "groundtruth/image-classification-multilabel"}
    line = {
        "source-ref": str(write_file(tmp_path / "set/a.jpg", create_jpeg("a"))),
        "class": [8, 0],
        "class-metadata": metadata,
    }
    _, dest, report = run_export(write_file(tmp_path / "set/train.manifest", json.dumps(line) + "\n"), "sagemaker")
    assert json.loads((dest / "train.manifest").read_text()) == line
    assert report["notes"].keys() == {"not-on-s3"}
