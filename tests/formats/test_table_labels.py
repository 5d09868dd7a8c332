"""Tables whose labels describe whole images: classes, lists of classes, captions and Hugging Face metadata."""

import json

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sanitizer import UsageError
from sanitizer.export import export
from sanitizer.formats.table.cells import split_classes
from sanitizer.formats.table.rows import open_table
from tests.support.datasets import write_file
from tests.support.images import create_jpeg
from tests.support.layouts import Plan, create_layout


def write_images(directory, stems):
    for stem in stems:
        write_file(directory / f"{stem}.jpg", create_jpeg(f"{directory.name} {stem}"))


def write_json_lines(path, records):
    return write_file(path, "".join(json.dumps(record) + "\n" for record in records))


def get_quarantine_rules(result):
    return {row["key"]: row["rules"] for row in result.tables["quarantine"]}


SINGLE_LABEL_TABLES = {
    "train.txt": "a.jpg frame\r\n# comment\r\nb c.jpg\tdog\r\n",
    "headerless.csv": "My labels\na.jpg;frame\nb c.jpg;dog\n",
    "reversed.csv": "frame,a.jpg\ndog,b c.jpg\n",
    "one_hot.csv": "image,fold,frame,dog\na.jpg,0,1.0,0.0\nb c.jpg,1,0.0,1.0\n",
    "named.csv": "image,name,frame,dog\na.jpg,A,1,0\nb c.jpg,B,0,1\n",
    "booleans.jsonl": '{"image": "a.jpg", "frame": true, "dog": false}\n{"image": "b c.jpg", "dog": true}\n',
    "_classes.csv": "filename, frame, dog\na.jpg, 1, 0\nb c.jpg, 0, 1\n",
    "lists.csv": "image,labels\na.jpg,['frame']\nb c.jpg,dog\n",
}


@pytest.mark.parametrize("name", SINGLE_LABEL_TABLES)
def test_table_forms_give_same_single_classes(tmp_path, name):
    plan = Plan(create_layout(tmp_path, "a.jpg", "b c.jpg", {name: SINGLE_LABEL_TABLES[name]}) / name)
    assert [(row["key"], row["class_name"]) for row in plan.rows] == [("a.jpg", "frame"), ("b c.jpg", "dog")]
    assert (plan.format, set(plan.classes.values()), plan.dataset.is_multi_label) == ("table", {"frame", "dog"}, False)


def test_imagenet_lists_give_splits_and_ids_unless_images_have_darknet_labels(tmp_path):
    create_layout(tmp_path, "train/n01/a.JPEG", "val/b.JPEG", {"train.txt": "n01/a.JPEG 7\n", "val.txt": "b.JPEG 65\n"})
    assert [(row["split"], row["class_number"]) for row in Plan(tmp_path).rows] == [("train", 7), ("val", 65)]
    assert Plan(create_layout(tmp_path, "val/b.txt") / "val.txt").format == "darknet"


@pytest.mark.parametrize("row", ["a.jpg,1,2,30,40,cat", "a.jpg 1,2,30,40,0", "a.jpg masks/a.png"])
def test_headerless_rows_that_are_not_one_label_are_refused(tmp_path, row):
    with pytest.raises(UsageError, match=r"has no header.*column2"):
        Plan(create_layout(tmp_path, "a.jpg", {"x.csv": row}) / "x.csv")


def test_integer_among_class_names_is_name_and_second_class_is_conflict(tmp_path):
    text = "image,label\na.jpg,cat\nb.jpg,747\nc.jpg,cat\nc.jpg,747\n"
    rows = Plan(create_layout(tmp_path, {"x.csv": text}) / "x.csv").rows
    assert [(row["class_number"], row["label_rival"]) for row in rows] == [(None, None), (None, None), (None, "c.jpg")]


@pytest.mark.parametrize(
    ("text", "separator", "expected"),
    [
        ("a b| c;d", None, ["a b", "c", "d"]),
        ("['a', \"it's\"]", None, ["a", "it's"]),
        ("[16  0]", None, ["16", "0"]),
        ("tench, Tinca", None, ["tench, Tinca"]),
        ("haze primary", " ", ["haze", "primary"]),
        ("[]", None, []),
        ("", None, None),
    ],
)
def test_class_cell_is_split(text, separator, expected):
    assert split_classes(text, separator) == expected


def test_multi_label_classes_reach_manifest_counts_conflicts_and_exports(check, tmp_path):
    root = tmp_path / "set"
    write_images(root / "train", "abcdef")
    write_images(root / "valid", "a")
    write_file(root / "train/g.jpg", (root / "train/f.jpg").read_bytes())
    rows = "a.jpg, 1, 1, 0\nb.jpg, 0, 1, 0\nc.jpg, 0, 0, 0\nd.jpg, 0, 2, 0\nf.jpg, 1, 1, 0\ng.jpg, 1, 0, 1\n"
    write_file(root / "train/_classes.csv", "filename, top, boxer, name\n" + rows)
    write_file(root / "valid/_classes.csv", "filename, boxer, top\na.jpg, 0, 1\n")
    result = check(root)
    expected = [([0, 1], ["top", "boxer"]), ([1], ["boxer"]), ([], [])]
    assert [(row["class_ids"], row["class_names"]) for row in result.tables["manifest"][:3]] == expected
    assert {row["class_id"] for row in result.tables["manifest"]} == {None}
    assert result.get_sample("valid/a.jpg")["class_ids"] == [0]
    assert result.get_message("d.jpg", "label-malformed") == 'Line 5: the column "boxer" has "2", not 0 or 1.'
    assert result.get_rules("e.jpg") == {"label-missing"}
    assert "duplicate-conflict" in result.get_rules("g.jpg")
    classes = result.summary["annotations"]["train"]["classes"]
    assert {class_id: counts["discovered"] for class_id, counts in classes.items()} == {"0": 3, "1": 3, "2": 1}
    assert classes["1"]["clean"] == sum(1 in row["class_ids"] for row in result.tables["manifest"])

    export(result.out, "sagemaker", tmp_path / "sagemaker", run_id=result.run.run_id)
    lines = list(map(json.loads, (tmp_path / "sagemaker/train.manifest").read_text().splitlines()))
    assert [line["class"] for line in lines[:3]] == [[0, 1], [1], []]
    assert lines[0]["class-metadata"]["class-map"] == {"0": "top", "1": "boxer"}
    with pytest.raises(UsageError, match="multi-label"):
        export(result.out, "yolo", tmp_path / "yolo", run_id=result.run.run_id)
    reread = check(result.run.path("manifest")).tables["manifest"]
    assert [row["class_ids"] for row in reread] == [row["class_ids"] for row in result.tables["manifest"]]


def test_multi_label_setting_joins_rows_and_keeps_captions(check, tmp_path):
    write_images(tmp_path / "set", "abcd")
    columns = {
        "file": ["a.jpg", "a.jpg", "b.jpg", "c.jpg", "d.jpg"],
        "labels": [[7], [2, 7], None, [0, 1, 0], [-1]],
        "text": ["one", "two", "three", "four", None],
    }
    pq.write_table(pa.table(columns), tmp_path / "set/x.parquet")
    result = check(tmp_path / "set/x.parquet", settings={"table.multi_label": True})
    sample = result.get_sample("a.jpg")
    assert (sample["class_ids"], sample["caption"], sample["other_captions"]) == ([2, 7], "one", ["two"])
    assert get_quarantine_rules(result) == {
        "b.jpg": ["label-missing"],
        "c.jpg": ["label-malformed"],
        "d.jpg": ["class-unknown"],
    }
    assert "caption-empty" in result.get_rules("d.jpg")


def test_rare_list_does_not_make_dataset_multi_label(tmp_path):
    text = "image,label\na.jpg,cat|dog\n" + "".join(f"{index}.jpg,cat\n" for index in range(100))
    dataset = Plan(create_layout(tmp_path, {"x.csv": text}) / "x.csv").dataset
    (label,) = dataset.label_reader.parse([b'2\x1ffalse\x1f{"classes":["cat","dog"]}']).to_pylist()
    assert "table.multi_label=true" in label["label_problems"][0]["message"]


def test_metadata_objects_give_boxes_and_class_names(check, tmp_path):
    root = tmp_path / "set/data"
    objects = {"bbox": [[120, 60, 80, 120], [1, 2, 30, 40]], "categories": ["dog", "cat"]}
    records = [
        {"file_name": "a.jpg", "objects": objects, "text": "two pets"},
        {"file_name": "b.jpg", "objects": {"bbox": [], "categories": []}, "text": ""},
        {"file_name": "c.jpg", "objects": objects | {"categories": ["dog"]}, "text": "one pet"},
    ]
    write_images(root / "train", "abcd")
    write_images(root / "test", "a")
    write_json_lines(root / "train/metadata.jsonl", records)
    write_json_lines(root / "test/metadata.jsonl", records[:1])
    result = check(root.parent)
    assert (
        result.get_boxes("train/a.jpg") == result.get_boxes("test/a.jpg") == [(1, 120, 60, 200, 180), (0, 1, 2, 31, 42)]
    )
    assert [(row["split"], row["caption"], row["warnings"]) for row in result.tables["manifest"]] == [
        ("test", "two pets", []),
        ("train", "two pets", []),
        ("train", "", ["caption-empty"]),
    ]
    assert get_quarantine_rules(result) == {
        "data/train/c.jpg": ["label-malformed"],
        "data/train/d.jpg": ["label-missing"],
    }
    write_file(root / "test/metadata.csv", "file_name,text\n")
    with pytest.raises(UsageError, match="holds both"):
        Plan(root.parent)


def test_metadata_at_root_gives_splits_and_captions(check, tmp_path):
    root = tmp_path / "set"
    write_images(root / "train", "ab")
    write_images(root / "test", "a")
    write_file(root / "metadata.csv", 'file_name,text\ntrain/a.jpg,"A ""b"",\nc"\ntrain/b.jpg,\ntest\\a.jpg,1.50\n')
    result = check(root)
    assert [(row["split"], row["caption"]) for row in result.tables["manifest"]] == [
        ("test", "1.50"),
        ("train", 'A "b",\nc'),
    ]
    assert get_quarantine_rules(result) == {"train/b.jpg": ["caption-empty"]}


def test_dataset_card_names_classes_of_metadata(tmp_path):
    card = "---\ndataset_info:\n  features:\n  - name: label\n    dtype: {class_label: {names: [dog, cat]}}\n---\n"
    create_layout(tmp_path, "train/a.jpg", {"README.md": card, "train/metadata.csv": "file_name,label\na.jpg,1\n"})
    assert Plan(tmp_path).classes == {0: "dog", 1: "cat"}


def test_point_among_decimal_commas_is_ambiguous(tmp_path):
    text = "```csv\nfile;xmin;ymin;xmax;ymax\na.jpg;1,5;2;30;40\nb.jpg;1;2;1.024;40\n```\n"
    table = open_table(str(write_file(tmp_path / "x.csv", text)), None)
    (batch,) = table.read_batches(table.index_by_role, duckdb.connect())
    assert batch.errors.is_valid().to_pylist() == [False, True]


@pytest.mark.parametrize(
    ("text", "expected", "advice"),
    [
        ("id,image,breed\n1,a.jpg,pug\n", '"breed"', "table.columns"),
        ("image,bottle,label,can\na.jpg,1,0,0\n", '"bottle"', "table.class_columns"),
    ],
)
def test_unread_label_columns_are_reported(tmp_path, text, expected, advice):
    plan = Plan(create_layout(tmp_path, "a.jpg", {"a.csv": text}) / "a.csv")
    assert f"were not read: {expected}" in plan.finding_text
    assert advice in plan.finding_text


@pytest.mark.parametrize(
    ("label", "files", "names"),
    [("n02", {}, ["n01", "n02"]), ("0", {}, ["n01", "n02"]), ("1", {"classes.txt": "n02\nn01\n"}, ["n02", "n01"])],
)
def test_class_directories_are_read_beside_a_validation_list(check, tmp_path, label, files, names):
    write_images(tmp_path / "set", ["train/n01/a", "train/n02/a", "val/b"])
    result = check(create_layout(tmp_path / "set", {"val.txt": f"b.jpg {label}\n"} | files))
    assert (list(result.summary["classes"].values()), result.summary["failed_gates"]) == (names, [])
    samples = [result.get_sample(key) for key in ("train/n01/a.jpg", "train/n02/a.jpg", "val/b.jpg")]
    expected = ["n01", "n02", "n02" if label == "n02" else "n01"]
    assert [(row["split"], names[row["class_id"]]) for row in samples] == [
        *zip(["train", "train", "val"], expected, strict=True)
    ]


def test_validation_ids_from_one_are_refused_beside_class_directories(tmp_path):
    create_layout(tmp_path, "train/n01/a.jpg", "train/n02/a.jpg", "val/b.jpg", {"val.txt": "b.jpg 1\n"})
    with pytest.raises(UsageError, match="nor their indices from 0"):
        Plan(tmp_path)


def test_flickr8k_captions_are_read(check, tmp_path):
    write_images(tmp_path / "set/Flicker8k_Dataset", ["a"])
    text = "a.jpg#0\tA dog , wet , runs on grass .\na.jpg#1\tA brown dog is running .\na.jpg#2\t\n"
    result = check(create_layout(tmp_path / "set", {"Flickr8k_text/Flickr8k.token.txt": text}))
    assert result.get_sample("a.jpg")["caption"] == "A dog , wet , runs on grass ."
