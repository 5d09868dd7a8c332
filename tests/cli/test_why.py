import os

import pytest

from tests.support.datasets import ROW, YoloDataset, run_cli
from tests.support.shared_run import run_inline


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    dataset = YoloDataset(tmp_path_factory.mktemp("why") / "dataset")
    dataset.add("flat.jpg", label=ROW + "0 0.5 0.5 0.2 0\n")
    dataset.add("flat.jpg", split="val", image=b"")
    dataset.add("twice.jpg", label=ROW * 2)
    for name in ("[red]\x1b[2J\n.jpg", "caf\udce9.jpg", "猫.jpg"):
        dataset.add(name)
    return run_inline(dataset.root).out


@pytest.mark.parametrize("name", ["images/train/flat.jpg", "train/flat.txt", "train\\flat.jpg", "train/flat", "PATH"])
def test_file_is_found_by_key_label_path_or_stem(main, out, name):
    completed = main("why", out, name.replace("PATH", str(out.parent / "dataset/images/train/flat.jpg")))
    assert completed.returncode == 0
    assert completed.stdout.startswith("images/train/flat.jpg (train): quarantined\n")
    assert "box-empty: Line 2: `0 0.5 0.5 0.2 0` has no area" in completed.stdout
    assert "image-empty" not in completed.stdout


def test_every_sample_with_the_name_is_printed(main, out):
    assert main("why", out, "flat.jpg").stdout.count(": quarantined") == 2


def test_clean_sample_shows_size_and_fixed_label(main, out):
    stdout = main("why", out, "twice.jpg").stdout
    assert all(text in stdout for text in (": clean", "(320x240 jpeg)", "fixed in the manifest", "box-duplicate"))


@pytest.mark.parametrize(
    ("name", "expected"), [("[red]\x1b[2J\n.jpg", "[red]\\x1b[2J\\n.jpg"), ("caf\udce9.jpg", "caf%E9.jpg")]
)
def test_name_with_unprintable_characters_is_found_and_escaped(main, out, name, expected):
    assert main("why", out, name).stdout.startswith(f"images/train/{expected} (train): clean")


def test_name_outside_terminal_encoding_is_escaped(out):
    completed = run_cli("why", out, "猫.jpg", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert completed.stdout.startswith("images/train/\\u732b.jpg (train): clean")


@pytest.mark.parametrize("name", ["lat.jpg", "lat", "*.jpg"])
def test_partial_name_is_not_found(main, out, name):
    completed = main("why", out, name)
    assert completed.returncode == 2
    assert f"named {name}" in completed.stderr
