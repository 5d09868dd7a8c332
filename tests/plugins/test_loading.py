import subprocess
import sys

import pyarrow as pa
import pytest

import sanitizer
from sanitizer.config_loader import resolve_settings
from sanitizer.errors import InfrastructureError, UsageError
from sanitizer.plugins.custom_rules import apply_default_actions, prepare_rules
from sanitizer.plugins.loading import load_plugins
from tests.support.datasets import write_file
from tests.support.plugins import TOO_WIDE

SAMPLES = pa.table({"width": [10, 2000]})
USES_NEIGHBOR = """
import functools, sanitizer, neighbor_limits

@functools.cache
def get_limit():
    return neighbor_limits.get_max_width()

@sanitizer.rule("too-wide")
def check_too_wide(samples):
    return [width > get_limit() for width in samples["width"].to_pylist()]
"""


def prepare_rule(reference, overrides=None):
    rules = load_plugins([reference]).rules
    (prepared,) = prepare_rules(rules, apply_default_actions(resolve_settings(None, overrides or {}, rules), rules))
    return prepared


def test_rules_with_one_function_name_are_all_loaded_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_file("twice.py", TOO_WIDE + TOO_WIDE.replace("too-wide", "second"))
    assert list(load_plugins([path, "./twice.py"]).rules) == ["too-wide", "second"]
    assert not load_plugins([]).rules


def test_entry_point_and_same_module_load_once(tmp_path, monkeypatch):
    write_file(tmp_path / "team_rules/__init__.py", "from team_rules import sizes")
    write_file(tmp_path / "team_rules/sizes.py", TOO_WIDE)
    write_file(tmp_path / "team-1.dist-info/METADATA", "Name: team\nVersion: 1\n")
    write_file(tmp_path / "team-1.dist-info/entry_points.txt", "[sanitizer.plugins]\nteam = team_rules\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(load_plugins([]).rules) == list(load_plugins(["team_rules"]).rules) == ["too-wide"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TOO_WIDE.replace("too-wide", "box-tiny"), "'box-tiny' in .*bad.py is built in"),
        (TOO_WIDE * 2, "'too-wide' in .*bad.py is already defined"),
        ("import sanitizer\nsanitizer.reader('coco', suffix='.x')(lambda document: [])", "'coco' .* is built in"),
        (TOO_WIDE.replace("too-wide", "Too.Wide"), "line 4: .*lowercase name"),
        (TOO_WIDE.replace("quarantine", "fix"), "cannot be 'fix'"),
        ("import sys\nsys.exit(0)", "bad.py, line 2: SystemExit"),
        ("def check(:", "SyntaxError"),
        ("def check(samples): pass", "has no function under @sanitizer.rule"),
    ],
)
def test_invalid_plugin_is_refused(tmp_path, source, message):
    with pytest.raises(UsageError, match=message):
        load_plugins([write_file(tmp_path / "bad.py", source)])


@pytest.mark.parametrize("as_module", [False, True])
def test_pickled_rule_runs_where_its_files_are_absent(tmp_path, monkeypatch, as_module):
    path = write_file(tmp_path / "driver/uses_neighbor.py", USES_NEIGHBOR)
    write_file(tmp_path / "driver/neighbor_limits.py", "def get_max_width():\n    return 1000\n")
    monkeypatch.chdir(path.parent)
    monkeypatch.delitem(sys.modules, "neighbor_limits", raising=False)
    data = prepare_rule(path.stem if as_module else path).pickled_function
    del sys.modules["neighbor_limits"]
    script = "import pickle, sys, types; column = types.SimpleNamespace(to_pylist=lambda: [10, 2000]); "
    script += "print(pickle.load(sys.stdin.buffer)({'width': column}))"
    assert subprocess.check_output([sys.executable, "-c", script], input=data, cwd=tmp_path) == b"[False, True]\n"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda samples: None, "not NoneType"),
        (lambda samples: True, "not bool"),
        (lambda samples: samples, "not Table"),
        (lambda samples: [True], "not 1 values for 2 rows"),
        (lambda samples: samples["width"], "not values of type int64"),
        (lambda samples: samples["widht"], r"test_loading.py, line \d+: KeyError"),
        (lambda samples: sys.exit(0), "SystemExit"),
    ],
)
def test_failing_rule_is_named(function, message):
    with pytest.raises(UsageError, match=f"rule 'mine' .*{message}"):
        prepare_rule(sanitizer.rule("mine")(function)).select_samples(SAMPLES)


def test_storage_failure_in_rule_stays_retryable():
    @sanitizer.rule("mine")
    def read_pixels(samples):
        raise InfrastructureError("S3 is unavailable")

    with pytest.raises(InfrastructureError, match="rule 'mine' failed"):
        prepare_rule(read_pixels).select_samples(SAMPLES)


def test_parameters_are_converted_and_validated():
    @sanitizer.rule("mine")
    def check_width(samples, limit: "float", is_enabled=False):
        return (samples["width"].to_numpy() > limit) & is_enabled

    for overrides in (
        {"parameters.mine.limit": "10.5", "parameters.mine.is_enabled": "true"},
        {"parameters": {"mine": {"limit": 10, "is_enabled": True}}},
    ):
        assert prepare_rule(check_width, overrides).select_samples(SAMPLES).tolist() == [False, True]
    for overrides, message in [
        ({}, "needs --set parameters.mine.limit=VALUE"),
        ({"parameters.mine.limit": "wide"}, "parameters.mine.limit cannot be 'wide'"),
        ({"parameters.mine.limits": 1}, "did you mean 'parameters.mine.limit'"),
        ({"parameters.other.limit": 1}, "unknown rule 'other'"),
        ({"parameters.box-tiny.limit": 1}, "built-in"),
        ({"rules.mine": "fix"}, "cannot be 'fix'"),
    ]:
        with pytest.raises(UsageError, match=message):
            prepare_rule(check_width, overrides)
