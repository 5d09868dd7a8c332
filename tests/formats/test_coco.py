"""Tests for reading COCO documents."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from sanitizer import UsageError
from sanitizer.formats import documents
from sanitizer.formats.json_stream import JsonStream
from tests.support.datasets import write_file
from tests.support.images import HEIGHT, WIDTH, create_jpeg

BOX = (7, 120, 60, 200, 180)
SQUARE = [120, 60, 200, 60, 200, 180, 120, 180]


class CocoDataset:
    """Builds a COCO dataset with two categories and one annotation for each image."""

    def __init__(self, root, image_directory="images"):
        self.root = root
        self.image_directory = image_directory
        self.document = {
            "annotations": [],
            "images": [],
            "categories": [{"id": 1, "name": "a"}, {"id": 7, "name": "b"}],
        }

    def add_sample(self, name, image=None, **annotation):
        """Add a valid sample, with the fields of its entry and its annotation overridden. Return `self`."""
        entry_id = len(self.document["images"]) + 1
        write_file(self.root / self.image_directory / f"{name}.jpg", create_jpeg(name))
        entry = {"id": entry_id, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT} | (image or {})
        self.document["images"].append(entry)
        defaults = {"id": entry_id, "image_id": entry["id"], "category_id": 7, "bbox": [120, 60, 80, 120], "iscrowd": 0}
        self.document["annotations"].append(defaults | {"area": 9600} | annotation)
        return self

    def write_document(self, name="annotations.json", encoding="utf-8", **options):
        return write_file(self.root / name, json.dumps(self.document, **options).encode(encoding))


def test_malformed_record_quarantines_only_its_sample(check, tmp_path):
    cases = {
        "nan": ("label-malformed", None, {"bbox": [float("nan"), 1, 5, 5]}),
        "short": ("label-malformed", None, {"bbox": [1, 2, 3]}),
        "no_box": ("label-malformed", None, {"bbox": None}),
        "no_class": ("label-malformed", None, {"category_id": None}),
        "huge": ("label-malformed", None, {"bbox": [10**400, 1, 5, 5]}),
        "category": ("class-unknown", None, {"category_id": 3}),
        "negative": ("box-empty", None, {"bbox": [100, 100, -20, 20]}),
        "outside": ("box-out-of-bounds", None, {"bbox": [300, 100, 80, 20]}),
        "resized": ("size-mismatch", {"width": 640, "height": 480}, {}),
    }
    coco = CocoDataset(tmp_path / "coco").add_sample("valid")
    for name, (_, image, annotation) in cases.items():
        coco.add_sample(name, image, **annotation)
    result = check(coco.write_document())
    assert result.get_boxes("valid.jpg") == [BOX]
    assert result.get_sample("valid.jpg")["boxes"][0]["crowd"] is False
    assert {name: result.get_rules(f"{name}.jpg") for name in cases} == {
        name: {case[0]} for name, case in cases.items()
    }
    assert result.counts["clean"] == 1
    assert result.get_message("negative.jpg", "box-empty").startswith("Annotation 8: `7 100 100 -20 20`")


def test_fixable_problems_are_fixed(check, tmp_path):
    coco = (
        CocoDataset(tmp_path / "coco")
        .add_sample("a", id=900)
        .add_sample("b", id=900)
        .add_sample("sizeless", {"width": 0, "height": None})
    )
    result = check(coco.add_sample("text", bbox=["120", "60", "80", "120"]).write_document())
    expected_rules = {"a": "id-duplicate", "b": "id-duplicate", "sizeless": "size-missing", "text": "label-nonstandard"}
    for name, rule in expected_rules.items():
        assert (result.get_rules(f"{name}.jpg"), result.get_boxes(f"{name}.jpg")) == ({rule}, [BOX])
        assert result.get_sample(f"{name}.jpg")["label_fixed"]


def test_annotations_match_images_by_ids_of_any_type(check, tmp_path):
    coco = (
        CocoDataset(tmp_path / "coco")
        .add_sample("text", {"id": "ab-1"})
        .add_sample("mixed", {"id": "50"}, image_id=50.0)
    )
    coco.add_sample("big", {"id": 2**63 + 1}).add_sample("next", {"id": 2**63 + 2}, category_id=1).add_sample(
        "lost", image_id=404
    )
    result = check(
        coco.add_sample("same_id_a", {"id": 77})
        .add_sample("same_id_b", {"id": 77}, bbox=[1, 1, 20, 20])
        .write_document()
    )
    assert [result.get_boxes(f"{name}.jpg") for name in ("text", "mixed", "big", "lost")] == [[BOX], [BOX], [BOX], []]
    assert result.get_boxes("next.jpg") == [(1, *BOX[1:])]
    assert {row["key"]: row["rules"] for row in result.tables["quarantine"]} == {
        "annotations.json#404": ["label-orphan"],
        "images/same_id_a.jpg": ["label-ambiguous"],
        "images/same_id_b.jpg": ["label-ambiguous"],
    }


def test_string_category_ids_are_numbered_in_document_order(check, tmp_path):
    coco = CocoDataset(tmp_path / "coco").add_sample("a", category_id="cat").add_sample("b", category_id="cow")
    coco.document["categories"] = [{"id": "dog", "name": "Dog"}, {"id": "cat", "name": "Cat"}]
    result = check(coco.write_document())
    assert (result.summary["classes"], result.get_boxes("a.jpg")[0][0]) == ({"0": "Dog", "1": "Cat"}, 1)
    assert result.get_rules("b.jpg") == {"class-unknown"}


@pytest.mark.parametrize(
    ("images", "document", "split"),
    [
        ("train2017", "annotations/instances_train2017.json", "train2017"),
        ("images/val2017", "annotations/instances_val2017.json", "val2017"),
        ("valid", "valid/_annotations.coco.json", "valid"),
        ("images/default", "annotations/instances_default.json", None),
        ("data", "labels.json", None),
        ("train_images", "train.json", "train"),
        ("valid/Images", "annotations/val.json", "val"),
    ],
)
def test_common_layouts_are_detected_from_file_or_directory(check, tmp_path, images, document, split):
    path = CocoDataset(tmp_path / "coco", images).add_sample("a").write_document(document)
    for source in (path, tmp_path / "coco"):
        result = check(source)
        assert result.summary["format"] == "coco"
        assert (result.get_sample("a.jpg")["split"], result.get_boxes("a.jpg")) == (split, [BOX])


def test_invalid_shapes_quarantine_only_under_their_task(check, tmp_path):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[60:180, 120:200] = mask[5:9, 7:300] = 1
    compressed_rle = {"size": [HEIGHT, WIDTH], "counts": coco_masks.encode(mask)["counts"].decode()}
    coco = CocoDataset(tmp_path / "coco").add_sample("polygon", segmentation=[SQUARE], keypoints=[130, 70, 2, 0, 0, 0])
    coco.add_sample("packed", segmentation=compressed_rle, bbox=[7, 5, 293, 175])
    coco.add_sample(
        "crowd", segmentation=compressed_rle | {"counts": [100, 76700]}, iscrowd=1, bbox=[0, 0, WIDTH, HEIGHT]
    )
    invalid_segmentations = {
        "two_points": [[1, 2, 3, 4]],
        "flat": [[0, 0, 5, 5, 9, 9]],
        "unnested": SQUARE,
        "beyond": [[0, 0, 900, 0, 9, 9]],
        "short_runs": compressed_rle | {"counts": [5, 5]},
        "other_size": {"size": [2, 2], "counts": [4]},
    }
    for name, segmentation in invalid_segmentations.items():
        coco.add_sample(name, segmentation=segmentation)
    path = coco.add_sample("far_point", segmentation=[SQUARE], keypoints=[999, 70, 2]).write_document()

    result = check(path)
    assert result.counts["quarantined"] == 0
    polygon_box, rle_box, crowd_box = (
        result.get_sample(f"{name}.jpg")["boxes"][0] for name in ("polygon", "packed", "crowd")
    )
    assert (polygon_box["polygon"], polygon_box["keypoints"]) == ([SQUARE], [130, 70, 2, 0, 0, 0])
    assert (json.loads(rle_box["rle"]), crowd_box["crowd"]) == (compressed_rle, True)
    assert result.get_sample("far_point.jpg")["boxes"][0]["keypoints"] is None
    assert all(result.get_sample(f"{name}.jpg")["boxes"][0]["polygon"] is None for name in invalid_segmentations)
    for task, expected_names in (("segment", set(invalid_segmentations)), ("pose", {"far_point"})):
        quarantine = check(path, settings={"task": task}).tables["quarantine"]
        assert {row["key"] for row in quarantine} == {f"images/{name}.jpg" for name in expected_names}


def test_corner_boxes_are_reported_unless_configured(check, tmp_path):
    path = (
        CocoDataset(tmp_path / "coco")
        .add_sample("a", bbox=[200, 150, 300, 230])
        .add_sample("b", bbox=list(BOX[1:]))
        .write_document()
    )
    assert "coco.boxes=corners" in check(path).summary["dataset_findings"][-1]["message"]
    result = check(path, settings={"coco.boxes": "corners"})
    assert (result.get_boxes("b.jpg"), "box-convention" in result.get_dataset_rules()) == ([BOX], False)


@pytest.mark.parametrize(("encoding", "indent"), [("utf-8-sig", None), ("utf-16", 2)])
def test_encoding_and_chunk_boundaries_do_not_affect_parsing(check, tmp_path, monkeypatch, encoding, indent):
    monkeypatch.setattr(documents, "CHUNK_BYTES", 7)
    coco = CocoDataset(tmp_path / "coco").add_sample("사진")
    coco.document |= {"version": 12345.678, "info": {"images": [1]}}
    assert check(coco.write_document(encoding=encoding, indent=indent, ensure_ascii=False)).get_boxes("사진.jpg") == [
        BOX
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [\n{"id": 1},\n{"id": 2', "line 3, column 9.*truncated"),
        ('{"images": [{"id": 1} {"id": 2}]}', "line 1, column 23"),
        ('{"images": []} x', "more text follows"),
        ('{"images": [' + "[" * 100_000, "nested too deeply"),
        ("[1]", "holds a JSON list"),
    ],
    ids=range(5),
)
def test_invalid_json_error_states_line_and_column(text, cause):
    for size in (3, 1 << 20):
        chunks = (text[offset : offset + size] for offset in range(0, len(text), size))
        with pytest.raises(UsageError, match=cause):
            list(JsonStream(chunks, "x.json").iter_batches({"images": ["id"]}))


@pytest.mark.parametrize("text", ['{"images": [{"id": 1},\n]}', '{"images": [{"id": 1, }]}', '{"images": [],}'])
def test_trailing_comma_error_names_the_comma(text):
    with pytest.raises(UsageError, match=r"remove the comma|illegal trailing comma"):
        list(JsonStream(iter([text]), "x.json").iter_batches({"images": ["id"]}))


def test_edited_document_decodes_no_image_again(check, tmp_path):
    coco = CocoDataset(tmp_path / "coco").add_sample("a").add_sample("b")
    check(coco.write_document(), tmp_path / "out")
    coco.document["annotations"][0]["bbox"] = [0, 0, 10, 20]
    result = check(coco.write_document(), tmp_path / "out")
    assert result.counts["images_decoded"] == 0
    assert (result.get_boxes("a.jpg"), result.get_boxes("b.jpg")) == ([(7, 0, 0, 10, 20)], [BOX])


def test_s3_source_gives_same_tables_as_local(check, tmp_path, bucket):
    CocoDataset(tmp_path / "coco", "val2017").add_sample("a").add_sample("b", category_id=3).write_document(
        "annotations/instances_val2017.json"
    )
    assert (
        check(bucket.upload_directory(tmp_path / "coco")).get_comparable_tables()
        == check(tmp_path / "coco").get_comparable_tables()
    )


@pytest.mark.parametrize("name", [{}, {"name": None}, {"name": ""}])
def test_unnamed_category_is_named_by_its_id(check, tmp_path, name):
    coco = CocoDataset(tmp_path / "set").add_sample("a")
    coco.document["categories"] = [{"id": 1, "name": "null"}, {"id": 7} | name]
    summary = check(coco.write_document()).summary
    (message,) = [row["message"] for row in summary["dataset_findings"] if row["rule"] == "config-mismatch"]
    assert (summary["classes"], "no name for class 7," in message) == ({"1": "null", "7": "7"}, True)
