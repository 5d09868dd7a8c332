import csv
import json
import os
import pickle
import subprocess
import sys

import pytest

import sanitizer
from sanitizer.executors.local import LocalExecutor
from tests.conftest import InlineWorker
from tests.support.datasets import ROW, write_file


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_script_without_main_guard_runs_once(yolo, tmp_path):
    call = "sanitizer.run(*sys.argv[1:], workers=2, device='cpu')"
    script = write_file(
        tmp_path / "script.py", f"import sys, sanitizer\nprint('start')\nprint({call}['counts']['clean'])\n"
    )
    assert run_python(script, yolo.root, tmp_path / "out") == "start\n2\n"


def test_run_returns_the_summary_that_load_opens(yolo, check, tmp_path):
    yolo.add("empty.jpg", b"")
    summary = sanitizer.run(yolo.config, tmp_path / "out", device="cpu", run_id="first")
    run = sanitizer.load(tmp_path / "out")
    assert summary == run.summary == json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["run_id"], summary["passed"]) == ("first", False)
    assert run.manifest["key"].to_pylist() == ["images/train/healthy.jpg", "images/val/healthy_val.jpg"]
    assert run.quarantine["rules"].to_pylist() == [["image-empty"]]
    assert (len(run.unverified), run.unverified.column_names[-1]) == (0, "reason")


def test_load_opens_newest_named_or_last_passed_run(yolo, check, tmp_path):
    out = check(yolo.root, run_id="good").out
    yolo.add("empty.jpg", b"")
    check(yolo.root, out, run_id="bad")
    runs = sanitizer.load(out), sanitizer.load(out, "good"), sanitizer.load(out, passed=True)
    assert [run.run_id for run in runs] == ["bad", "good", "good"]
    for arguments, cause in [((out, "other"), "no finished run other"), ((tmp_path / "gone",), "no finished run")]:
        with pytest.raises(sanitizer.UsageError, match=cause):
            sanitizer.load(*arguments)


def test_keywords_override_settings_and_settings_override_config_file(yolo, check, tmp_path):
    config = write_file(tmp_path / "mine.yaml", "format: images\nthresholds: {min_side: 5, min_box_side: 3}")
    settings = {"format": "darknet", "thresholds.min_side": 7, "classes": ["cat", "dog"]}
    summary = check(yolo.root, config=config, settings=settings, format="yolo").summary
    thresholds = summary["config"]["thresholds"]
    assert (summary["format"], thresholds["min_side"], thresholds["min_box_side"]) == ("yolo", 7, 3)
    assert summary["classes"] == {"0": "cat", "1": "dog"}


@pytest.mark.parametrize(
    ("bad", "unlabelled", "failed"), [(1, 0, []), (2, 0, ["max_quarantined"]), (0, 1, []), (0, 2, ["max_unlabelled"])]
)
def test_gate_fails_only_above_its_fraction(yolo, check, bad, unlabelled, failed):
    for index in range(8 - unlabelled):
        yolo.add(f"{index}.jpg", b"" if index < bad else None)
    for index in range(unlabelled):
        yolo.add(f"bare{index}.jpg", label=None, split="val")
    result = check(yolo.root)
    assert [failure["gate"] for failure in result.summary["failed_gates"]] == failed
    assert result.summary["passed"] == (not failed)
    assert ("split-unlabelled" in result.get_dataset_rules()) == (unlabelled == 2)


@pytest.mark.parametrize(("val", "is_reported"), [("images/train", True), ("images/val", False)])
def test_identical_splits_warn_and_quarantine_nothing(yolo, check, val, is_reported):
    write_file(yolo.config, f"path: /gone\ntrain: images/train\nval: {val}\n")
    result = check(yolo.root)
    assert ("splits-identical" in result.get_dataset_rules()) == is_reported
    assert "path-relocated" in result.get_dataset_rules()
    assert (result.counts["clean"], result.counts["quarantined"]) == (2, 0)


@pytest.mark.parametrize(
    ("source", "out", "options", "cause"),
    [
        ("gone", "out", {}, "gone does not exist"),
        ("", "out", {}, "neither a local path nor"),
        ("https://example.invalid/set.zip", "out", {}, "neither a local path nor"),
        ("empty", "out", {}, "no samples"),
        ("set.zip", "out", {}, "not a zip"),
        ("set.7z", "out", {}, "unpack it"),
        ("set.bin", "out", {}, "cannot tell the format"),
        ("dataset", "dataset", {}, "only read"),
        ("dataset", "set.zip/out", {}, r"set\.zip"),
        ("dataset", "out", {"format": "yolov8"}, "did you mean 'yolo'"),
        ("dataset", "out", {"run_id": "../up"}, "run id"),
        ("dataset", "out", {"workers": 0}, "greater than 0"),
    ],
)
def test_usage_error_raises_and_publishes_nothing(yolo, check, tmp_path, monkeypatch, source, out, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_file(tmp_path / "set.zip", b"PK")
    write_file(tmp_path / "set.7z", b"7z")
    write_file(tmp_path / "set.bin", b"PK")
    with pytest.raises(sanitizer.UsageError, match=cause):
        check(source, out, **options)
    assert not list(tmp_path.rglob("summary.json"))


def test_fixing_a_label_leaves_source_unchanged(yolo, check):
    yolo.add("fixed.jpg", label="\ufeff" + ROW * 2)

    def get_timestamps():
        return {path: (status := os.stat(path)).st_mtime_ns + status.st_ctime_ns for path in yolo.root.rglob("*")}

    before = get_timestamps()
    assert check(yolo.root).counts["fixed"] == 1
    assert get_timestamps() == before


def test_quarantine_csv_has_no_formula(check, tmp_path):
    for name in ("=1+1.jpg", "+a.jpg", "-a.jpg", "@a.jpg", "a,=b.jpg"):
        write_file(tmp_path / "set" / name, b"")
    with open(check(tmp_path / "set").run.path("quarantine_csv"), encoding="utf-8-sig", newline="") as lines:
        cells = [cell for line in csv.reader(lines) for cell in line]
    assert any("=1+1.jpg" in cell for cell in cells)
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


REPLAY_SCRIPT = """
import pickle, sys
sys.modules.update(dict.fromkeys(["ray", "duckdb", "boto3", "botocore", "obstore"]))  # importing them now fails
calls = pickle.loads(open(sys.argv[1], "rb").read())
for function, arguments in calls:
    function(*arguments)
print(*{getattr(function, "func", function).__module__.split(".")[1] for function, _ in calls})
"""


def test_worker_checks_shard_without_ray_duckdb_or_s3_client(yolo, tmp_path, monkeypatch):
    calls = []

    class Recorder(InlineWorker):
        def submit(self, function, *arguments):
            calls.append((function, arguments))
            return super().submit(function, *arguments)

    monkeypatch.setattr(LocalExecutor, "start_worker", lambda self: Recorder())
    sanitizer.run(yolo.root, tmp_path / "out", device="cpu")
    stages = "sanitizer.measure", "sanitizer.validate"
    checking = [call for call in calls if getattr(call[0], "func", call[0]).__module__.startswith(stages)]
    assert set(run_python("-c", REPLAY_SCRIPT, write_file(tmp_path / "calls", pickle.dumps(checking))).split()) == {
        "measure",
        "validate",
    }


def test_loading_a_run_directory_suggests_out_and_run_id(check, yolo):
    result = check(yolo.root, run_id="first")
    with pytest.raises(sanitizer.UsageError, match=f"one run; pass {result.out}, and first"):
        sanitizer.load(result.out / "runs/first")


@pytest.mark.parametrize("options", [{"config": {"decode": "full"}}, {"settings": ["decode=full"]}])
def test_settings_of_wrong_type_raise_usage_error(yolo, tmp_path, options):
    with pytest.raises(sanitizer.UsageError, match="settings a dict"):
        sanitizer.run(yolo.root, tmp_path / "out", **options)
