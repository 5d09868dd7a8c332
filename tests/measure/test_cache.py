"""Which facts a later run reuses from the cache, and which it measures again."""

import os
import random

import pytest

from sanitizer.measure import cache, facts_files
from sanitizer.parquet_io import encode_parquet
from tests.support.datasets import ROW, write_file
from tests.support.images import create_jpeg
from tests.support.shards import SMALL_SIZE, add_small_images, use_small_shards

LABELS = [ROW, ROW * 2, "", "7 0.5 0.5 0.1 0.1\n", "0 0.5 0.5\n", "2 0.9 0.5 0.21 0.5\n", None]
SETTINGS = [
    {},
    {"thresholds.min_side": 40},
    {"rules.box-duplicate": "quarantine"},
    {"classes": list("abcdefgh")},
    {"limits.decoder_seconds": 60},
]


@pytest.fixture(autouse=True)
def _use_small_shards(monkeypatch):
    use_small_shards(monkeypatch.setattr)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def list_cache_files(output_directory):
    return sorted((output_directory / "state/facts").iterdir())


class DatasetEditor:
    """Edits a dataset at random, and records which images are new or changed."""

    def __init__(self, yolo, rng):
        self.yolo = yolo
        self.rng = rng
        self.images = []
        self.changed_images = set()

    def create_image_content(self):
        valid = create_jpeg(self.rng.random(), SMALL_SIZE)
        duplicate = self.rng.choice(self.images).read_bytes() if self.images else valid
        return self.rng.choice([valid, valid, valid, valid[:-200], b"<html>", duplicate])

    def add_sample(self):
        stem = self.rng.choice(["a", "m/n", "z z", os.fsdecode(b"caf\xe9"), "é"]) + str(self.rng.random())
        split = self.rng.choice(["train", "val"])
        self.images.append(self.yolo.add(f"{stem}.jpg", self.create_image_content(), self.rng.choice(LABELS), split))
        self.changed_images.add(self.images[-1])

    def replace_image(self):
        self.changed_images.add(write_file(self.rng.choice(self.images), self.create_image_content()))

    def edit_label(self):
        image = self.rng.choice(self.images).relative_to(self.yolo.root / "images")
        label = (self.yolo.root / "labels" / image).with_suffix(".txt")
        content = self.rng.choice(LABELS)
        if content is None:
            label.unlink(missing_ok=True)
        else:
            write_file(label, content)

    def delete_image(self):
        image = self.images.pop(self.rng.randrange(len(self.images)))
        image.unlink()
        self.changed_images.discard(image)

    def rename_image(self):
        image = self.images.pop(self.rng.randrange(len(self.images)))
        self.images.append(image.rename(image.with_name(f"{self.rng.random()}.jpg")))
        self.changed_images = self.changed_images - {image} | {self.images[-1]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SANITIZER_TEST_SEEDS", 2))))
def test_incremental_run_equals_fresh_run_after_random_edits(check, yolo, output_directory, seed):
    rng = random.Random(seed)
    editor = DatasetEditor(yolo, rng)
    for _ in range(40):
        editor.add_sample()
    check(yolo.root, output_directory)
    for _ in range(4):
        editor.changed_images.clear()
        edits = [editor.add_sample, editor.replace_image, editor.edit_label, editor.delete_image, editor.rename_image]
        for edit in rng.choices(edits, k=rng.choice([0, 1, 4, 15])):
            edit()
        settings = rng.choice(SETTINGS)
        incremental = check(yolo.root, output_directory, settings=settings)
        fresh = check(yolo.root, settings=settings)
        assert incremental.tables == fresh.tables
        assert incremental.counts == fresh.counts | {"images_decoded": len(editor.changed_images)}
        assert len(list_cache_files(output_directory)) == len(list_cache_files(fresh.out))


def test_rewrite_with_same_size_and_mtime_is_detected(check, yolo, output_directory):
    image = yolo.add("a.jpg")
    check(yolo.root, output_directory)
    before = image.stat()
    image.write_bytes(bytes(before.st_size))
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    after = check(yolo.root, output_directory)
    assert (after.get_status("a.jpg"), after.counts["images_decoded"]) == ("quarantined", 1)


@pytest.mark.parametrize("limit", [{"limits.max_pixels": 100_000}, {"limits.max_bytes": 60_000}])
def test_raised_limit_decodes_only_newly_allowed_images(check, yolo, output_directory, limit):
    yolo.add("large.jpg", create_jpeg(0, (800, 600)))
    limited = check(yolo.root, output_directory, settings=limit)
    assert limited.get_rules("large.jpg") == {"image-too-large"}
    raised = check(yolo.root, output_directory)
    assert (raised.get_status("large.jpg"), raised.counts["images_decoded"]) == ("clean", 1)
    assert check(yolo.root, output_directory, settings=limit).tables == limited.tables


def test_full_decode_is_cached_and_does_not_affect_scan_results(check, yolo, output_directory):
    add_small_images(yolo, 3, broken=1)
    runs = [check(yolo.root, output_directory, decode=decode) for decode in ("scan", "full", "scan", "full")]
    assert [run.counts["images_decoded"] for run in runs] == [5, 4, 0, 0]
    assert runs[2].tables == runs[0].tables


def test_recheck_decodes_all_images(check, yolo, output_directory):
    check(yolo.root, output_directory)
    assert check(yolo.root, output_directory, recheck=True).counts["images_decoded"] == 2
    assert check(yolo.root, output_directory).counts["images_decoded"] == 0


def test_corrupt_cache_file_is_measured_again(check, yolo, output_directory):
    add_small_images(yolo, 20)
    first = check(yolo.root, output_directory)
    file = list_cache_files(output_directory)[0]
    file.write_bytes(file.read_bytes().replace(b"PAR1", b"PAR2"))
    second = check(yolo.root, output_directory)
    assert second.tables == first.tables
    assert 0 < second.counts["images_decoded"] < 22


def test_cache_files_of_another_version_are_replaced(check, yolo, output_directory, monkeypatch):
    check(yolo.root, output_directory)
    monkeypatch.setattr(cache, "CACHE_VERSION", "0" * 8)
    assert check(yolo.root, output_directory).counts["images_decoded"] == 2
    assert {file.name[:8] for file in list_cache_files(output_directory)} == {"0" * 8}


def test_facts_without_added_columns_are_reused(check, yolo, output_directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(facts_files, "encode_parquet", lambda facts: encode_parquet(facts.drop_columns("caption")))
        first = check(yolo.root, output_directory)
    yolo.add("new.jpg")
    second = check(yolo.root, output_directory)
    assert (second.counts["images_decoded"], second.get_sample("healthy.jpg")) == (1, first.get_sample("healthy.jpg"))


def test_sparse_subset_of_cached_dataset_decodes_nothing(check, yolo, output_directory, monkeypatch):
    images = add_small_images(yolo, 80)
    check(yolo.root, output_directory)
    assert len(list_cache_files(output_directory)) > 8
    for image in set(images) - set(images[::10]):
        image.unlink()
    use_small_shards(monkeypatch.setattr, 10_000)
    subset = check(yolo.root, output_directory)
    assert (subset.counts["images_decoded"], subset.tables) == (0, check(yolo.root).tables)
