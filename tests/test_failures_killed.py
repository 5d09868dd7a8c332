"""Runs that receive a signal."""

import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack

import psutil
import pyarrow.parquet as pq
import pytest

import sanitizer
from sanitizer.runs.prune import prune_runs
from sanitizer.workspace import open_workspace
from tests.support.datasets import RunResult, write_file
from tests.support.servers import wait_until
from tests.support.shards import add_small_images, use_small_shards

# Each kind of write: its audit event, its path pattern, and the occurrence.
BEFORE_THE_COMMIT = {
    "format": ("os.rename", r"state/format\.json", 1),
    "claim": ("os.rename", r"state/claims/", 1),
    "facts": ("progress", "Checking", 5),
    "table": ("progress", "Writing", 1),
    "spreadsheet": ("os.rename", r"quarantine\.csv", 1),
    "report": ("os.rename", r"report\.html", 1),
    "own summary": ("os.rename", r"runs/.*/summary\.json", 1),
    "newest summary": ("os.rename", r"out/summary\.json", 1),
}
AFTER_THE_COMMIT = {
    "release": ("os.remove", r"state/claims/night", 1),
    "old facts": ("os.remove", r"state/facts/.*parquet", 1),
}
WRITES = BEFORE_THE_COMMIT | AFTER_THE_COMMIT


def run_with_signal(signal_name, audit_event, yolo, out, *options):
    """Run the command line, which signals itself at `audit_event`, and wait until all its processes have exited."""
    run_marker = uuid.uuid4().hex
    scratch = out.parent / "tmp"
    scratch.mkdir(exist_ok=True)
    arguments = [signal_name, *audit_event, "run", yolo.root, "--out", out, "--device", "cpu", "--workers", 1, *options]
    process = subprocess.run(
        [sys.executable, "-m", "tests.support.signal_injection", *map(str, arguments)],
        env=os.environ | {"RUN_MARK": run_marker} | ({} if "--ray" in options else {"TMPDIR": str(scratch)}),
        capture_output=True,
        text=True,
        timeout=300,
    )
    wait_until(
        lambda: (
            not any((p.info["environ"] or {}).get("RUN_MARK") == run_marker for p in psutil.process_iter(["environ"]))
        ),
        60,
    )
    return process


def read_cached_keys(out):
    files = (out / "state/facts").glob("*.parquet")
    return {key for file in files for key in pq.read_table(file)["key"].to_pylist()}


@pytest.mark.parametrize("write", WRITES)
def test_run_killed_at_any_write_publishes_nothing_partial_and_resumes(check, yolo, tmp_path, monkeypatch, write):
    use_small_shards(monkeypatch.setattr)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    (tmp_path / "tmp").mkdir()
    out = tmp_path / "out"
    before = check(yolo.root, out)
    add_small_images(yolo, 40, broken=2)
    write_file(yolo.root / "labels/train/healthy.txt", "")
    assert run_with_signal("SIGKILL", WRITES[write], yolo, out, "--run-id", "night").returncode == -signal.SIGKILL

    uninterrupted = check(yolo.root)
    was_published = write in AFTER_THE_COMMIT
    assert RunResult(out).tables == (uninterrupted if was_published else before).tables
    if not was_published:
        with pytest.raises(sanitizer.errors.NotFoundError):
            sanitizer.load(out, "night")
    cached_count = len(read_cached_keys(out))
    assert (
        cached_count == 2
        if write in ("format", "claim")
        else cached_count > 2
        if write == "facts"
        else cached_count == 42
    )
    resumed = check(yolo.root, out, run_id=None if was_published else "night")
    assert (resumed.tables, resumed.counts["images_decoded"]) == (uninterrupted.tables, 42 - cached_count)

    prune_runs(str(out), keep=1)
    assert [directory.name for directory in (out / "runs").iterdir()] == [resumed.run.run_id]
    assert [*out.rglob("*.partial"), *(out / "state/claims").iterdir(), *(tmp_path / "tmp").iterdir()] == []


@pytest.mark.parametrize(("name", "options"), [("SIGTERM", []), ("SIGINT", []), ("SIGTERM", ["--ray", "local"])])
def test_signal_keeps_cached_facts_and_leaves_no_process(check, yolo, tmp_path, monkeypatch, name, options):
    use_small_shards(monkeypatch.setattr)
    add_small_images(yolo, 100)
    out = tmp_path / "out"
    process = run_with_signal(name, ("progress", "Checking", 3), yolo, out, *options)
    assert (process.returncode, "Traceback" in process.stderr) == (3, False), process.stderr
    assert f"stopped by {name}" in process.stderr
    assert not (out / "summary.json").exists()
    assert list((tmp_path / "tmp").iterdir()) == []
    cached_count = len(read_cached_keys(out))
    assert 0 < cached_count < 102
    assert check(yolo.root, out).counts["images_decoded"] == 102 - cached_count


@pytest.mark.parametrize("attempt", range(4))  # DuckDB runs the query on the main thread or on one of its own
@pytest.mark.parametrize("uses_cursor", [False, True])
def test_sigint_during_query_raises_keyboard_interrupt(attempt, uses_cursor):
    timed_out = threading.Event()

    def run_endless_query():
        with open_workspace() as workspace, workspace.open_cursor() as cursor, ExitStack() as cleanup:
            watchdog = threading.Timer(30, lambda: (timed_out.set(), workspace.interrupt_queries()))
            watchdog.start()
            cleanup.callback(watchdog.cancel)
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            connection = cursor if uses_cursor else workspace.db
            connection.execute("SELECT sum(hash(n)) FROM range(1e13::BIGINT) numbers(n)").fetchall()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_endless_query()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert not timed_out.is_set()


def test_workspace_of_live_run_is_not_deleted():
    with open_workspace() as first, open_workspace():
        assert first.directory.exists()
