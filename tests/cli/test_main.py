import errno
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

import sanitizer
from sanitizer.cli import COMMANDS
from tests.support.datasets import build_command, run_cli

HEAVY_MODULES = {
    "numpy",
    "pyarrow",
    "duckdb",
    "ray",
    "numba",
    "cv2",
    "PIL",
    "boto3",
    "obstore",
    "pydantic",
    "jinja2",
    "yaml",
}


def test_help_names_every_command_and_imports_nothing_heavy():
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", *build_command("--help")[1:]], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in completed.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY_MODULES
    assert all(re.search(rf"\n  {name}\b", completed.stdout) for name in COMMANDS)


def test_version_flag_prints_version(main):
    assert main("--version").stdout == f"sanitizer {sanitizer.__version__}\n"


def test_passed_run_exits_0_and_prints_plain_text_with_output_paths(yolo, tmp_path):
    yolo.add("bare.jpg", label=None)
    completed = run_cli("run", yolo.root, "--out", tmp_path / "out", "--device", "cpu")
    assert completed.returncode == 0
    assert completed.stdout.startswith("Passed: 3 clean, 0 quarantined of 3 yolo samples")
    assert re.search(r"1 +warn +label-missing", completed.stdout)
    outputs = re.findall(r"(?m)^(?:Manifest|Quarantine|Report) +(.*)", completed.stdout)
    assert [os.path.exists(path) for path in outputs] == [True] * 3
    assert "3 samples" in completed.stderr
    assert not set("\x1b\r") & set(completed.stdout + completed.stderr)


def test_progress_bar_on_terminal_shows_rate_and_remaining_time(yolo, tmp_path):
    master_descriptor, terminal_descriptor = os.openpty()
    # The stage that follows would replace the finished bar before it is drawn.
    script = (
        "import sanitizer.cli as cli, sanitizer.cli.progress as progress; advance = progress._BarProgress.advance; "
        "progress._BarProgress.advance = lambda bar, samples: (advance(bar, samples), bar.display.refresh()); "
        "cli.main()"
    )
    arguments = [sys.executable, "-c", script, "run", yolo.root, "--out", tmp_path / "out", "--device", "cpu"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    with subprocess.Popen(arguments, stderr=terminal_descriptor, stdout=subprocess.PIPE, env=environment) as process:
        os.close(terminal_descriptor)
        output = b""
        with suppress(OSError), open(master_descriptor, "rb", buffering=0) as file:
            while chunk := file.read(4096):
                output += chunk
        assert process.stdout.read().startswith(b"Passed")
    assert re.search(r"━.* 2 of 2 samples, [\d,]+/s, 0:00:00 left", output.decode())


def test_failed_gate_exits_1_until_its_limit_is_raised(main, yolo, tmp_path):
    yolo.add("empty.jpg", b"")
    arguments = "run", yolo.root, "--out", tmp_path / "out", "--device", "cpu"
    failed = main(*arguments)
    assert failed.returncode == 1
    assert "1 of 3 samples are quarantined, and at most 10% may be (gates.max_quarantined)" in failed.stdout
    assert main(*arguments, "--set", "gates.max_quarantined=0.5").returncode == 0


@pytest.mark.parametrize(
    ("line", "expected_hint"),
    [
        ("run gone --out out", "gone does not exist"),
        ("run dataset", "--out"),
        ("run dataset --output out", "--out"),
        ("run dataset --out out --worker 2", "--workers"),
        ("run dataset --out out --workers two", "'--workers'"),
        ("run dataset --out out --device cuda", "'auto', 'cpu' or 'gpu'"),
        ("run dataset --out out --set min_side=3", "did you mean 'thresholds.min_side'"),
        ("run dataset --out out --set rules.box-tiny fix", "--set rules.box-tiny=fix"),
        ("run dataset --out out --set rules.box-tiny = fix", "--set rules.box-tiny=fix"),
        ("run dataset --out out --set workers=1 decode=full", "--set decode=full"),
        ("run dataset --out out --config strikt", "did you mean 'strict'"),
        ("rnu dataset", "'run'"),
        ("dataset --out out", "did you mean `sanitizer run dataset --out out`"),
        ("rules box_tiny", "did you mean 'box-tiny'"),
        ("why out a.jpg", "no finished run"),
    ],
)
def test_usage_error_exits_2_with_hint(main, yolo, tmp_path, monkeypatch, line, expected_hint):
    monkeypatch.chdir(tmp_path)
    completed = main(*line.split())
    assert (completed.returncode, completed.stdout) == (2, "")
    assert expected_hint in completed.stderr


@pytest.mark.parametrize(
    ("error", "exit_code", "expected_message"),
    [
        (sanitizer.InfrastructureError("storage \x1b[2J failed"), 3, "sanitizer: storage \\x1b[2J failed"),
        (OSError(errno.ENOSPC, "No space left on device"), 3, "No space left"),
        (MemoryError(), 3, "out of memory"),
        (KeyError("slip"), 70, "Traceback"),
    ],
)
def test_exception_never_exits_0_or_1(main, monkeypatch, error, exit_code, expected_message):
    def raise_error(*arguments, **options):
        raise error

    monkeypatch.setattr(sanitizer.api, "run", raise_error)
    completed = main("run", "source", "--out", "out")
    assert (completed.returncode, "Traceback" in completed.stderr) == (exit_code, exit_code == 70)
    assert expected_message in completed.stderr
