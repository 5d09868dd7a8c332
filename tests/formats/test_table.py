"""Tests for reading CSV, JSON Lines and Parquet tables."""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sanitizer import UsageError
from sanitizer.formats.table import csv_file
from tests.support.datasets import write_file
from tests.support.images import create_jpeg
from tests.support.layouts import Plan

CSV = (
    "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,320,240,dog,120,60.5,200,180\nb.jpg,320,240,cat,1,2,30,40\n"
)
SEMICOLON_CSV = CSV.replace(",", ";").replace("60.5", "60,5")
RECORDS = [
    {"image": "a.jpg", "label": "dog", "bbox": [120, 60.5, 80, 119.5]},
    {"image": "b.jpg", "label": "cat", "bbox": [1, 2, 29, 38]},
]
BOXES = [[(1, 120, 60.5, 200, 180)], [(0, 1, 2, 30, 40)]]


@pytest.fixture
def root(tmp_path):
    for name in "abc":
        write_file(tmp_path / f"set/images/{name}.jpg", create_jpeg(name))
    return tmp_path / "set"


TABLES = {
    "tensorflow.csv": CSV,
    "excel.csv": "\ufeffsep=;\r\nMy boxes\r\n\r\n" + SEMICOLON_CSV.replace("\n", ";;\r\n") + ";;\r\n",
    "unicode.tsv": CSV.replace(",", "\t").encode("utf-16"),
    "mac.csv": CSV.replace("\n", "\r").replace("a.jpg", '"images\\a.jpg"'),
    "sized.csv": "Image Path,Label,x,y,Width,Height\na.jpg,dog,120,60.5,80,119.5\nb.jpg,cat,1,2,29,38\n",
    "kaggle.csv": 'image_id,bbox,class\na,"[120, 60.5, 80, 119.5]",dog\nb,"[1, 2, 29, 38]",cat\n',
    "rows.jsonl": "\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", [*TABLES, "rows.parquet"])
def test_table_variants_give_same_boxes(check, root, name):
    if name in TABLES:
        write_file(root / name, TABLES[name])
    else:
        pq.write_table(pa.Table.from_pylist(RECORDS), root / name)
    result = check(root / name)
    assert [result.get_boxes("a.jpg"), result.get_boxes("b.jpg")] == BOXES
    assert (result.summary["classes"], result.summary["rules"]) == ({"0": "cat", "1": "dog"}, {})


def test_malformed_row_quarantines_sample(check, root):
    rows = "b.jpg,320,240,cat,1,2\nc.jpg,320,240,,,,,\n,320,240,cat,1,2,3,4\ngone.jpg,320,240,cat,1,2,30,40\n"
    result = check(write_file(root / "train.csv", CSV + rows).parent)
    assert result.summary["format"] == "table"
    assert (result.get_sample("a.jpg")["split"], result.get_boxes("c.jpg")) == ("train", [])
    assert result.get_message("b.jpg", "label-malformed").startswith("Line 4: it does not have the header's 8 columns")
    assert (result.get_rules("gone.jpg"), result.counts["quarantined"]) == ({"image-missing"}, 3)


def test_open_images_table_gives_normalized_boxes_and_class_descriptions(check, root):
    write_file(root / "class-descriptions-boxable.csv", "/m/02,Tree\n/m/01,Ant\n")
    text = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\na,xclick,/m/01,1,0.25,0.5,0.5,1,1\n"
    result = check(write_file(root / "validation-annotations-bbox.csv", text))
    assert (result.get_boxes("a.jpg"), result.summary["classes"]["1"]) == ([(1, 80, 120, 160, 240)], "Ant")
    assert result.get_sample("a.jpg")["boxes"][0]["crowd"]


def test_unknown_columns_are_refused_unless_mapped(check, root):
    path = write_file(root / "x.csv", "pic,kind,l,t,r,b\na.jpg,4,0.25,0.25,0.5,0.5\n")
    with pytest.raises(UsageError, match=r"table\.columns"):
        check(path)
    columns = {"image": "pic", "class": "kind", "x_min": "l", "y_min": "t", "x_max": "r", "y_max": "b"}
    assert "box-convention" in check(path, settings={"table.columns": columns}).get_dataset_rules()
    assert check(path, settings={"table": {"columns": columns, "units": "shares"}}).get_boxes("a.jpg") == [
        (4, 80, 60, 160, 120)
    ]
    with pytest.raises(UsageError, match="did you mean 'kind'"):
        check(path, settings={"table.columns": columns | {"class": "kinds"}})


def test_unclosed_quote_is_refused(check, root):
    with pytest.raises(UsageError, match="line 2: a quote is never closed"):
        check(write_file(root / "x.csv", CSV.replace("dog", '"dog')))


def test_run_manifest_round_trips_as_source(check, yolo):
    yolo.add("background.jpg", label="")
    yolo.add("polygon.jpg", label="2 0.1 0.1 0.5 0.1 0.5 0.5 0.3 0.6 0.1 0.1\n")
    first = check(yolo.root)
    second = check(first.run.path("manifest"))
    columns = ["split", "image", "boxes"]
    assert second.run.manifest.select(columns).to_pylist() == first.run.manifest.select(columns).to_pylist()
    assert (second.summary["classes"], second.summary["rules"]) == (first.summary["classes"], {})


def test_directory_with_class_table_gives_image_classes(check, root):
    write_file(root / "train.csv", "image_id,label\na,cat\nb,dog\n")
    write_file(root / "sample_submission.csv", "image_id,label\nc,cat\n")
    assert [(row["key"], row["class_id"]) for row in check(root).tables["manifest"]] == [
        ("images/a.jpg", 0),
        ("images/b.jpg", 1),
    ]


@pytest.mark.parametrize("header", ["x_center,y_center,width,height", "cx,cy,w,h", "X Centre,Y Centre,Width,Height"])
def test_center_boxes_are_read_in_pixels_or_normalized(check, root, header):
    write_file(root / "train.csv", f"file,kind,{header}\na.jpg,4,160,120,80,120\n")
    result = check(root)
    assert (result.get_boxes("a.jpg"), result.get_dataset_rules()) == ([(4, 120, 60, 200, 180)], set())
    path = write_file(root / "train.csv", f"file,{header}\na.jpg,0.5,0.5,0.25,0.5\n")
    assert "box-convention" in check(path).get_dataset_rules()
    assert check(path, settings={"table.units": "shares"}).get_boxes("a.jpg") == [(0, 120, 60, 200, 180)]


def test_center_columns_can_be_mapped_and_bbox_takes_precedence(check, root):
    path = write_file(root / "x.csv", "file,x,y,w,h\na.jpg,160,120,80,120\n")
    result = check(path, settings={"table.columns": {"x_center": "x", "y_center": "y"}})
    assert result.get_boxes("a.jpg") == [(0, 120, 60, 200, 180)]
    write_file(path, 'file,cx,cy,width,height,bbox\na.jpg,9,9,320,240,"[120, 60, 80, 120]"\n')
    assert check(path).get_boxes("a.jpg") == [(0, 120, 60, 200, 180)]


@pytest.mark.parametrize("name", ["cat", "0"])
def test_empty_class_among_labeled_rows_is_missing_label(check, root, name):
    path = write_file(root / "x.csv", f"file,label\na.jpg,{name}\na.jpg,\nb.jpg, \nc.jpg,{name},extra\n")
    result = check(path)
    assert [result.get_rules(f"{stem}.jpg") for stem in "abc"] == [set(), {"label-missing"}, {"label-malformed"}]
    assert result.get_status("b.jpg") == "quarantined"
    assert "x.csv" in result.get_message("b.jpg", "label-missing")
    assert check(write_file(path, "file,label\na.jpg,\nb.jpg,\n")).counts["clean"] == 2


def test_manifest_with_unclassified_image_round_trips_clean(check, tmp_path):
    for name in ("cat/a.jpg", "b.jpg"):
        write_file(tmp_path / "pets" / name, create_jpeg(name))
    assert check(check(tmp_path / "pets").run.path("manifest")).counts["clean"] == 2


@pytest.mark.parametrize("columns", ["x0,y0,xend,yend", "startX,startY,endX,endY", "l,t,r,b", "row0,col0,row1,col1"])
def test_unused_columns_that_look_like_boxes_are_refused(root, columns):
    with pytest.raises(UsageError, match=f"{columns[:1]}.*--format images"):
        Plan(write_file(root / "x.csv", f"image,label,{columns}\na.jpg,cat,1,2,3,4\n"))


def test_other_numeric_columns_are_not_boxes(root):
    path = write_file(root / "x.csv", "image,label,gps_x,gps_y,age,fold\na.jpg,cat,1,2,3,4\n")
    assert Plan(path).classes == {0: "cat"}


@pytest.mark.parametrize(("text", "count"), [(CSV[:-10], 1), (CSV[:-10] + "\n", 0), (CSV[:-1], 0)])
def test_table_that_ends_within_a_row_is_a_read_error(root, text, count):
    assert len(Plan(write_file(root / "x.csv", text)).dataset.read_errors) == count


def test_table_without_rows_declares_its_split(root):
    write_file(root / "val.csv", CSV)
    write_file(root / "train.csv", CSV.partition("a.jpg")[0])
    assert Plan(root).dataset.declared_splits == ["train"]


def test_csv_line_numbers_span_batches(check, root, monkeypatch):
    monkeypatch.setattr(csv_file, "ROWS_PER_BATCH", 2)
    skipped = f"\n# note\n ,\n{CSV.splitlines()[0]}\n"
    path = write_file(root / "x.csv", CSV + skipped + 'b.jpg, 320, 240, "c,\nat", 5, 6, 70, 80\nc.jpg,320\n')
    result = check(path)
    assert (len(result.get_boxes("b.jpg")), result.summary["classes"]["0"]) == (2, "c,\nat")
    assert result.get_message("c.jpg", "label-malformed").startswith("Line 10: ")


def test_json_lines_column_may_mix_types(check, root):
    lines = [
        '{"image": "a.jpg", "label": 1, "bbox": [1, 2, 30, 40]}',
        '{"image": "c.jpg", "image": " b.jpg", "label": "1", "bbox": "(1, 2, 30, 40)"}',
        '{"image": "c.jpg", "label": 1, "bbox": [1, 2, 30, 40],}',
    ]
    result = check(write_file(root / "x.jsonl", "\n".join(lines) + "\n"))
    assert result.get_boxes("a.jpg") == result.get_boxes("b.jpg") == [(1, 1, 2, 31, 42)]
    assert [row["key"] for row in result.tables["quarantine"]] == ["x.jsonl#line 3"]


def test_parquet_column_types_give_same_boxes(check, root):
    columns = {
        "image": pa.array(["a.jpg"]).dictionary_encode(),
        "label": pa.array(["cat"], pa.large_string()),
        "xmin": pa.array([1], pa.uint8()),
        "ymin": pa.array([2.5], pa.float32()),
        "xmax": pa.array([Decimal("30.50")]),
        "ymax": pa.array(["40,5"]),
    }
    pq.write_table(pa.table(columns), root / "x.parquet")
    assert check(root / "x.parquet").get_boxes("a.jpg") == [(0, 1, 2.5, 30.5, 40.5)]
    pq.write_table(pa.table(columns | {"image": [b"pixels"]}), root / "x.parquet")
    with pytest.raises(UsageError, match="holds images themselves"):
        Plan(root / "x.parquet", format="table")
