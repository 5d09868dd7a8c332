"""An export verifies the source files against the run, and requires a run that passed."""

import pytest

from sanitizer import UsageError
from sanitizer.export import export, verification
from tests.support.datasets import write_file
from tests.support.images import create_image, create_jpeg, encode_image


def test_second_export_rejects_deleted_link_source(check, yolo, tmp_path):
    out = check(yolo.root).out
    export(out, "yolo", tmp_path / "dest")
    (yolo.root / "images/train/healthy.jpg").unlink()
    with pytest.raises(UsageError, match=r"healthy\.jpg"):
        export(out, "yolo", tmp_path / "dest")


@pytest.mark.parametrize("to", ["coco", "voc", "sagemaker"])
def test_image_without_size_is_omitted(check, yolo, tmp_path, to):
    yolo.add("empty.jpg", image=b"")
    report = export(check(yolo.root, settings={"rules.image-empty": "warn"}).out, to, tmp_path / "dest")
    assert (report["samples"], report["left_out"]) == (2, 1)


@pytest.mark.parametrize("to", ["yolo", "list"])
def test_second_export_rejects_changed_link_or_reference_source(check, yolo, tmp_path, to):
    out = check(yolo.root).out
    export(out, to, tmp_path / "dest")
    before = sorted((tmp_path / "dest").rglob("*"))
    yolo.add("healthy.jpg", image=create_jpeg("healthy.jpg")[::-1])
    with pytest.raises(UsageError, match=r"healthy\.jpg has changed"):
        export(out, to, tmp_path / "dest")
    assert sorted((tmp_path / "dest").rglob("*")) == before


@pytest.mark.parametrize("copy", [False, True])
def test_changed_mask_is_rejected(check, tmp_path, copy):
    mask = encode_image(create_image("a").convert("L").point(lambda level: level > 128), "PNG")
    write_file(tmp_path / "pairs/images/a.jpg", create_jpeg("a"))
    write_file(tmp_path / "pairs/masks/a.png", mask)
    out = check(tmp_path / "pairs").out
    write_file(tmp_path / "pairs/masks/a.png", mask[::-1])
    with pytest.raises(UsageError, match=r"a\.png has changed"):
        export(out, "list", tmp_path / "dest", copy=copy)


@pytest.mark.parametrize(("change", "read_count"), [("none", 0), ("touch", 1), ("damage state", 2)])
def test_linked_file_is_read_only_without_matching_cached_version(check, yolo, monkeypatch, change, read_count):
    out = check(yolo.root).out
    verified = []
    if change == "touch":
        (yolo.root / "images/train/healthy.jpg").touch()
    elif change == "damage state":
        for path in (out / "state/facts").iterdir():
            write_file(path, b"PAR1")
    monkeypatch.setattr(verification, "verify_digest", lambda *arguments: verified.append(arguments))
    assert (export(out, "yolo", out / "export")["samples"], len(verified)) == (2, read_count)


def test_failed_run_is_exported_only_with_run_id(check, yolo, tmp_path):
    yolo.add("breaks.jpg")
    out = check(yolo.root, run_id="good").out
    dest = tmp_path / "dest"
    export(out, "yolo", dest, copy=True)
    yolo.add("breaks.jpg", image=b"")
    check(yolo.root, out, run_id="bad")
    with pytest.raises(UsageError, match=r"run bad did not pass; pass --run-id bad .* --passed"):
        export(out, "yolo", dest, copy=True)
    assert export(out, "yolo", dest, copy=True, passed=True)["files"]["removed"] == 0
    assert export(out, "yolo", dest, copy=True, run_id="bad")["files"]["removed"] == 2
