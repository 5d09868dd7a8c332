"""Images with a caption file each."""

import json

import pytest

from sanitizer import UsageError
from sanitizer.export import export
from sanitizer.formats.caption_files import has_caption_files
from sanitizer.formats.source import Source
from tests.support.datasets import ROW, write_file
from tests.support.images import create_jpeg
from tests.support.layouts import Plan, create_layout

CAPTION = "A café, in 1999.\nIt is closed."
STEMS = "abcdefghijkl"


def create_captions(root, texts, template="images/{}.txt"):
    texts = dict(zip(STEMS, texts, strict=False))
    return create_layout(
        root, *(f"images/{stem}.jpg" for stem in texts), {template.format(stem): texts[stem] for stem in texts}
    )


def test_captions_reach_manifest_and_export_or_are_findings(check, tmp_path):
    contents = {
        "plain": CAPTION + "\n",
        "notepad": ("\ufeff" + CAPTION).replace("\n", "\r\n"),
        "utf16": CAPTION.encode("utf-16"),
        "latin1": CAPTION.encode("latin-1"),
        "blank": " \r\n",
        "box": ROW,
        "missing": None,
    }
    for stem, content in contents.items():
        write_file(tmp_path / f"set/train/{stem}.jpg", create_jpeg(stem))
        if content:
            write_file(tmp_path / f"set/train/{stem}.txt", content)
    write_file(tmp_path / "set/train/orphan.txt", CAPTION)
    result = check(tmp_path / "set", format="captions")
    assert [(row["split"], row["caption"]) for row in result.tables["manifest"]] == [("train", CAPTION)] * 3
    assert {row["key"].removeprefix("train/"): row["rules"] for row in result.tables["quarantine"]} == {
        "blank.jpg": ["caption-empty"],
        "box.jpg": ["label-malformed"],
        "latin1.jpg": ["label-malformed"],
        "missing.jpg": ["label-missing"],
        "orphan.txt": ["label-orphan"],
    }
    run_id = result.run.run_id
    export(result.out, "sagemaker", tmp_path / "sagemaker", run_id=run_id)
    lines = (tmp_path / "sagemaker/train.manifest").read_text().splitlines()
    assert [json.loads(line)["caption"] for line in lines] == [CAPTION] * 3
    notes = export(result.out, "list", tmp_path / "list", run_id=run_id)["notes"]
    assert [(note["name"], note["samples"]) for note in notes] == [("caption-left-out", 3)]


@pytest.mark.parametrize("template", ["images/{}.txt", "images/{}.caption", "captions/{}.txt"])
def test_prose_and_tags_are_detected_as_captions(tmp_path, template):
    texts = ["2 cats, 1 dog", "1girl, 4k", "一只猫", "a clock that shows the digits 12, 3, 6, 9", ""]
    plan = Plan(create_captions(tmp_path, texts, template))
    assert (plan.format, plan.dataset.unread_files) == ("captions", [])
    assert all(row["label"] for row in plan.rows)


@pytest.mark.parametrize(
    "texts",
    [
        ["could not be labeled"] * 11 + [ROW],
        ["traffic light 0.5 0.5 0.2 0.2"] * 3,
        ["0 0.5 0.5"] * 3,
        ["Car 0.00 0 -1.5 120 60 200 180 1.6 1.6 3.2 0.6 1.7 46.7 -1.5"] * 3,
        ["imagesource:GoogleEarth\r\ngsd:0.1\r\n1 2 30 2 30 40 1 40 small-vehicle 0\r\n"] * 3,
        ["377,117,463,117,465,130,378,130,Genaxis Theatre"] * 3,
        ['{"name": "a cat"}'] * 3,
    ],
)
def test_other_text_labels_are_never_captions(tmp_path, texts):
    assert not has_caption_files(Source(str(create_captions(tmp_path, texts))))


def test_few_captions_are_refused_with_advice(tmp_path):
    create_layout(create_captions(tmp_path, [CAPTION] * 3), *(f"images/{index}.jpg" for index in range(9)))
    with pytest.raises(UsageError, match="--format captions"):
        Plan(tmp_path)


def test_duplicates_with_different_captions_are_reported_without_conflict(check, tmp_path):
    for stem, image, caption in (("a", "x", "a cat"), ("b", "x", "a pet"), ("c", "y", "a dog"), ("d", "y", "a dog")):
        write_file(tmp_path / f"set/{stem}.jpg", create_jpeg(image))
        write_file(tmp_path / f"set/{stem}.txt", caption)
    result = check(tmp_path / "set", settings={"rules.duplicate": "quarantine"})
    assert [row["key"] for row in result.tables["manifest"]] == ["a.jpg", "c.jpg"]
    assert result.get_rules("b.jpg") == {"duplicate"}
    assert result.get_message("b.jpg", "duplicate").endswith("a.jpg (2 copies in all), and a different caption.")
    assert result.get_message("d.jpg", "duplicate").endswith("c.jpg (2 copies in all).")
