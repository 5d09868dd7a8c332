"""Tests that splitting JSON and extracting fields in compiled code agree with the `json` module."""

import json
import random

import duckdb
import pyarrow as pa
import pytest

from sanitizer import UsageError
from sanitizer.formats import json_stream
from sanitizer.formats.json_columns import extract_fields, find_plain_objects
from sanitizer.formats.json_stream import JsonStream

PLAIN_OBJECTS = [
    '{"id": 1, "bbox": [0, -1.5, 2e3, 4], "area": NaN, "note": "é \\" \\u00e9"}',
    '{\n "segmentation": [[1, 2], []],\n "id": "a",\n "crowd": true\n}',
    '{"segmentation": {"size": [2, 2], "counts": "a\\\\b"}, "id": null}',
    '{"attributes": {"id": 7}}',
    "{}",
]
OTHER_ELEMENTS = [
    '{"id": 1, "id": 2}',
    '{"id": 1, "\\u0069d": 2}',
    '{"id": "\\ud800"}',
    '{"parts": [{"id": 1}, {"id": 2}, {"id": 3}], "id": 4}',
    '{"note": "}, {}, {", "id": -Infinity}',
    "[{}, {}, {}]",
    "12.5",
]


def split_text(text, chunk_length):
    return (text[offset : offset + chunk_length] for offset in range(0, len(text), chunk_length))


def read_texts(text, chunk_length=1 << 20):
    batches = JsonStream(split_text(text, chunk_length), "x.json").iter_batches({"images": ["id"]})
    return [element for batch in batches for element in batch.texts]


def generate_mutations(text, rng, count):
    for _ in range(count):
        index = rng.randrange(len(text))
        yield text[:index] + rng.choice(["", *',:{}[]"\\0.e-\n\0', "nan"]) + text[index + rng.randrange(2) :]


def test_plain_objects_are_valid_and_have_the_fields_that_json_reads():
    rng = random.Random(0)
    elements = [*PLAIN_OBJECTS, *OTHER_ELEMENTS]
    texts = pa.array(elements + [text for element in elements for text in generate_mutations(element, rng, 1000)])
    is_plain = find_plain_objects(texts, ["id"])
    assert is_plain[: len(PLAIN_OBJECTS)].all()
    (ids,) = extract_fields(texts, is_plain, ["id"], duckdb.connect())
    expected = [json.loads(text).get("id") for text in texts.filter(is_plain).to_pylist()]
    assert list(map(json.loads, ids.filter(is_plain).to_pylist())) == expected


@pytest.mark.parametrize("chunk_length", [7, 300, 1 << 20])
def test_elements_are_split_at_their_boundaries(chunk_length):
    elements = random.Random(0).choices([*PLAIN_OBJECTS, *OTHER_ELEMENTS], k=100)
    assert read_texts('{"images": [' + " ,\n".join(elements) + '], "info": {}}', chunk_length) == elements


def test_plain_objects_are_not_parsed():
    text = f'{{"images": [{",".join(PLAIN_OBJECTS * 20)}]}}'
    batches = JsonStream(iter([text]), "x.json").iter_batches({"images": ["id"]})
    assert sum(batch.find_unparsed().sum() for batch in batches) == 98  # all but the first and the last


def test_syntax_errors_have_the_position_that_json_reports():
    for element in generate_mutations(PLAIN_OBJECTS[0], random.Random(0), 100):
        text = '{"images": [' + ",\n".join([*PLAIN_OBJECTS, element, *PLAIN_OBJECTS]) + "]}"
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            with pytest.raises(UsageError, match=f"line {error.lineno}, column {error.colno}:"):
                read_texts(text)
        else:
            assert len(read_texts(text)) == 11


@pytest.mark.parametrize("template", ['{{"points": [{}0]}}', '{{"counts": "{}"}}'])
@pytest.mark.parametrize("chunk_length", [50, 1 << 20])
def test_element_over_the_limit_is_refused(monkeypatch, template, chunk_length):
    monkeypatch.setattr(json_stream, "MAX_ELEMENT_LENGTH", 1000)
    assert len(read_texts(f'{{"images": [{template.format("1," * 490)}, {{}}]}}', chunk_length)) == 2
    for count in (500, 5000):
        with pytest.raises(UsageError, match=r"line 1, column 13: an element is over 64 MB$"):
            read_texts(f'{{"images": [{template.format("1," * count)}, {{}}]}}', chunk_length)
