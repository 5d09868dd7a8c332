"""`decisions.csv` as spreadsheets and people save it."""

import csv
import io

import pytest

from sanitizer.decisions.csv_file import DecisionFile, encode_decisions, parse_decisions
from sanitizer.errors import UsageError
from sanitizer.model import Decision

TEXTS = ["=1+1", "'=1", "-1", "a;@b", "a,+b", "a\n=1", 'a;"=1', "0001", "1-2", "TRUE", "1.E5", "./a.jpg", "é, è.jpg"]


def parse_rows(data):
    return [decision._replace(line=0) for decision in parse_decisions(data, "decisions.csv").decisions]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_text_round_trips_and_is_never_a_formula_or_number(delimiter):
    decisions = [Decision(text, "keep", ("a", "b"), text, text, "1" * 32, "12345678901234e5") for text in TEXTS]
    data = encode_decisions(DecisionFile(decisions, delimiter))
    assert parse_rows(data) == decisions
    assert data.startswith(b"\xef\xbb\xbf")
    for spreadsheet_delimiter in ",;\t":
        rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=spreadsheet_delimiter)
        assert [cell for row in rows for cell in row if cell.lstrip(' "').startswith(tuple("=+-@"))] == []
    for row in csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter):
        for column in ("sample", "split", "digest", "annotation_digest"):
            assert row[column].startswith(("./", "hash:", "é"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_resaved_file_keeps_added_columns(encoding):
    text = "sep=;\r\nReviewer;Decision ; SAMPLE;Rules\r\n;;;\r\nZoë; Keep; a.jpg ;x, y\r\n;drop;b.jpg\r\n"
    file = parse_decisions(text.encode(encoding), "decisions.csv")
    expected = [
        Decision("a.jpg", "keep", ("x", "y"), extra_cells=("Zoë",)),
        Decision("b.jpg", "drop", extra_cells=("",)),
    ]
    assert [decision.line for decision in file.decisions] == [4, 5]
    assert parse_rows(encode_decisions(file)) == expected
    assert "annotation_digest;Reviewer" in encode_decisions(file).decode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a.jpg,keep\n", "line 1: the header must have"),
        (b'sample,decision,note\na.jpg,keep,"two\nlines"\nb.jpg,kep\n', "line 4: decision is 'kep'"),
        (b"sample,decision\n,drop\n", "line 2: sample is empty"),
        (b"sample,decision,digest\na.jpg,keep,1.2E+31\n", "line 2: '1.2E\\+31' is not a digest"),
        (b"sample,decision,note\na.jpg,keep,a,b\n", "line 2: the row has over 3 cells"),
        (b'sample,decision,note\na.jpg,keep,"open\nb.jpg,drop,\n', "line 2: the row is not valid CSV"),
        (b"sample,decision\na.jpg,keep\ncaf\xe9.jpg,drop\n", "line 3: the text is not UTF-8"),
    ],
)
def test_invalid_row_is_reported_with_its_line(data, message):
    with pytest.raises(UsageError, match=message):
        parse_rows(data)
