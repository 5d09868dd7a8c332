import pytest

from sanitizer import UsageError
from sanitizer.config_loader import list_presets, parse_assignments, resolve_settings
from tests.support.datasets import write_file

TEXT = "decode: full\nrules:\n  box-tiny: fix\nthresholds:\n  min_side: 32\n  clip_share: 0.02\n"
VALUES = {"decode": "full", "rules": {"box-tiny": "fix"}, "thresholds": {"min_side": 32, "clip_share": 0.02}}


def resolve_assignments(*assignments, config=None):
    return resolve_settings(config, parse_assignments(assignments)).model_dump(exclude_defaults=True)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        TEXT.replace(": ", ":\t").replace("32", "'32' # pixels").replace("0.02", "2e-2") + "gates:\n",
        "decode: full\nrules.box-tiny: fix\nthresholds.min_side: 32\nthresholds: {clip_share: .02}",
    ],
)
def test_equivalent_config_files_give_same_settings(tmp_path, text):
    assert resolve_assignments(config=str(write_file(tmp_path / "mine.yaml", text))) == VALUES


@pytest.mark.parametrize(
    ("assignments", "values"),
    [
        (["decode=full", "rules.box-tiny = fix", "thresholds={min_side: 32, clip_share: 0.02}"], VALUES),
        (["workers=2", "workers=3"], {"workers": 3}),
        (["workers=null", "ray="], {}),
        (["limits.max_pixels=2_000_000"], {"limits": {"max_pixels": 2_000_000}}),
        (["classes=[no, 007]"], {"classes": ["no", "007"]}),
        (["classes={1: cat, 5: dog}"], {"classes": {1: "cat", 5: "dog"}}),
        (["images=/data/day=1 #2"], {"images": "/data/day=1 #2"}),
    ],
)
def test_assignment_values_are_parsed_by_type(assignments, values):
    assert resolve_assignments(*assignments) == values


def test_assignment_overrides_only_its_own_setting(tmp_path):
    settings = resolve_assignments(
        "thresholds.min_side=8", "rules.box-empty=fix", config=str(write_file(tmp_path / "mine.yaml", TEXT))
    )
    assert settings["thresholds"] == {"min_side": 8, "clip_share": 0.02}
    assert settings["rules"] == {"box-tiny": "fix", "box-empty": "fix"}


@pytest.mark.parametrize("name", list_presets())
def test_every_preset_resolves_and_changes_something(name):
    assert resolve_assignments(config=name)


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("thresholds.min_sid=3", "did you mean 'thresholds.min_side'"),
        ("thresholds.min-side=3", "did you mean 'thresholds.min_side'"),
        ("min_side=3", "did you mean 'thresholds.min_side'"),
        ("thresholds.max_pixels=3", "did you mean 'limits.max_pixels'"),
        ("MAX_QUARANTINED=1", "did you mean 'gates.max_quarantined'"),
        ("--workers=3", "did you mean 'workers'"),
        ("box-tiny=fix", "did you mean 'rules.box-tiny'"),
        ("rule.box-tiny=fix", "did you mean 'rules.box-tiny'"),
        ("rules.box_tiny=fix", "did you mean 'box-tiny'"),
        ("qqq=1", "choose from .*thresholds"),
        ("rules.box-tiny=drop", "choose from quarantine, fix, warn, ignore"),
        ("rules.image-corrupt=fix", "choose from quarantine, warn, ignore"),
        ("rules.path-relocated=quarantine", "choose from warn, ignore"),
        ("rules.box-tiny: fix", "did you mean 'rules.box-tiny=fix'"),
        ("rules.box-tiny fix", "did you mean 'rules.box-tiny=fix'"),
        ("workers", "did you mean 'workers=VALUE'"),
        ("decode=full,rules.box-tiny=fix", "--set rules.box-tiny=fix"),
        ("rules=warn", r"rules\.NAME=VALUE"),
        ("classes=cat,dog", r"\[cat, dog\]"),
        ("classes=[cat,", "not valid YAML"),
        ("decode=fast", "'scan' or 'full'"),
        ("workers=0", "workers cannot be '0'.*greater than 0"),
        ("thresholds.min_side=1.5", "thresholds.min_side cannot be '1.5'.*integer"),
        ("thresholds.clip_share=0,02", "valid number"),
        ("gates.max_quarantined=10", "0.3 for 30%"),
        ("gates.max_quarantined=30%", "0.3 for 30%"),
        ("gates.max_quarantined=nan", "finite"),
    ],
)
def test_invalid_assignment_error_suggests_fix(assignment, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        resolve_assignments(assignment)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("treshholds:\n  min_side: 3", "did you mean 'thresholds"),
        ("thresholds:\nmin_side: 3", "did you mean 'thresholds.min_side'"),
        (TEXT + "rules:\n  box-empty: fix", "line 7 .*`rules` is a duplicate key"),
        ("rules: [box-tiny]", "group of settings"),
        ("rules:\n  box-tiny: off", "cannot be 'off'"),
        ("decode = full", "`name: value` lines"),
        ("train: images/train\nnames: [cat]", "pass it as SOURCE"),
    ],
)
def test_invalid_config_file_error_suggests_fix(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        resolve_assignments(config=str(write_file(tmp_path / "mine.yaml", text)))


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ("strikt", "did you mean 'strict'"),
        ("strict.yaml", "did you mean 'strict'"),
        ("gone.yaml", "gone.yaml: No such file"),
        (".", "Is a directory"),
    ],
)
def test_missing_config_error_suggests_fix(tmp_path, monkeypatch, config, expected_message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=expected_message):
        resolve_assignments(config=config)
