"""Runs with several sources or a `class_map`."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sanitizer
from sanitizer import schemas
from sanitizer.errors import UsageError
from sanitizer.export import export
from sanitizer.measure.facts_files import FactsStore
from sanitizer.pipeline import measurement
from sanitizer.runs.explain import explain_samples
from tests.support.datasets import BOX, YoloDataset, write_file
from tests.support.images import create_jpeg
from tests.support.layouts import Plan

CORNERS = BOX[1:]
LENIENT = {"gates.max_quarantined": 1, "gates.max_split_quarantined": 1}


def write_coco(root, categories, category_ids_by_path):
    """Write a document for each directory in `category_ids_by_path`. The content of an image depends on its name."""
    documents = {}
    for image_id, (path, category_ids) in enumerate(category_ids_by_path.items(), 1):
        split, name = path.split("/")
        write_file(root / path, create_jpeg(name))
        document = documents.setdefault(split, {"images": [], "annotations": [], "categories": categories})
        document["images"].append({"id": image_id, "file_name": name, "width": 320, "height": 240})
        for category_id in category_ids:
            annotation = {"image_id": image_id, "category_id": category_id, "bbox": [120, 60, 80, 120]}
            document["annotations"].append(
                {"id": len(document["annotations"]) + 1, "area": 1, "iscrowd": 0, **annotation}
            )
    for split, document in documents.items():
        write_file(root / split / "_annotations.coco.json", json.dumps(document))
    return root


def write_class_directories(root, paths):
    for path in paths:
        write_file(root / path, create_jpeg(f"{root.name} {path}"))
    return root


def list_failures(result):
    return [(failure["gate"], failure["message"]) for failure in result.summary["failed_gates"]]


def test_sources_of_two_formats_are_merged_by_class_name(check, yolo, tmp_path, monkeypatch):
    yolo.add("same.jpg")
    yolo.add("x::y.jpg")
    yolo.add("unknown.jpg", label="3 0.5 0.5 0.25 0.5\n")
    categories = [{"id": 1, "name": "d", "supercategory": "animal"}, {"id": 5, "name": "b"}]
    samples = {"train/new.jpg": [1], "train/same.jpg": [5], "train/healthy_val.jpg": [5], "valid/held.jpg": [5]}
    coco = write_coco(tmp_path / "other/dataset", categories, samples)
    out = tmp_path / "out"
    settings = LENIENT | {"rules.class-unknown": "warn"}
    check(yolo.root, out, settings=settings)

    merged = check([yolo.root, coco], out, settings=settings)

    assert merged.summary["passed"]
    assert merged.counts["images_decoded"] == 4
    assert merged.summary["classes"] == {"0": "a", "1": "b", "2": "c", "3": "d"}
    assert {row["key"]: (row["split"], row["source"], row["label_fixed"]) for row in merged.tables["manifest"]} == {
        "dataset::images/train/x::y.jpg": ("train", str(yolo.root), False),
        "images/train/healthy.jpg": ("train", str(yolo.root), False),
        "images/train/same.jpg": ("train", str(yolo.root), False),
        "images/train/unknown.jpg": ("train", str(yolo.root), True),
        "images/val/healthy_val.jpg": ("val", str(yolo.root), False),
        "other/dataset::train/new.jpg": ("train", str(coco), True),
        "other/dataset::train/same.jpg": ("train", str(coco), True),
        "other/dataset::valid/held.jpg": ("val", str(coco), True),
    }
    assert merged.get_boxes("new.jpg") == [(3, *CORNERS)]
    assert merged.get_sample("new.jpg")["boxes"][0]["class_name"] == "d"
    assert merged.get_boxes("unknown.jpg") == [(-1, *CORNERS)]  # not the second source's class
    assert merged.summary["annotations"]["train"]["classes"]["3"] == {"discovered": 1, "clean": 1}
    assert merged.get_rules("same.jpg") == {"duplicate"}  # the labels agree by name
    (leak,) = explain_samples(merged.run, "other/dataset::train/healthy_val.jpg")
    assert (leak.status, leak.findings[0]["related"]) == ("quarantined", "images/val/healthy_val.jpg")
    assert (merged.summary["changes"]["added"], merged.summary["changes"]["removed"]) == (5, 1)  # `x::y` is renamed
    second = merged.summary["sources"][1]
    assert (second["format"], second["counts"]["clean"]) == ("coco", 3)
    assert (second["class_ids"], second["renamed_splits"]) == ({"1": 3, "5": 1}, {"valid": "val"})
    assert "dataset + other/dataset" in (out / merged.summary["outputs"]["report"]).read_text()

    sanitizer.drop(out, "other/dataset::train/same.jpg")
    monkeypatch.setattr(FactsStore, "describe_file", None)  # no source reads the facts of the other again
    assert sanitizer.rerun(out, accept_changes=True)["decisions"]["dropped"] == 1
    export(out, "yolo", tmp_path / "yolo")
    assert (tmp_path / "yolo/labels/train/new.txt").read_text().startswith("3 ")
    assert (tmp_path / "yolo/labels/val/held.txt").read_text().startswith("1 ")
    export(out, "coco", tmp_path / "coco")
    document = json.loads((tmp_path / "coco/annotations/instances_train.json").read_text())
    assert document["categories"][1:] == [{"id": 1, "name": "b"}, {"id": 2, "name": "c"}, categories[0] | {"id": 3}]
    with pytest.raises(UsageError, match="labels of the source other/dataset"):
        export(out, "list", tmp_path / "list")
    with pytest.raises(UsageError, match="already has the validation split val"):
        export(out, "yolo", tmp_path / "yolo", val_fraction=0.2)
    with pytest.raises(UsageError, match="overlaps the source"):
        export(out, "yolo", coco / "export")


def test_list_export_refuses_boxes_of_several_formats(check, yolo, tmp_path):
    coco = write_coco(tmp_path / "coco", [{"id": 1, "name": "b"}], {"train/new.jpg": [1]})
    with pytest.raises(UsageError, match=r"one format \(coco, yolo\)"):
        export(check([yolo.root, coco]).out, "list", tmp_path / "list")


def test_small_source_cannot_hide_behind_large_source(check, yolo, tmp_path):
    for index in range(20):
        yolo.add(f"{index}.jpg")
    small = YoloDataset(tmp_path / "small")
    images = [small.add(name, create_jpeg(f"small {name}")) for name in ("healthy.jpg", "a.jpg", "b.jpg")]
    small.add("healthy_val.jpg", create_jpeg("small val"), split="val")
    out = tmp_path / "out"
    assert check([yolo.root, small.root], out).summary["passed"]

    write_file(small.config, small.config.read_text().replace("[a, b, c]", "[b, a, c]"))
    for image in images[1:]:
        write_file(image, b"")
    failures = list_failures(check([yolo.root, small.root], out))

    assert [gate for gate, _ in failures] == [
        "max_quarantined",
        "max_split_quarantined",
        "stable_schema",
        "max_removed",
    ]
    assert failures[0][1].startswith("[small] 2 of 4 samples")
    assert "in source small, 2 class ids changed name" in failures[2][1]
    ((gate, message),) = list_failures(check(yolo.root, out))
    assert (gate, f"the source {small.root} was removed" in message) == ("max_removed", True)


def test_class_map_renames_joins_and_drops_boxes(check, yolo):
    write_file(yolo.config, yolo.config.read_text().replace("[a, b, c]", "[a, b, c, d]"))
    yolo.add("dropped.jpg", label="0 0.5 0.5 9 9\n")  # a defect of a dropped box is irrelevant
    yolo.add("mixed.jpg", label="0 0.2 0.2 0.1 0.1\n2 0.5 0.5 0.25 0.5\n")
    yolo.add("renumbered.jpg", label="3 0.5 0.5 0.25 0.5\n")

    result = check(yolo.root, settings={"class_map": {"a": None, "b": "joined"}, "class_map.c": "joined"})

    assert result.summary["classes"] == {"0": "joined", "1": "d"}
    assert result.get_boxes("dropped.jpg") == []
    assert result.get_sample("dropped.jpg")["label_fixed"]
    assert result.get_boxes("mixed.jpg") == result.get_boxes("healthy.jpg") == [(0, *CORNERS)]
    assert result.get_boxes("renumbered.jpg") == [(1, *CORNERS)]
    expected = {"0": {"discovered": 2, "clean": 2}, "1": {"discovered": 1, "clean": 1}}
    assert result.summary["annotations"]["train"] == {"discovered": 3, "clean": 3, "classes": expected}


def test_image_classes_are_merged_and_dropped(check, tmp_path):
    first = write_class_directories(tmp_path / "first", ["train/cat/1.jpg", "train/dog/2.jpg", "val/cat/3.jpg"])
    second = write_class_directories(tmp_path / "second", ["ant/4.jpg", "other/5.jpg", "puppy/6.jpg"])

    result = check([first, second], settings={"class_map": {"puppy": "dog", "other": None}})

    assert result.summary["passed"]
    assert [(row["split"], row["class_id"], row["class_name"]) for row in result.tables["manifest"][3:]] == [
        ("train", 2, "ant"),
        ("train", 1, "dog"),
    ]
    assert [(row["key"], row["rules"]) for row in result.tables["quarantine"]] == [
        ("second::other/5.jpg", ["class-dropped"])
    ]
    with pytest.raises(UsageError, match="class-dropped"):  # it would have no class in the manifest
        sanitizer.keep(result.out, "5.jpg")
    changes = check([first, second], result.out, settings={"class_map": {"puppy": "dog"}}).summary["changes"]
    assert changes["cleared_by_settings"] == 1


def test_split_that_merging_renames_is_not_lost(check, tmp_path):
    first = write_class_directories(tmp_path / "first", ["cat/1.jpg", "cat/2.jpg"])
    second = write_class_directories(tmp_path / "second", ["train/cat/3.jpg", "val/cat/4.jpg"])
    out = check(first).out
    assert list_failures(check([first, second], out)) == []


def test_unknown_class_in_class_map_is_refused_before_measuring(check, yolo, monkeypatch):
    monkeypatch.setattr(measurement, "measure_dataset", None)
    with pytest.raises(UsageError, match="unknown class in class_map 'z'"):
        check(yolo.root, settings={"class_map": {"z": None}})


def test_multi_label_classes_are_mapped(check, tmp_path):
    root = write_class_directories(tmp_path / "set", ["1.jpg", "2.jpg", "3.jpg"])
    write_file(root / "_classes.csv", "filename,a,b,c,d\n1.jpg,1,1,1,1\n2.jpg,1,0,0,0\n3.jpg,0,0,0,1\n")

    result = check(root, settings={"class_map": {"a": None, "c": "b"}})

    expected = [([0, 1], ["b", "d"]), ([], []), ([1], ["d"])]
    assert [(row["class_ids"], row["class_names"]) for row in result.tables["manifest"]] == expected
    reread = check(result.run.path("manifest"))
    assert [(row["class_ids"], row["class_names"]) for row in reread.tables["manifest"]] == expected


def test_setting_classes_names_only_source_without_list(check, yolo, tmp_path):
    unnamed = tmp_path / "unnamed"
    write_file(unnamed / "images/train/new.jpg", create_jpeg("new"))
    write_file(unnamed / "labels/train/new.txt", "0 0.5 0.5 0.25 0.5\n")
    with pytest.raises(UsageError, match="source unnamed has class ids without names"):
        check([yolo.root, unnamed])

    result = check([yolo.root, unnamed], settings={"classes": ["c"]})

    assert result.get_boxes("new.jpg") == [(2, *CORNERS)]
    assert result.get_boxes("healthy.jpg") == [BOX]


def test_manifests_in_one_table_keep_their_classes(check, yolo, tmp_path):
    categories = [{"id": 0, "name": "unused"}, {"id": 1, "name": "d"}, {"id": 2, "name": "b"}]
    coco = write_coco(tmp_path / "coco", categories, {"train/new.jpg": [1], "val/held.jpg": [2]})
    first, second = (Path(check(source).run.path("manifest")) for source in (yolo.root, coco))
    tables = [pq.read_table(next(directory.iterdir())) for directory in (first, second)]
    (tmp_path / "parts").mkdir()
    for index, table in enumerate(tables):
        pq.write_table(table, tmp_path / f"parts/part-{index}.parquet")
    pq.write_table(pa.concat_tables(tables), tmp_path / "joined.parquet")  # it has the metadata of only the first

    for source, names in ((tmp_path / "parts", "a b c unused d"), (tmp_path / "joined.parquet", "a b c d")):
        result = check(source)
        assert list(result.summary["classes"].values()) == names.split()
        assert result.get_boxes("new.jpg") == [(names.split().index("d"), *CORNERS)]
        assert result.get_boxes("held.jpg") == result.get_boxes("healthy.jpg") == [BOX]
        assert result.get_sample("held.jpg")["split"] == "val"

    # Format version 1 has neither metadata nor names in its boxes.
    box_type = pa.list_(pa.struct([field for field in schemas.BOX if field.name != "class_name"]))
    index = tables[0].column_names.index("boxes")
    unnamed = tables[0].set_column(index, "boxes", tables[0]["boxes"].cast(box_type)).replace_schema_metadata()
    pq.write_table(unnamed, next(first.iterdir()))
    assert Plan(first).classes == {0: "a", 1: "b", 2: "c"}
    (first.parent / "summary.json").unlink()
    with pytest.raises(UsageError, match="class ids without names"):
        Plan(first)


def test_overlapping_sources_are_refused(yolo, tmp_path):
    (tmp_path / "link").symlink_to(yolo.root)
    (tmp_path / "copy").mkdir()
    for sources, message in (
        ([], "list of sources is empty"),
        ([yolo.root, tmp_path / "copy", tmp_path / "link"], "are the same"),
        ([yolo.config, yolo.root], "is inside the source"),
    ):
        with pytest.raises(UsageError, match=message):
            sanitizer.run(sources, tmp_path / "out")
