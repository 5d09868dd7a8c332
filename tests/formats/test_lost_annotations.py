"""Tests that deleting, emptying or truncating any annotation file or directory never passes unreported."""

import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from sanitizer import UsageError
from tests.support.datasets import write_file
from tests.support.images import create_jpeg, encode_image
from tests.support.tars import create_tar

SIZE = (64, 48)
SPLITS = ("train", "val")
STEMS = {split: [f"{split}{index}" for index in range(6)] for split in SPLITS}
CLASSES = ("cat", "dog")
YOLO_LABEL = "0 0.25 0.25 0.25 0.25\n1 0.625 0.625 0.375 0.375\n"
MUTATION_COUNT = 6


def write_images(root, template):
    for split in SPLITS:
        for stem in STEMS[split]:
            write_file(root / template.format(split=split, stem=stem), create_jpeg(stem, SIZE))


def write_labels(root, template, content):
    return [
        write_file(root / template.format(split=split, stem=stem), content) for split in SPLITS for stem in STEMS[split]
    ]


def write_documents(root, template, create_content):
    return [write_file(root / template.format(split=split), create_content(STEMS[split])) for split in SPLITS]


def write_yolo(root):
    write_images(root, "images/{split}/{stem}.jpg")
    config = write_file(root / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]\n")
    return [config, *write_labels(root, "labels/{split}/{stem}.txt", YOLO_LABEL)]


def write_darknet(root):
    write_images(root, "obj/{stem}.jpg")
    return [
        write_file(root / "obj.data", "classes = 2\ntrain = train.txt\nvalid = val.txt\nnames = obj.names\n"),
        write_file(root / "obj.names", "cat\ndog\n"),
        *write_documents(root, "{split}.txt", lambda stems: "".join(f"obj/{stem}.jpg\n" for stem in stems)),
        *write_labels(root, "obj/{stem}.txt", YOLO_LABEL),
    ]


def write_coco(root):
    def create_document(stems):
        images = [{"id": stem, "file_name": f"{stem}.jpg", "width": 64, "height": 48} for stem in stems]
        box = {"category_id": 1, "bbox": [8, 8, 20, 20], "area": 400, "iscrowd": 0}
        annotations = [{"id": index, "image_id": stem} | box for index, stem in enumerate(stems, 1)]
        categories = [{"id": 1, "name": "cat"}]
        return json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories})

    write_images(root, "{split}/{stem}.jpg")
    return write_documents(root, "annotations/instances_{split}.json", create_document)


def write_voc(root):
    box = "<bndbox><xmin>8</xmin><ymin>8</ymin><xmax>28</xmax><ymax>28</ymax></bndbox>"
    size = "<size><width>64</width><height>48</height></size>"
    write_images(root, "JPEGImages/{stem}.jpg")
    xml = f"<annotation>{size}<object><name>cat</name>{box}</object></annotation>"
    lists = write_documents(root, "ImageSets/Main/{split}.txt", "\n".join)
    return [*lists, *write_labels(root, "Annotations/{stem}.xml", xml)]


def write_csv(root):
    def create_table(stems):
        return "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"{stem}.jpg,cat,8,8,28,28\n" for stem in stems)

    write_images(root, "images/{stem}.jpg")
    return write_documents(root, "{split}.csv", create_table)


def write_parquet(root):
    write_images(root, "images/{stem}.jpg")
    shards = {
        root / f"{split}-{index:02}-of-02.parquet": STEMS[split][index::2] for split in SPLITS for index in (0, 1)
    }
    for path, stems in shards.items():
        pq.write_table(pa.table({"image": [f"{stem}.jpg" for stem in stems], "label": ["cat"] * len(stems)}), path)
    return list(shards)


def write_sagemaker(root):
    def create_manifest(stems):
        return "".join(json.dumps({"source-ref": f"images/{stem}.jpg", "class": "0"}) + "\n" for stem in stems)

    write_images(root, "images/{stem}.jpg")
    return write_documents(root, "manifests/{split}.manifest", create_manifest)


def write_pairs(root):
    write_images(root, "images/{split}/{stem}.jpg")
    return write_labels(root, "masks/{split}/{stem}.png", encode_image(Image.new("L", SIZE, 1), "PNG"))


def write_webdataset(root):
    def create_shard(stems):
        return create_tar(
            [member for stem in stems for member in ((f"{stem}.jpg", create_jpeg(stem, SIZE)), (f"{stem}.cls", b"1"))]
        )

    return write_documents(root, "{split}-00.tar", create_shard)


def write_class_directories(root):
    for name in CLASSES:
        for split in SPLITS:
            write_file(root / f"{split}/{name}/0.jpg", create_jpeg(split + name, SIZE))
    return [root / split / name for split in SPLITS for name in CLASSES]


# Each writes a valid dataset under `root`, and returns the paths that hold its annotations.
WRITERS = [
    write_yolo,
    write_darknet,
    write_coco,
    write_voc,
    write_csv,
    write_parquet,
    write_sagemaker,
    write_pairs,
    write_webdataset,
    write_class_directories,
]


def list_mutations(root, paths):
    """Return each applicable pair of a path and an operation, for `paths` and their directories below `root`."""
    directories = {parent for path in paths for parent in path.parents if root in parent.parents}
    return [
        (path, operation)
        for path in sorted({*paths, *directories})
        for operation in ("delete", "empty", "truncate")
        if path.is_file() or operation != "truncate"
    ]


def apply_mutation(path, operation, rng):
    if path.is_dir():
        shutil.rmtree(path)
        if operation == "empty":
            path.mkdir()
    elif operation == "delete":
        path.unlink()
    else:
        content = path.read_bytes()
        path.write_bytes(content[: rng.randrange(1, len(content)) if operation == "truncate" else 0])


def is_reported(result, baseline, is_label_text):
    """Return whether the summary shows a loss. A truncated label text is valid, so only annotation counts show it."""
    keys = ["rules", "dataset_findings", "unread_files", *(["annotations"] if is_label_text else [])]
    return result.summary["changes"]["removed"] or any(result.summary[key] != baseline.summary[key] for key in keys)


def get_labels(result):
    """Return the manifest's labels without coordinates, as a box that is truncated in its last number stays valid."""
    return [
        (row["key"], row["split"], row["class_name"], [box["class_id"] for box in row["boxes"] or ()])
        for row in result.tables["manifest"]
    ], result.summary["classes"]


@pytest.mark.parametrize("write_dataset", WRITERS)
def test_lost_annotations_are_reported_or_fail_the_run(check, tmp_path, write_dataset):
    rng = random.Random(write_dataset.__name__)
    root = tmp_path / "set"
    original = tmp_path / "original"
    root.mkdir()
    mutations = list_mutations(root, write_dataset(root))
    baseline = check(root)
    assert baseline.summary["passed"]
    shutil.copytree(root, original)
    for index, (path, operation) in enumerate(rng.sample(mutations, MUTATION_COUNT)):
        shutil.copytree(original, root, dirs_exist_ok=True)
        is_label_text = path.is_file() and path.read_bytes() == YOLO_LABEL.encode()
        apply_mutation(path, operation, rng)
        try:
            result = check(root, shutil.copytree(baseline.out, tmp_path / f"out-{index}"))
        except UsageError:
            continue
        if result.summary["passed"] and get_labels(result) != get_labels(baseline):
            assert is_reported(result, baseline, is_label_text), f"{operation} {path} passed unreported"
