"""Tests for COCO's other documents: panoptic segments, captions, and several documents over the same images."""

import json

import numpy as np
import pytest
from PIL import Image

from sanitizer.errors import UsageError
from sanitizer.export import export
from tests.support.datasets import write_file
from tests.support.images import HEIGHT, WIDTH, create_jpeg, encode_image
from tests.support.layouts import Plan, create_layout

COLOR_ID = 0x030201
GRAY_ID = 0x050505
SEGMENTS = [
    {"id": COLOR_ID, "category_id": 1, "bbox": [10, 20, 30, 40], "area": 1200, "iscrowd": 0},
    {"id": GRAY_ID, "category_id": 7, "bbox": [50, 20, 20, 20], "area": 400, "iscrowd": 1},
]
CATEGORIES = [{"id": 1, "name": "cat", "isthing": 1}, {"id": 7, "name": "sky", "isthing": 0}]


def create_panoptic_mask(size=(WIDTH, HEIGHT), mode="RGB"):
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    pixels[20:60, 10:40] = (1, 2, 3)
    pixels[20:40, 50:70] = 5
    return encode_image(Image.fromarray(pixels).convert(mode), "PNG")


def create_document(stems, annotations):
    images = [{"id": stem, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT} for stem in stems]
    return json.dumps({"images": images, "annotations": annotations, "categories": CATEGORIES})


def test_panoptic_segments_are_checked_against_their_png(check, tmp_path):
    mask = create_panoptic_mask()
    cases = {
        "valid": (None, mask, SEGMENTS),
        "alpha": (None, create_panoptic_mask(mode="RGBA"), SEGMENTS),
        "absent": ("label-missing", None, SEGMENTS),
        "unannotated": ("label-missing", mask, None),
        "truncated": ("label-malformed", mask[:100], SEGMENTS),
        "resized": ("size-mismatch", create_panoptic_mask((100, 100)), SEGMENTS),
        "gray": ("label-malformed", create_panoptic_mask(mode="L"), SEGMENTS),
        "unlisted": ("label-malformed", mask, SEGMENTS[:1]),
        "extra": ("label-malformed", mask, [*SEGMENTS, SEGMENTS[0] | {"id": 9, "bbox": [90, 90, 20, 20]}]),
        "area": ("label-nonstandard", mask, [SEGMENTS[0] | {"area": 5}, SEGMENTS[1]]),
        "void": (
            "label-nonstandard",
            mask,
            [*SEGMENTS, SEGMENTS[0] | {"id": 0, "area": WIDTH * HEIGHT - 1600, "bbox": [90, 90, 20, 20]}],
        ),
        "class": ("class-unknown", mask, [SEGMENTS[0] | {"category_id": 2}, SEGMENTS[1]]),
        "twice": ("label-ambiguous", mask, SEGMENTS),
    }
    root = tmp_path / "coco"
    annotations = [{"image_id": "twice", "file_name": "valid.png", "segments_info": []}]
    for stem, (_, content, segments) in cases.items():
        write_file(root / f"images/train/{stem}.jpg", create_jpeg(stem))
        if content:
            write_file(root / f"annotations/panoptic_train/{stem}.png", content)
        if segments:
            annotations.append({"image_id": stem, "file_name": f"{stem}.png", "segments_info": segments})
    annotations.append({"image_id": "deleted", "file_name": "deleted.png", "segments_info": []})
    document = write_file(root / "annotations/panoptic_train.json", create_document(cases, annotations))
    settings = {"task": "segment", "rules.mask-duplicate": "ignore"}
    result = check(root, tmp_path / "out", settings=settings)
    rules = {stem: result.get_rules(f"{stem}.jpg") for stem in cases}
    assert rules.pop("twice") >= {cases.pop("twice")[0]}
    assert rules == {stem: {case[0]} - {None} for stem, case in cases.items()}
    assert result.get_rules("panoptic_train.json") == {"label-orphan"}
    assert "annotations/panoptic_train/absent.png" in result.get_message("absent.jpg", "label-missing")
    assert str(GRAY_ID) in result.get_message("unlisted.jpg", "label-malformed")
    for name in ("truncated.jpg", "absent.jpg"):  # valid boxes do not make the mask usable
        assert "label is unusable" in result.get_rows("quarantine", name)[0]["keep_refusal"]
    assert result.get_boxes("valid.jpg") == [(1, 10, 20, 40, 60), (7, 50, 20, 70, 40)]
    assert [box["crowd"] for box in result.get_sample("valid.png")["boxes"]] == [False, True]
    assert result.summary["annotations"]["train"]["clean"] == 9
    report = export(tmp_path / "out", "coco", tmp_path / "export", run_id=result.summary["run_id"])
    assert "panoptic_masks" in str(report["notes"])

    document.write_text(document.read_text().replace('"area": 5,', '"area": 1200,'))
    write_file(root / "annotations/panoptic_train/valid.png", mask[:100])
    rerun = check(root, tmp_path / "out", settings=settings)
    assert (rerun.get_rules("area.jpg"), rerun.get_rules("valid.jpg")) == (set(), {"label-malformed"})
    document.write_text(document.read_text().replace('"area": 1200,', '"area": 5,'))
    assert check(root, tmp_path / "out", settings=settings).get_rules("area.jpg") == {"label-nonstandard"}


def test_captions_are_read_from_their_document(check, tmp_path):
    annotations = [{"id": index, "image_id": "a", "caption": text} for index, text in enumerate(["A cat. ", "A pet."])]
    images = {f"train/{stem}.jpg": create_jpeg(stem) for stem in "ab"}
    result = check(
        create_layout(tmp_path / "set", images, {"annotations/captions_train.json": create_document("ab", annotations)})
    )
    sample = result.get_sample("a.jpg")
    assert (sample["caption"], sample["other_captions"], sample["boxes"]) == ("A cat.", ["A pet."], None)
    assert result.get_rules("b.jpg") == {"caption-empty"}


ALL_KINDS = "instances person_keypoints stuff captions labels image_info"


@pytest.mark.parametrize(
    ("prefixes", "settings", "expected"),
    [
        (ALL_KINDS, {}, "instances"),
        (ALL_KINDS, {"task": "pose"}, "person_keypoints"),
        (ALL_KINDS, {"coco.annotations": "stuff"}, "stuff"),
        ("labels image_info person_keypoints", {}, "person_keypoints"),
        ("boxes image_info", {}, "boxes"),
    ],
)
def test_one_kind_of_document_is_read_and_named(tmp_path, prefixes, settings, expected):
    names = [f"{prefix}_train.json" for prefix in prefixes.split()]
    create_layout(tmp_path, "train/a.jpg", {f"annotations/{name}": create_document("a", []) for name in names})
    plan = Plan(tmp_path, **settings)
    assert [(row["label"], row["label_rival"]) for row in plan.rows] == [
        (f"{tmp_path}/annotations/{expected}_train.json", None)
    ]
    assert f"read {expected}_train.json, and not" in plan.finding_text
    assert all(name in plan.finding_text for name in names)


def test_documents_of_different_or_absent_kinds_are_rejected(tmp_path):
    documents = {
        "train.json": create_document("a", [{"image_id": "a", "caption": "A cat."}]),
        "val.json": create_document("b", [{"image_id": "b", "bbox": [1, 2, 3, 4]}]),
    }
    create_layout(tmp_path, "train/a.jpg", "val/b.jpg", documents)
    with pytest.raises(UsageError, match=r"train\.json has captions and .*val\.json has objects"):
        Plan(tmp_path)
    with pytest.raises(UsageError, match=r"no file is called panoptic_\*"):
        Plan(tmp_path, **{"coco.annotations": "panoptic"})
