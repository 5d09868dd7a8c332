import csv
import io

import pyarrow as pa
import pytest

from sanitizer.publish.csv_writer import HEADER, encode_csv_rows
from sanitizer.schemas import QUARANTINE_CSV

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1", "a\r=1", 'a;"=1', "a\t@b", ";;=1"]


def build_csv(texts):
    rows = [dict.fromkeys(QUARANTINE_CSV.names, text) | {"rules": ["image-empty"]} for text in texts]
    return (HEADER + encode_csv_rows(pa.Table.from_pylist(rows, QUARANTINE_CSV))).decode()


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_is_a_formula_with_any_separator(separator):
    cells = [
        cell for row in csv.reader(io.StringIO(build_csv(FORMULAS), newline=""), delimiter=separator) for cell in row
    ]
    assert len(cells) > len(FORMULAS)
    assert [cell for cell in cells if cell.lstrip(' \t"').startswith(tuple("=+-@"))] == []


def test_text_without_formula_is_unchanged():
    texts = ["a-b=c.jpg", 'say "a, b".jpg', "two\nlines.jpg", "é.jpg"]
    assert [row["key"] for row in csv.DictReader(io.StringIO(build_csv(texts), newline=""))] == texts


def test_run_escapes_file_name_that_is_a_formula(check, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/=1+1.jpg").touch()
    with open(check(tmp_path / "photos", format="images").run.path("quarantine_csv"), newline="") as file:
        assert [(row["key"], row["rules"]) for row in csv.DictReader(file)] == [("'=1+1.jpg", "image-empty")]
