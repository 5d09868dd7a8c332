"""Tests for reading Pascal VOC datasets."""

import pytest

from tests.support.datasets import write_file
from tests.support.images import HEIGHT, WIDTH, create_jpeg

BNDBOX = "<bndbox><xmax>200</xmax><xmin> 120 </xmin><ymin>60.5</ymin><ymax>180</ymax></bndbox>"
CORNERS = (120, 60.5, 200, 180)


def create_xml(name="cat", body=BNDBOX, width=WIDTH, height=HEIGHT):
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><filename>stale.jpg</filename><object>{body}<name>{name}</name></object>{size}</annotation>"


def write_sample(root, name, label, images="JPEGImages", labels="Annotations"):
    write_file(root / images / f"{name}.jpg", create_jpeg(name))
    if label is not None:
        write_file(root / labels / f"{name}.xml", label)


def test_each_xml_variant_gets_expected_rules(check, tmp_path):
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
    bomb = f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]>' + create_xml("&e9;")
    cases = {
        "part": (None, create_xml(body=f"<part><name>head</name>{BNDBOX.replace('200', '130')}</part>{BNDBOX}")),
        "utf16": (None, create_xml().encode("utf-16")),
        "comma": (None, create_xml(body=BNDBOX.replace("60.5", "60,5"))),
        "namespace": (None, create_xml().replace("<annotation>", '<annotation xmlns="urn:x">')),
        "size_zero": ("size-missing", create_xml(width=0, height=0)),
        "resized": ("size-mismatch", create_xml(width=640)),
        "truncated": ("label-malformed", create_xml()[:-30]),
        "empty": ("label-malformed", ""),
        "bomb": ("label-malformed", bomb),
        "bomb16": ("label-malformed", bomb.encode("utf-16")),
        "word": ("label-malformed", create_xml(body=BNDBOX.replace("200", "wide"))),
        "two_boxes": ("label-malformed", create_xml(body=BNDBOX * 2)),
        "nameless": ("label-malformed", create_xml("")),
        "swapped": ("box-empty", create_xml(body=BNDBOX.replace("200", "100"))),
        "no_xml": ("label-missing", None),
    }
    for name, (_, label) in cases.items():
        write_sample(tmp_path / "voc", name, label)
    write_file(tmp_path / "voc/Annotations/orphan.xml", create_xml())
    result = check(tmp_path / "voc")
    assert {name: result.get_rules(f"{name}.jpg") for name in cases} == {
        name: {rule} - {None} for name, (rule, _) in cases.items()
    }
    assert [result.get_boxes(row["key"]) for row in result.tables["manifest"]] == [[(0, *CORNERS)]] * 5
    assert (result.get_rules("orphan.xml"), result.summary["classes"]) == ({"label-orphan"}, {"0": "cat"})
    assert (
        check(tmp_path / "voc", settings={"rules.label-malformed": "fix"}).get_status("truncated.jpg") == "quarantined"
    )


@pytest.mark.parametrize(
    ("images", "labels", "split"),
    [
        ("images", "annotations", None),
        ("pics", "xmls", None),
        ("", "", None),
        ("train", "train", "train"),
        ("images/val", "labels/val", "val"),
        ("test/imgs", "test/annots", "test"),
        ("VOCdevkit/VOC2007/JPEGImages", "VOCdevkit/VOC2007/Annotations", None),
        ("images", "annotations/xmls", None),
        ("Data/CLS-LOC/train/n01", "Annotations/CLS-LOC/train/n01", "train"),
    ],
)
def test_common_layouts_are_detected_with_their_split(check, tmp_path, images, labels, split):
    write_sample(tmp_path / "set", "a", create_xml(), images, labels)
    if labels == "annotations/xmls":
        write_file(tmp_path / "set/annotations/trimaps/a.png", b"")
    result = check(tmp_path / "set")
    assert result.summary["format"] == "voc"
    assert (result.get_sample("a.jpg")["split"], result.counts["discovered"]) == (split, 1)


def test_image_sets_give_splits_except_trainval_and_class_lists(check, tmp_path):
    root = tmp_path / "voc"
    for name in ("a.1", "b", "unlisted"):
        write_sample(root, name, create_xml())
    write_file(root / "Annotations/deleted.xml", create_xml())
    write_file(root / "SegmentationClass/b.png", b"")
    lists = {"train": "\ufeffa.1\r\ndeleted\r\n\r\n", "val": "b\nnever", "trainval": "a.1\nb\n", "cat_train": "a.1 1\n"}
    for name, content in lists.items():
        write_file(root / f"ImageSets/Main/{name}.txt", content)
    result = check(root)
    assert [(row["key"], row["split"]) for row in result.tables["manifest"]] == [
        ("JPEGImages/a.1.jpg", "train"),
        ("JPEGImages/b.jpg", "val"),
        ("JPEGImages/unlisted.jpg", None),
    ]
    assert [(row["split"], row["rules"]) for row in result.tables["quarantine"]] == [
        ("train", ["image-missing"]),
        ("val", ["image-missing"]),
    ]


def test_classes_follow_label_map_or_else_alphabetical_order(check, tmp_path):
    for name in ("zebra", "ant", "cat"):
        write_sample(tmp_path / "voc", name, create_xml(name))
    assert check(tmp_path / "voc").summary["classes"] == {"0": "ant", "1": "cat", "2": "zebra"}
    write_file(tmp_path / "voc/labelmap.txt", "# label:color_rgb:parts:actions\nzebra:0,0,0::\nant:1,1,1::\n")
    result = check(tmp_path / "voc", settings={"voc.one_based": True})
    assert (result.get_boxes("ant.jpg"), result.get_rules("cat.jpg")) == ([(1, 119, 59.5, 200, 180)], {"class-unknown"})


def test_samples_are_discovered_in_many_directories(check, tmp_path):
    for index in range(50):
        write_file(tmp_path / f"set/c{index}/a.jpg", b"")
        write_file(tmp_path / f"set/c{index}/a.xml", create_xml())
    write_file(tmp_path / "set/test/no_xml.jpg", b"")
    assert check(tmp_path / "set").counts["discovered"] == 51
