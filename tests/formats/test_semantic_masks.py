"""Tests for the semantic masks of Cityscapes, Ultralytics, VOC and SageMaker, and for the class tables of masks."""

import json

import pytest

from sanitizer.errors import UsageError
from sanitizer.formats.pairs.class_tables import find_class_table, pack_color
from tests.support.datasets import write_file
from tests.support.images import create_jpeg, create_mask
from tests.support.layouts import Plan, create_layout

YAML = "train: images/train\nval: images/val\n"


def get_label_names(plan):
    return [row["label"] and row["label"].rpartition("/")[2] for row in plan.rows]


def get_class_ids(result, split):
    return {int(key) for key, counts in result.summary["annotations"][split]["classes"].items() if counts["clean"]}


@pytest.mark.parametrize(
    ("class_count", "settings", "expected"),
    [(19, {}, "labelTrainIds"), (19, {"pairs.suffix": "_gtFine_labelIds"}, "labelIds"), (34, {}, "labelIds")],
)
def test_cityscapes_reads_one_rendering(tmp_path, class_count, settings, expected):
    renderings = ("color", "instanceIds", "instanceTrainIds", "labelIds", "labelTrainIds")
    masks = [f"gtFine/val/ulm/ulm_1_gtFine_{name}.png" for name in renderings]
    classes = {"classes.txt": "".join(f"class{index}\n" for index in range(class_count))}
    create_layout(tmp_path, "leftImg8bit/val/ulm/ulm_1_leftImg8bit.png", *masks, classes)
    assert get_label_names(Plan(tmp_path, **settings)) == [f"ulm_1_gtFine_{expected}.png"]


def test_unread_cityscapes_rendering_is_reported_with_its_suffix(tmp_path):
    masks = [f"gtFine/a_gtFine_{name}.png" for name in ("labelIds", "labelTrainIds")]
    plan = Plan(create_layout(tmp_path, "leftImg8bit/a_leftImg8bit.png", *masks))
    assert "--set pairs.suffix=_gtFine_labelIds" in plan.finding_text


def test_cityscapes_test_masks_may_hold_only_the_ignore_value(check, tmp_path):
    for split in ("val", "test"):
        write_file(tmp_path / f"set/leftImg8bit/{split}/{split}_leftImg8bit.jpg", create_jpeg(split))
        write_file(tmp_path / f"set/gtFine/{split}/{split}_gtFine_labelTrainIds.png", create_mask(split, (255,)))
    result = check(tmp_path / "set")
    assert [result.get_rules(f"{split}_leftImg8bit.jpg") for split in ("val", "test")] == [{"mask-all-ignored"}, set()]


def test_ultralytics_masks_are_checked_after_label_mapping(check, tmp_path):
    root = tmp_path / "set"
    cases = {"train/a": (0, 7, 8, 9), "train/unmapped": (7, 5), "train/ignored": (0,), "val/b": (7, 1, 255)}
    for name, values in cases.items():
        write_file(root / f"images/{name}.jpg", create_jpeg(name))
        write_file(root / f"annotations/{name}.png", create_mask(name, values))
    write_file(root / "images/train/unlabeled.jpg", create_jpeg("unlabeled"))
    mapping = "label_mapping: {-1: ignore_label, 0: ignore_label, 7: 0, 8: 1, 9: 1}\n"
    write_file(root / "data.yaml", f"{YAML}masks_dir: annotations\nnames: [road, car]\n{mapping}")
    result = check(root)
    assert {row["key"].rpartition("/")[2]: row["rules"] for row in result.tables["quarantine"]} == {
        "unmapped.jpg": ["mask-value"],
        "ignored.jpg": ["mask-all-ignored"],
        "unlabeled.jpg": ["label-missing"],
    }
    assert (result.summary["annotations"]["train"]["clean"], get_class_ids(result, "train")) == (2, {0, 1})


def test_ultralytics_binary_masks_need_a_mapping_for_255(check, tmp_path):
    for name in ("train/a", "val/b"):
        write_file(tmp_path / f"set/images/{name}.jpg", create_jpeg(name))
        write_file(tmp_path / f"set/masks/{name}.png", create_mask(name, (0, 255)))
    config = write_file(tmp_path / "set/data.yaml", f"{YAML}names: [crack]\n")
    result = check(tmp_path / "set", tmp_path / "out")
    assert (result.counts["clean"], result.summary["rules"]) == (0, {"mask-value": 2})
    assert "label_mapping: {255: 1}" in str(result.summary["dataset_findings"])
    write_file(config, config.read_text() + "label_mapping: {255: 1}\n")
    result = check(config, tmp_path / "out")
    assert (result.summary["passed"], result.summary["classes"]) == (True, {"0": "background", "1": "crack"})


def test_ultralytics_prefers_text_labels_unless_masks_dir_is_set(tmp_path):
    names = ("images/{}/a.jpg", "labels/{}/a.txt", "masks/{}/a.tif")
    create_layout(tmp_path, *(name.format(split) for name in names for split in ("train", "val")), {"data.yaml": YAML})
    assert get_label_names(Plan(tmp_path)) == ["a.txt"] * 2
    write_file(tmp_path / "data.yaml", f"{YAML}masks_dir: .\\masks\\\n")
    assert get_label_names(Plan(tmp_path)) == ["a.tif"] * 2
    assert get_label_names(Plan(tmp_path, task="detect")) == ["a.txt"] * 2
    write_file(tmp_path / "data.yaml", f"{YAML}masks_dir: masks\nlabel_mapping: {{7: road}}\n")
    with pytest.raises(UsageError, match="has `7: road`"):
        Plan(tmp_path)


@pytest.mark.parametrize(("prefix", "has_xml"), [("", False), ("VOC2012/", True)])
def test_voc_masks_follow_the_segmentation_lists(tmp_path, prefix, has_xml):
    files = {f"JPEGImages/{stem}.jpg": None for stem in ("a", "b", "unlisted", "unmasked", "boxes_only")}
    files |= {f"SegmentationClass/{stem}.png": None for stem in ("a", "b", "unlisted", "deleted", "orphan")}
    files |= {"ImageSets/Segmentation/train.txt": "a\r\nunmasked\r\ndeleted", "ImageSets/Main/val.txt": "a"}
    files |= {"ImageSets/Segmentation/val.txt": "JPEGImages/b.jpg SegmentationClass/b.png"}
    files |= {"SegmentationObject/a.png": None, "labelmap.txt": "# label:color\nbackground:0,0,0::\ncat:128,0,0::"}
    files |= {"Annotations/a.xml": "<annotation></annotation>"} if has_xml else {}
    create_layout(tmp_path / prefix, files)
    plan = Plan(tmp_path, **({"task": "segment"} if has_xml else {}))
    assert plan.samples == [
        f"None {prefix}JPEGImages/unlisted.jpg",
        f"None {prefix}SegmentationClass/orphan.png orphan",
        f"train {prefix}JPEGImages/a.jpg",
        f"train {prefix}JPEGImages/deleted.jpg missing",
        f"train {prefix}JPEGImages/unmasked.jpg unlabeled",
        f"val {prefix}JPEGImages/b.jpg",
    ]
    assert (plan.classes, plan.dataset.declared_splits) == ({0: "background", 1: "cat"}, ["train", "val"])


def create_job_line(stem, **other_fields):
    color_map = {"0": {"class-name": "BACKGROUND", "hex-color": "#ffffff"}}
    color_map["1"] = {"class-name": "crack", "hex-color": "#2ca02c"}
    record = {"source-ref": f"s3://absent/in/{stem}.jpg", "job-ref": f"s3://absent/job/annotations/output/{stem}.png"}
    return json.dumps(record | {"job-ref-metadata": {"internal-color-map": color_map}} | other_fields) + "\n"


def test_sagemaker_segmentation_job_is_checked_by_index_and_by_color(check, tmp_path):
    cases = {
        "indexed": (None, create_mask("a", palette=True)),
        "colored": (None, create_mask("b", [(255, 255, 255), (0x2C, 0xA0, 0x2C)])),
        "unknown": ("mask-value", create_mask("c", [(255, 255, 255), (9, 8, 7)])),
        "truncated": ("label-malformed", create_mask("d")[:90]),
        "absent": ("label-missing", None),
        "failed": ("label-missing", create_mask("e")),
    }
    lines = ""
    for stem, (_, content) in cases.items():
        write_file(tmp_path / f"in/{stem}.jpg", create_jpeg(stem))
        if content:
            write_file(tmp_path / f"job/annotations/output/{stem}.png", content)
        lines += create_job_line(
            stem, **({"job-ref-metadata": {"failure-reason": "expired"}} if stem == "failed" else {})
        )
    manifest = write_file(tmp_path / "job/manifests/output/output.manifest", lines)
    result = check(manifest, images=str(tmp_path / "in"), settings={"rules.mask-channels": "ignore"})
    assert {stem: result.get_rules(f"{stem}.jpg") for stem in cases} == {
        stem: {rule} - {None} for stem, (rule, _) in cases.items()
    }
    assert result.summary["classes"] == {"0": "BACKGROUND", "1": "crack"}
    assert [
        counts["clean"] for split in result.summary["annotations"].values() for counts in split["classes"].values()
    ] == [2, 2]


def test_sagemaker_masks_beside_other_results_are_reported_or_chosen(tmp_path):
    create_layout(tmp_path, "images/a.jpg", "annotations/output/a.png", {"a.manifest": create_job_line("a", label=1)})
    images = str(tmp_path / "images")
    assert 'sagemaker.attribute="job-ref"' in Plan(tmp_path, images=images).finding_text
    assert get_label_names(Plan(tmp_path, images=images, **{"sagemaker.attribute": "job-ref"})) == ["a.png"]
    write_file(tmp_path / "a.manifest", create_job_line("a", label=1) + create_job_line("b"))
    with pytest.raises(UsageError, match='masks of "job-ref", and others by "label"'):
        Plan(tmp_path, images=images)


COLORS = {pack_color(0, 0, 0): 0, pack_color(64, 0, 128): 1}


@pytest.mark.parametrize(
    ("name", "content", "expected_colors"),
    [
        ("classes.txt", "void\ncar, small\n", {}),
        ("class_names.txt", "__ignore__\nvoid\ncar, small", {}),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nvoid:0,0,0::\ncar, small:64,0,128::\n", COLORS),
        ("_classes.csv", 'Pixel Value, Class\n1, "car, small"\n0, void\n', {}),
        ("_classes.csv", "sep=;\r\nPixel Value;Class;\r\n0;void;\r\n;;\r\n1.0;car, small;".encode("utf-16"), {}),
        ("class_dict.csv", '\ufeffname,r,g,b\nvoid,0,0,0,extra\n"car, small",64.0, 0, 128\n', COLORS),
        ("label_colors.txt", "0 0 0\t\tvoid\n64 0 128\tcar, small\n", COLORS),
        ("id2label.json", '{"1": "car, small", "0": "void"}', {}),
    ],
)
def test_class_tables_give_names_and_colors(tmp_path, name, content, expected_colors):
    write_file(tmp_path / name, content)
    assert find_class_table([str(tmp_path)], [], set()) == ({0: "void", 1: "car, small"}, expected_colors)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("_classes.csv", "0,void\ncar,1\n", "line 2 of .* not a pixel value"),
        ("_classes.csv", "0,void\n0,car\n", "value 0 both 'car' and 'void'"),
        ("class_dict.csv", "name,r,g,b\nvoid,,0,0\ncar,1,2,3\n", "line 2 of .* not a name and an RGB color"),
        ("id2label.json", '["void"]', "must be an object"),
    ],
)
def test_invalid_class_table_is_rejected_with_its_cause(tmp_path, name, content, message):
    write_file(tmp_path / name, content)
    with pytest.raises(UsageError, match=message):
        find_class_table([str(tmp_path)], [], set())


def test_class_tables_beside_masks_are_found_and_compared(tmp_path):
    for split, name in (("train", "car"), ("valid", "bus")):
        table = {"_classes.csv": f"Pixel Value, Class\n0, background\n1, {name}"}
        create_layout(tmp_path / split, "a.jpg", "a_mask.png", table)
    write_file(tmp_path / "class_dict.csv", "name,r,g,b")
    plan = Plan(tmp_path)
    assert "class_dict.csv has no row with a name" in plan.finding_text
    assert (plan.format, plan.classes, plan.dataset.unread_files) == ("pairs", {0: "background", 1: "car"}, [])
    assert "calls class 1 'bus', not 'car'" in plan.finding_text


def test_object_masks_of_open_images_are_not_pairs(tmp_path):
    tables = {
        "annotations/train-annotations-bbox.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\n0a,/m/01g,0.1,0.5,0.1,0.5\n",
        "annotations/train-annotations-object-segmentation.csv": "MaskPath,ImageID,LabelName,BoxID,BoxXMin,BoxXMax,"
        "BoxYMin,BoxYMax\n0a_m01g_0123abcd.png,0a,/m/01g,0123abcd,0.1,0.5,0.1,0.5\n",
    }
    plan = Plan(create_layout(tmp_path, "images/train/0a.jpg", "masks/train/0a_m01g_0123abcd.png", tables))
    assert (plan.format, get_label_names(plan)) == ("table", ["train-annotations-bbox.csv"])
    assert "masks/train" in [group.directory for group in plan.dataset.unread_files]


@pytest.mark.parametrize(("image_directory", "label_directory"), [("train/images", "train/labels"), ("train", "train")])
def test_masks_directory_does_not_replace_text_labels_of_a_split(tmp_path, image_directory, label_directory):
    config = {"data.yaml": f"train: ../{image_directory}\n"}
    root = create_layout(
        tmp_path / "set", f"{image_directory}/a.jpg", f"{label_directory}/a.txt", "masks/a.png", config
    )
    assert get_label_names(Plan(root, format="yolo")) == ["a.txt"]
