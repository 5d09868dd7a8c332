"""The Hugging Face export, read back as a source."""

import pyarrow.parquet as pq

from tests.support.datasets import write_file
from tests.support.images import create_jpeg
from tests.support.records import build_class_label, encode_shard

COMPARED_COLUMNS = ("split", "class_name", "class_names", "caption", "other_captions")


def get_samples(result):
    """Return the labels of each image, by its digest."""
    return {
        row["digest"]: (
            [row[name] for name in COMPARED_COLUMNS],
            [
                {name: round(value, 2) if type(value) is float else value for name, value in box.items() if value}
                for box in row["boxes"] or ()
            ],
        )
        for row in result.tables["manifest"]
    }


def test_boxes_and_splits_are_read_back_equal(dirty, run_export, check):
    result, dest, report = run_export(dirty.root, "huggingface")
    assert report["boxes"] == sum(len(row["boxes"]) for row in result.tables["manifest"])
    exported = check(dest)
    assert exported.summary["classes"] == result.summary["classes"]
    assert get_samples(exported) == get_samples(result)
    assert exported.summary["passed"]


def test_classes_and_captions_of_a_shard_are_read_back_equal(tmp_path, run_export, check):
    images = [create_jpeg(str(index)) for index in range(3)]
    captions = [["a cat", "the cat"], ["a dog"], ["no: 007"]]
    shard = encode_shard(images, {"label": build_class_label("cat", "dog")}, 2, label=[0, 1, 1], captions=captions)
    write_file(tmp_path / "hub/data/hold-out-00000-of-00001.parquet", shard)
    result, dest, _ = run_export(tmp_path / "hub", "huggingface")
    assert pq.read_schema(dest / "hold-out-000000.parquet").names == ["image", "label", "caption", "other_captions"]
    assert "split: hold_out" in (dest / "README.md").read_text()
    (dest / "README.md").unlink()  # the shards have the class names themselves
    samples = [[labels[1:] for labels, _ in get_samples(run).values()] for run in (check(dest), result)]
    assert samples[0] == samples[1]
