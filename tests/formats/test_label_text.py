"""Tests for parsing YOLO and Darknet label files."""

import random

import pytest

from sanitizer.formats.label_problems import MAX_PROBLEMS_PER_KIND
from sanitizer.formats.label_text import parse_labels

TEXT = "1 0.5 0.5 0.25 0.5\n0 0.125 1 0.75 0.375\n"
ROWS = [[1, 0.5, 0.5, 0.25, 0.5], [0, 0.125, 1, 0.75, 0.375]]


def parse_files(*files):
    return parse_labels([file.encode() if isinstance(file, str) else file for file in files]).to_pylist()


def get_rows(facts):
    return [[row["class_id"], *row["values"]] for row in facts["annotations"]]


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.strip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r\r\n"),
        TEXT.replace(" ", "\t"),
        "\n  " + TEXT.replace(" ", "   ").replace("\n", " \n\t\n"),
        "+1 .5 +0.5 2.5e-1 5E-01\n00 0.125 1. 0.750 0.375",
    ],
)
def test_standard_text_variants_have_no_problem(text):
    (facts,) = parse_files(text)
    assert (get_rows(facts), facts["label_problems"]) == (ROWS, [])


@pytest.mark.parametrize(
    ("text", "deviation"),
    [
        ("\ufeff" + TEXT, "Line 1 has a byte-order mark"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (("\ufeff" + TEXT).encode("utf-16-be"), "UTF-16"),
        (TEXT.replace(" ", ","), "commas"),
        (TEXT.replace(" ", ", "), "commas"),
        (TEXT.replace(" ", ",").replace("\n", ",,\n") + ",,,,\n", "commas"),
        (TEXT.replace(".", ","), "decimal commas"),
        (TEXT.replace(".", ",").replace(" ", ";"), "semicolons"),
        (TEXT.replace(".", ",").replace(" ", "\t"), "decimal commas"),
        ('1,"0,5","0,5","0,25","0,5"\n0,"0,125",1,"0,75","0,375"', "decimal commas"),
        ('"1 0.5 0.5 0.25 0.5"\n"0 0.125 1 0.75 0.375"', "quotes"),
        (TEXT.replace("\n0 ", "\n0.0 "), "Line 2 has a class with a decimal point"),
        (TEXT.replace("\n0 ", "\n0.000000e+00 "), "a class with a decimal point"),
        ("# boxes\n" + TEXT.replace("\n", " # cat\n"), "a comment"),
        ("class x_center y_center width height\n" + TEXT, "a heading"),
        ("sep=,\nclass_id,cx,cy,w,h\n" + TEXT, "a heading"),
        (TEXT.replace(" ", "\u00a0"), "invisible"),
        (TEXT.replace("\n0", "\n\ufeff0") + "\x1a", "Line 2 has invisible"),
        (TEXT.replace("5", "\uff15"), "look-alike"),
    ],
)
def test_unambiguous_deviation_is_parsed_and_reported_as_nonstandard(text, deviation):
    (facts,) = parse_files(text)
    assert get_rows(facts) == ROWS
    assert {problem["kind"] for problem in facts["label_problems"]} == {"nonstandard"}
    assert any(deviation in problem["message"] for problem in facts["label_problems"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 nan 0.5 0.2 0.2", "column 2 is nan, probably from dividing"),
        ("0 0.5 0.5 -Inf 0.2", "column 4 is -Inf"),
        ("cat 0.5 0.5 0.2 0.2", "the class is 'cat', where its number"),
        ("label_box 10 20 30 40 x", "column 1 is 'label_box'"),
        ("0,0.5,,0.2,0.2", "column 3 is empty"),
        ("0 0.5 0.5 0.2 #DIV/0!", "column 5 is '#DIV/0!'"),
        ("0 50% 0.5 0.2 0.2", "column 2 is '50%'"),
        ("0 0.5 0.5 0.2 0.20.3", "column 5 is '0.20.3'"),
        ("0 0x1 1_0 0.2 0.2", "column 2 is '0x1'"),
        ("0 \u0660.5 0.5 0.2 0.2", "column 2"),
    ],
)
def test_malformed_line_is_reported_and_other_lines_are_kept(line, cause):
    (facts,) = parse_files(TEXT.replace("\n", f"\n{line}\n", 1))
    (problem,) = facts["label_problems"]
    assert (problem["kind"], problem["line"]) == ("malformed", 2)
    assert problem["message"].startswith(f"Line 2: {cause}")
    assert (get_rows(facts), [row["line"] for row in facts["annotations"]]) == (ROWS, [1, 3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bytes(64), "interrupted write"),
        (TEXT.encode("utf-16-le"), "UTF-16"),
        ("version https://git-lfs.github.com/spec/v1\nsize 38\n", "git lfs pull"),
        ("{\\rtf1\\ansi 1 0.5 0.5 0.25 0.5}", "plain text"),
        ("<annotation></annotation>", "XML"),
        ('{"shapes": []}', "JSON"),
    ],
)
def test_other_file_type_is_malformed_and_identified(content, cause):
    (facts,) = parse_files(content)
    (problem,) = facts["label_problems"]
    assert (problem["kind"], get_rows(facts)) == ("malformed", [])
    assert cause in problem["message"]


@pytest.mark.parametrize("filler", [" ", "1", ",", '"', "1,", "x "])
@pytest.mark.parametrize("prefix", ["class", "sep=", "0 "])
def test_very_long_line_gives_short_messages(prefix, filler):
    (facts,) = parse_files(f"{prefix}{filler * 100_000}?1")
    assert "malformed" in [problem["kind"] for problem in facts["label_problems"]]
    assert all(len(problem["message"]) < 200 for problem in facts["label_problems"])


def test_problem_count_per_file_is_bounded():
    assert len(parse_files("words\n" * 1000)[0]["label_problems"]) == MAX_PROBLEMS_PER_KIND


def test_random_bytes_parse_without_affecting_other_files():
    rng = random.Random(0)
    fragments = [
        *(bytes([byte]) for byte in b'0159 .,;"#e-+\t\r\n\0\xff\x0b'),
        b"\xef\xbb\xbf",
        b"e999",
        b"nan",
        b"\xc2\x85",
    ]
    files = [b"".join(rng.choices(fragments, k=rng.randrange(12))) for _ in range(3000)]
    batch_facts = parse_files(*(file for damaged in files for file in (damaged, TEXT)))
    assert all(get_rows(facts) == ROWS for facts in batch_facts[1::2])
    assert batch_facts[:400:2] == [parse_files(file)[0] for file in files[:200]]
    assert parse_files() == []
