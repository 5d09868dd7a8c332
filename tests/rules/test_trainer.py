"""The presets, and the rules that only they enable."""

from typing import get_args

import pytest

from sanitizer import UsageError
from sanitizer.codecs import CODECS
from sanitizer.config.trainer import CodecName
from sanitizer.config_loader import list_presets, resolve_settings
from sanitizer.rules import RULES
from tests.support.datasets import write_file
from tests.support.images import create_image, create_jpeg, encode_image

QUARANTINED_BY_PRESET = {
    None: {},
    "ultralytics": {"drawing.gif": "trainer-codec"},
    "darknet": {
        "drawing.gif": "trainer-codec",
        "modern.webp": "trainer-codec",
        "unlabeled.jpg": "label-missing",
        "201.jpg": "too-many-boxes",
    },
    "torchvision": {"sideways.jpg": "exif-rotated"},
    "sagemaker": {
        "drawing.gif": "trainer-codec",
        "modern.webp": "trainer-codec",
        "gray.jpg": "trainer-channels",
        "70.jpg": "too-many-boxes",
        "200.jpg": "too-many-boxes",
        "201.jpg": "too-many-boxes",
    },
}


def format_rows(count):
    return "".join(f"0 {(index % 20 + 1) / 22} {(index // 20 + 1) / 13} 0.04 0.06\n" for index in range(count))


@pytest.mark.parametrize("preset", QUARANTINED_BY_PRESET)
def test_preset_enforces_trainer_limits(yolo, check, preset):
    yolo.add("drawing.gif", image=encode_image(create_image(1), "GIF"))
    yolo.add("modern.webp", image=encode_image(create_image(2), "WEBP"))
    yolo.add("gray.jpg", image=encode_image(create_image(3).convert("L")))
    yolo.add("sideways.jpg", image=create_jpeg(4, orientation=6))
    yolo.add("unlabeled.jpg", label=None)
    for count in (69, 70, 200, 201):
        yolo.add(f"{count}.jpg", label=format_rows(count))
    result = check(yolo.root, config=preset)
    actual = {row["key"].rpartition("/")[2]: row["rules"][0] for row in result.tables["quarantine"]}
    assert actual == QUARANTINED_BY_PRESET[preset]
    assert preset or not any(rule.startswith("trainer-") for rule in result.summary["rules"])


@pytest.mark.parametrize(
    ("preset", "expected"),
    [("darknet", {"a.Jpg", "b.jfif"}), ("ultralytics", {"b.jfif"})],
)
def test_unsupported_extension_warns(yolo, check, preset, expected):
    names = {"a.Jpg", "b.jfif", "c.JPG", "d.jpeg"}
    for name in names:
        yolo.add(name)
    result = check(yolo.root, config=preset)
    assert {name for name in names if "trainer-extension" in result.get_rules(name)} == expected


def test_long_or_unsafe_path_warns(yolo, check):
    max_path_bytes = len(bytes(yolo.add("l" * 30 + ".jpg")))
    for name in ("l" * 29 + "é.jpg", "a;b.jpg", "a]b.jpg", "a-b+c.jpg"):
        yolo.add(name)
    result = check(yolo.root, config="darknet", settings={"trainer.max_path_bytes": max_path_bytes})
    assert result.summary["rules"]["trainer-path"] == 3
    assert "';'" in result.get_message("a;b.jpg", "trainer-path")
    assert result.get_rules("l" * 30 + ".jpg") == result.get_rules("a-b+c.jpg") == set()


def test_nonconsecutive_class_ids_are_reported_if_trainer_requires(yolo, check):
    assert "trainer-classes" not in check(yolo.root, config="sagemaker").get_dataset_rules()
    write_file(yolo.config, "train: images/train\nval: images/val\nnames: {1: a, 2: b}\n")
    assert "trainer-classes" in check(yolo.root, config="sagemaker").get_dataset_rules()
    assert "trainer-classes" not in check(yolo.root).get_dataset_rules()


def test_strict_preset_has_no_fix_action():
    assert list_presets().keys() == {"strict", "scientific", *filter(None, QUARANTINED_BY_PRESET)}
    actions = {name: rule.default for name, rule in RULES.items()} | resolve_settings("strict", {}).rules
    assert [name for name, action in actions.items() if action == "fix"] == []


def test_trainer_settings_are_normalized_and_validated():
    trainer = resolve_settings(None, {"trainer.channels": "1, 3", "trainer.extensions": ".JPG"}).trainer
    assert (trainer.channels, trainer.extensions) == ([1, 3], ["jpg"])
    with pytest.raises(UsageError, match=r"trainer\.codecs cannot be 'jpg'"):
        resolve_settings(None, {"trainer.codecs": "jpg"})
    assert set(get_args(CodecName)) == set(CODECS)
