"""A short run of the fuzzer on each label parser, and a check that it detects failures."""

import json

import pytest

from benchmarks.fuzz import mutate_bytes
from benchmarks.fuzz_labels import run_label_fuzzer
from benchmarks.fuzz_parsers import Parser, load_parsers

PARSERS = load_parsers()


@pytest.mark.parametrize("name", PARSERS)
def test_parser_raises_only_its_stated_refusals(name, tmp_path):
    assert run_label_fuzzer(PARSERS[name], mutate_bytes, 0, 60, tmp_path)["failed"] == 0


def test_fuzzer_distinguishes_refusals_from_failures(tmp_path):
    parser = Parser(lambda content: json.loads(content)["size"] + 1, [b'{"size": 1}'], (ValueError,))
    counts = run_label_fuzzer(parser, mutate_bytes, 0, 200, tmp_path)
    assert counts["failed"] == len(list(tmp_path.iterdir())) > 0
    assert counts["refused"] > 0
    assert counts["parsed"] > 0
