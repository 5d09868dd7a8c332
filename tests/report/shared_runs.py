"""The runs that several tests of the report inspect. Each has many cases, since a run costs more than a sample."""

import json

import pytest

import sanitizer
from sanitizer.report import examples, name_index
from tests.support.datasets import YoloDataset, write_file
from tests.support.images import create_image, create_jpeg, encode_image
from tests.support.records import build_class_label, build_detection_example, encode_shard, encode_tfrecord
from tests.support.shared_run import run_inline
from tests.support.zips import create_zip

CLASS_COUNT = 60
EMPTIED_CLASS = 59
VALIDATED_CLASS_COUNT = 18
NOTE = '<b>fine</b>,  `really` "so"'
SPACED_NAME = "two  spaces & 'quotes'\t.jpg"


def format_rows(class_ids):
    return "".join(f"{index} {0.2 + index / 100} 0.5 0.25 0.5\n" for index in class_ids)


def create_findings_dataset(root):
    """Return a dataset with 7 corrupt images, 1 exact and 12 near leaks, and 41 trained classes that `val` lacks."""
    dataset = YoloDataset(root)
    names = [f"class{index}" for index in range(CLASS_COUNT)]
    write_file(dataset.config, f"train: images/train\nval: images/val\nnames: {json.dumps(names)}\n")
    dataset.add("all_classes.jpg", label=format_rows(range(EMPTIED_CLASS)))
    dataset.add("some_classes.jpg", label=format_rows(range(VALIDATED_CLASS_COUNT)), split="val")
    for index in range(7):
        dataset.add(f"cut{index}.jpg", create_jpeg(f"cut{index}")[:9000], format_rows([EMPTIED_CLASS]))
    dataset.add("leaked.jpg", create_jpeg("healthy_val.jpg"))
    for index in range(12):
        image = create_image(f"original{index}")
        dataset.add(f"original{index}.jpg", encode_image(image), split="val")
        dataset.add(f"resized{index}.jpg", encode_image(image.resize((160, 120))))
    dataset.add(SPACED_NAME, b"")
    for name in ("kept", "lapsed"):
        dataset.add(f"{name}.jpg", label="1 0.5 0.5 0.25 0.5\n1 0.9 0.5 0.4 0.5\n")
    dataset.add("dropped.jpg")
    dataset.add("mended.jpg", b"")
    dataset.add("cleared.jpg", label=None)
    return dataset


@pytest.fixture(scope="session")
def findings_run(tmp_path_factory):
    """The second run of the findings dataset, after decisions, a repair and a change of settings."""
    dataset = create_findings_dataset(tmp_path_factory.mktemp("findings") / "my data")
    out = run_inline(dataset.root, settings={"rules.label-missing": "quarantine"}).out
    sanitizer.keep(out, ["kept.jpg", "lapsed.jpg"], note=NOTE)
    sanitizer.drop(out, ["dropped.jpg"], note=NOTE)
    with open(out / "decisions.csv", "a") as file:
        file.write("cut6.jpg,keep\nunknown.jpg,drop\n")
    dataset.add("lapsed.jpg", label="1 0.9 0.5 0.4 0.5\n")
    dataset.add("mended.jpg")
    return run_inline(dataset.root)


@pytest.fixture(scope="session")
def capped_run(tmp_path_factory):
    """A run whose clean samples exceed the name index, and whose findings exceed the table."""
    dataset = YoloDataset(tmp_path_factory.mktemp("capped") / "my data")
    for index in range(6):
        dataset.add(f"empty{index}.jpg", b"")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(examples, "MAX_EXAMPLES", 3)
        patch.setattr(name_index, "MAX_INDEXED_SAMPLES", 7)
        return run_inline(dataset.root, run_id="first")


@pytest.fixture(scope="session")
def merged_run(tmp_path_factory):
    """A zip, a Parquet file and a TFRecord file with boxes. The last has a copy of an image of the first."""
    root = tmp_path_factory.mktemp("merged")
    members = {
        "data.yaml": "train: images\nnames: [cat]\n",
        "images/a.jpg": create_jpeg("shared"),
        "labels/a.txt": "0 0.5 0.5 0.25 0.5\n",
    }
    write_file(root / "zipped.zip", create_zip(members))
    objects = [{"bbox": [[10.0, 20.0, 100.0, 80.0]], "category": ["dog"]}]
    write_file(root / "hub/train.parquet", encode_shard([create_jpeg("hub")], objects=objects, text=["a <dog>  runs"]))
    records = [
        build_detection_example(create_jpeg(seed), [(1, b"cat", 0.375, 0.25, 0.625, 0.75)])
        for seed in ("shared", "record")
    ]
    write_file(root / "records/train.tfrecord", encode_tfrecord(records))
    sources = [root / name for name in ("zipped.zip", "hub", "records")]
    return run_inline(*sources, settings={"rules.duplicate": "quarantine"})


@pytest.fixture(scope="session")
def multi_label_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("multi_label") / "hub"
    features = {"labels": [build_class_label("cat", "dog", "bird")]}
    images = [create_jpeg("both"), create_jpeg("cut")[:9000]]
    write_file(root / "train.parquet", encode_shard(images, features, labels=[[0, 1], [1, 2]]))
    return run_inline(root)
