"""Tests for matching images with their label files."""

import os

import pytest

from sanitizer.storage import paths
from tests.support.datasets import BOX, write_file
from tests.support.layouts import Plan, add_label_paths, create_layout

UNUSUAL_NAMES = [
    "new\nline", "#1", "a b ", "caf\udce9", "猫", "it's \"x\"", "100%", "%41", "[a]*?", "back\\slash", "a.b.jpg",
    "=1+1", "{x}", "-r", "x" * 240,
]  # fmt: skip


@pytest.mark.parametrize(
    ("files", "samples"),
    [
        (["labels/b.txt"], ["None labels/b.txt orphan"]),
        (["labels/day/b.txt"], ["None labels/day/b.txt orphan"]),
        (["images/b.jpg"], ["None images/b.jpg unlabeled"]),
        (["images/b.jpg", "labels/B.txt"], ["None images/b.jpg unlabeled", "None labels/B.txt orphan"]),
        (["images/b.jpg", "labels/b.TXT"], ["None images/b.jpg unlabeled", "None labels/b.TXT orphan"]),
        (["images/b.jpg", "labels/b.jpg.txt"], ["None images/b.jpg unlabeled", "None labels/b.jpg.txt orphan"]),
        (["images/b.jpg", "images/b.txt"], ["None images/b.jpg unlabeled"]),
        (["images/b.JPEG", "labels/b.txt"], ["None images/b.JPEG"]),
        (["images/images/b.jpg", "images/labels/b.txt"], ["None images/images/b.jpg"]),
        (["images/classes.jpg", "labels/classes.txt"], ["None images/classes.jpg"]),
        (["labels/classes.txt", "labels/README.txt", "labels/._b.txt", "labels/b.json", "images/Thumbs.db"], []),
    ],
)
def test_unmatched_images_and_labels_are_both_listed(tmp_path, files, samples):
    assert Plan(create_layout(tmp_path, add_label_paths("images/a.jpg"), *files)).samples == [
        "None images/a.jpg",
        *samples,
    ]


def test_label_of_unlisted_image_is_not_an_orphan(tmp_path):
    files = add_label_paths("images/a.jpg", "images/b.jpg") | {"data.yaml": "train: my.txt", "my.txt": "images/a.jpg"}
    assert Plan(create_layout(tmp_path, files, "labels/c.txt")).samples == [
        "train images/a.jpg",
        "train labels/c.txt orphan",
    ]


def test_file_is_one_sample_in_each_split_that_lists_it(tmp_path):
    files = {"data.yaml": "train: [images, my.txt, images]\nval: my.txt", "my.txt": "images/a.jpg\n./images/a.jpg\n"}
    assert Plan(create_layout(tmp_path, add_label_paths("images/a.jpg"), files)).samples == [
        "train images/a.jpg",
        "val images/a.jpg",
    ]


def test_symlinks_are_followed_except_cycles(tmp_path):
    root = create_layout(tmp_path / "set", add_label_paths("images/a.jpg"), "labels/linked/b.txt", "labels/c.txt")
    create_layout(tmp_path / "disk", "b.jpg")
    for name, destination in {"linked": "../../disk", "c.jpg": "a.jpg", "dangling.jpg": "gone", "up": "."}.items():
        (root / "images" / name).symlink_to(destination)
    os.mkfifo(root / "images/pipe.jpg")
    names = ["a.jpg", "c.jpg", "dangling.jpg missing", "linked/b.jpg", "pipe.jpg missing"]
    assert Plan(root).samples == [f"None images/{name}" for name in names]


@pytest.mark.parametrize("directory", ["set", "it's a [set] #1\n\udce9"])
def test_unusual_file_names_are_checked_normally(tmp_path, yolo, check, directory):
    for name in UNUSUAL_NAMES:
        yolo.add(f"{name}.jpg")
        yolo.add(f"{name}/bad.jpg", image=b"")
    root = yolo.root.rename(tmp_path / directory)
    result = check(root)
    row_by_path = {paths.from_uri(row["image"]): row for row in result.tables["manifest"]}
    for name in UNUSUAL_NAMES:
        row = row_by_path[f"{root}/images/train/{name}.jpg"]
        assert paths.from_uri(row["label"]) == f"{root}/labels/train/{name}.txt"
        assert row["boxes"][0]["x_min"] == BOX[1]
    assert "images/train/caf%E9.jpg" in [row["key"] for row in row_by_path.values()]
    assert [row["rules"] for row in result.tables["quarantine"]] == [["image-empty"]] * len(UNUSUAL_NAMES)


def test_output_directory_inside_source_is_not_scanned(yolo, check):
    out = yolo.root / "images/train/out"
    check(yolo.root, out)
    write_file(out / "image.jpg", b"")
    assert check(yolo.root, out).counts["discovered"] == 2
