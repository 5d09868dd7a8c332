"""A short run of the fuzzer, and checks that it detects failures."""

import random
import subprocess
import sys
from pathlib import Path

from benchmarks import fuzz
from sanitizer.decode.jpeg.scan import ScanParser
from tests.support.images import create_jpeg


def test_short_fuzzer_run_finds_no_failure(tmp_path):
    command = [sys.executable, "-m", "benchmarks.fuzz", "jpeg", "png", "other", "--count", "4000", "--data", tmp_path]
    process = subprocess.run(command, cwd=Path(fuzz.__file__).parent.parent, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout + process.stderr[-2000:]
    assert process.stdout.count("'accepted'") == process.stdout.count("'corrupt'") == 3


def test_fuzzer_counts_an_exception_as_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(ScanParser, "parse_scan", lambda *arguments: [][0])
    assert (
        fuzz.run_fuzzer(fuzz.generate_jpeg_mutants(random.Random(0)), 200, tmp_path)["failed"]
        == len(list(tmp_path.iterdir()))
        > 0
    )


def test_fuzzer_reports_damage_that_only_a_strict_decoder_rejects(inspect):
    data = create_jpeg(1)
    assert "premature end" in fuzz.find_disagreement(data[:5000] + data[-2:], inspect(data))
