"""Compares our reading of Parquet shards and TFRecord files with that of the libraries that write them.

Run it with a Python that has Pillow, pyarrow and the library, and with `sanitizer` on the PATH:

    python benchmarks/record_libraries.py datasets      # also loads `export --to huggingface`
    python benchmarks/record_libraries.py tensorflow    # needs tensorflow and tensorflow-datasets
"""

import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

CLASS_NAMES = ["cat", "dog", "no"]
WIDTH = 320
HEIGHT = 240
SEEDS_BY_SPLIT = {"train": range(12), "test": range(12, 16)}
CORNERS = ("x_min", "y_min", "x_max", "y_max")


def create_jpeg(seed: int) -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(buffer, "JPEG")
    return buffer.getvalue()


def create_boxes(seed: int) -> list[list[float]]:
    """Return none to two boxes as left, top, width and height."""
    return [[100.0 * index + seed, 120.5, 80, 60 + seed] for index in range(seed % 3)]


def run_sanitizer(source: Path, out: Path) -> tuple[dict[int, str], list[dict]]:
    """Return the classes, and the manifest's rows in the order of their containers."""
    subprocess.run(["sanitizer", "run", source, "--out", out, "--workers", "1"], check=True, stdout=subprocess.DEVNULL)
    summary = json.loads((out / "summary.json").read_text())
    rows = pq.read_table(out / "runs" / summary["run_id"] / "manifest").to_pylist()
    return {int(class_id): name for class_id, name in summary["classes"].items()}, rows


def assert_equal_boxes(row: dict, class_ids: list[int], corners: list) -> None:
    assert [box["class_id"] for box in row["boxes"]] == list(class_ids), row["key"]
    actual = [box[corner] for box in row["boxes"] for corner in CORNERS]
    np.testing.assert_allclose(actual, np.ravel(corners), atol=1e-3)


def compare_datasets(directory: Path) -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(directory / "cache"))
    import datasets

    label = datasets.ClassLabel(names=CLASS_NAMES)
    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32"), 4)), "category": datasets.List(label)}
    features = datasets.Features(image=datasets.Image(), objects=objects, text=datasets.Value("string"))
    for split, seeds in SEEDS_BY_SPLIT.items():
        rows = [
            {
                "image": {"bytes": create_jpeg(seed)},
                "objects": {"bbox": create_boxes(seed), "category": [seed % 2] * (seed % 3)},
                "text": f"photo {seed}",
            }
            for seed in seeds
        ]
        path = directory / f"source/data/{split}-00000-of-00001.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_list(rows, features).to_parquet(path, batch_size=5)
    classes, manifest = run_sanitizer(directory / "source", directory / "out")
    command = ["sanitizer", "export", directory / "out", "--to", "huggingface", "--dest", directory / "export"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    rows_by_caption = {row["caption"]: row for row in manifest}
    for name, caption_column in (("source", "text"), ("export", "caption")):
        splits = datasets.load_dataset(str(directory / name))
        assert sum(map(len, splits.values())) == len(manifest)
        for split, examples in splits.items():
            assert examples.features["objects"]["category"].feature.names == list(classes.values())
            for example in examples:
                row = rows_by_caption[example[caption_column]]
                assert (row["split"], row["width"], row["height"]) == (split, *example["image"].size)
                corners = [[x, y, x + width, y + height] for x, y, width, height in example["objects"]["bbox"]]
                assert_equal_boxes(row, example["objects"]["category"], corners)
        print(f"{name}: {len(manifest)} samples are equal in datasets {datasets.__version__}")


def compare_tensorflow(directory: Path) -> None:
    import tensorflow as tf
    import tensorflow_datasets as tfds

    class Pets(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = directory

        def _info(self) -> object:
            objects = {"bbox": tfds.features.BBoxFeature(), "label": tfds.features.ClassLabel(names=CLASS_NAMES)}
            features = {"image": tfds.features.Image(), "objects": tfds.features.Sequence(objects), "id": np.int64}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, download_manager: object) -> dict:
            return {split: self._generate_examples(seeds) for split, seeds in SEEDS_BY_SPLIT.items()}

        def _generate_examples(self, seeds: range) -> object:
            for seed in seeds:
                corners = [
                    (y / HEIGHT, x / WIDTH, (y + h) / HEIGHT, (x + w) / WIDTH) for x, y, w, h in create_boxes(seed)
                ]
                objects = [{"bbox": tfds.features.BBox(*box), "label": seed % 2} for box in corners]
                yield seed, {"image": io.BytesIO(create_jpeg(seed)), "objects": objects, "id": seed}

    builder = Pets(data_dir=directory / "tfds")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    source = Path(builder.data_dir)
    with tf.io.TFRecordWriter(str(source / "extra.tfrecord.gz"), "GZIP") as writer:
        feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=[create_jpeg(99)]))
        writer.write(tf.train.Example(features=tf.train.Features(feature={"image": feature})).SerializeToString())
    classes, manifest = run_sanitizer(source, directory / "out")
    assert list(classes.values()) == CLASS_NAMES
    assert len(manifest) == 1 + sum(map(len, SEEDS_BY_SPLIT.values()))
    for split in SEEDS_BY_SPLIT:
        rows = [row for row in manifest if row["split"] == split]
        for row, example in zip(rows, tfds.as_numpy(builder.as_dataset(split=split)), strict=True):
            corners = example["objects"]["bbox"][:, [1, 0, 3, 2]] * (WIDTH, HEIGHT, WIDTH, HEIGHT)
            assert_equal_boxes(row, example["objects"]["label"], corners)
    print(f"{len(manifest)} samples are equal in TensorFlow {tf.__version__} and TFDS {tfds.__version__}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"datasets": compare_datasets, "tensorflow": compare_tensorflow}[sys.argv[1]](Path(scratch))
