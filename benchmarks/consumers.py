"""Real trainers on a dirty dataset, on a valid one with one zero-byte image, and on the dirty one's export.

    python -m benchmarks.consumers --python VENV/bin/python

VENV holds ultralytics and albumentations; `darknet` is Debian's. Exits 1 if a trainer rejects the export.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sanitizer
from sanitizer.demo import CLASSES, create_demo_dataset
from sanitizer.export import export

PROBE = Path(__file__).with_name("consumers_probe.py")
BATCH_COUNT = 100  # Darknet samples at random, so it loads each image about ten times
BATCH_SIZE = 16
LAYER = "[convolutional]\nbatch_normalize=1\nfilters=8\nsize=3\nstride=2\npad=1\nactivation=leaky\n"
TINY_NETWORK = f"""[net]
batch={BATCH_SIZE}
subdivisions=1
width=64
height=64
channels=3
learning_rate=0.0001
momentum=0.9
max_batches={BATCH_COUNT}
policy=constant
{LAYER * 3}[convolutional]
filters={len(CLASSES) + 5}
size=1
stride=1
activation=linear
[yolo]
mask=0
anchors=12,12
classes={len(CLASSES)}
num=1
jitter=0.1
"""
EXPECTED_OUTPUT = {
    "ultralytics": r"trained one epoch; dropped 0 of [1-9]\d* images as corrupt; re-encoded 0",
    "albumentations": r"raised on the boxes of 0 of [1-9]\d* images; 0 did not load, 0 did not parse",
    "darknet": rf"exit 0 after {BATCH_COUNT} of {BATCH_COUNT} batches; 0 images failed to load",
}


def create_dirty_dataset(root: Path) -> Path:
    """Write the demo's defective samples, and some valid samples that trainers mishandle."""
    create_demo_dataset(root)
    images = root / "images/train"
    labels = root / "labels/train"
    for index, width in enumerate(range(101, 141)):  # boxes that touch the left edge, written with six decimals
        with (labels / f"scene_{index:03}.txt").open("a") as label:
            label.write(f"0 {width / 2 / 480:.6f} 0.5 {width / 480:.6f} 0.3\n")
    with (images / "scene_050.jpg").open("ab") as image:
        image.write(b"what a phone appends")
    for index, name in ((51, "strawberry"), (52, "frame.jpg.rf.0a1b")):
        (images / f"scene_0{index}.jpg").rename(images / f"{name}.jpg")
        (labels / f"scene_0{index}.txt").rename(labels / f"{name}.txt")
    return root


def create_dataset_with_empty_image(root: Path) -> Path:
    create_demo_dataset(root)
    for file in root.glob("*/*/*"):
        if not file.name.startswith(("scene_", "zero_bytes")):
            file.unlink()
    return root


def run_probe(python: str, consumer: str, dataset: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        process = subprocess.run(
            [python, PROBE, consumer, dataset, scratch], capture_output=True, text=True, cwd=scratch
        )
    return (process.stderr if process.returncode else process.stdout).strip().splitlines()[-1]


def run_darknet(dataset: Path) -> str:
    if not (dataset / "obj.data").exists():  # Debian's Darknet finds labels/ from images/
        images = sorted(dataset.glob("images/train/*"))
        (dataset / "train.txt").write_text("".join(f"{path.relative_to(dataset)}\n" for path in images))
        (dataset / "obj.data").write_text(f"classes = {len(CLASSES)}\ntrain = train.txt\nbackup = .\n")
    (dataset / "tiny.cfg").write_text(TINY_NETWORK)
    command = ["darknet", "detector", "train", "obj.data", "tiny.cfg"]
    process = subprocess.run(command, cwd=dataset, capture_output=True, text=True, errors="replace", timeout=900)
    output = process.stdout + process.stderr
    batches = len(re.findall(r"(?m)^\d+: .* avg,", output))
    unloaded = len(set(re.findall(r'Cannot load image "(.*)"', output)))
    fatal_error = re.search(r"Couldn't open file: .*", output)
    report = f"exit {process.returncode} after {batches} of {BATCH_COUNT} batches; {unloaded} images failed to load"
    return f"{report}; {fatal_error[0]}" if fatal_error else report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="an interpreter with ultralytics and albumentations")
    parser.add_argument("--only", choices=EXPECTED_OUTPUT, action="append")
    arguments = parser.parse_args()
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        counts = sanitizer.run(create_dirty_dataset(root / "source"), root / "out", device="cpu", run_id="dirty")[
            "counts"
        ]
        print(f"The dirty set: {counts['clean']} clean and {counts['quarantined']} quarantined samples")
        for consumer in arguments.only or EXPECTED_OUTPUT:
            # Trainers write caches and repair files, so each gets datasets of its own.
            exported = root / consumer / "export"
            export(root / "out", "darknet" if consumer == "darknet" else "yolo", exported, run_id="dirty")
            datasets = {
                "dirty": shutil.copytree(root / "source", root / consumer / "dirty"),
                "one zero-byte image": create_dataset_with_empty_image(root / consumer / "empty"),
                "export": exported,
            }
            for name, dataset in datasets.items():
                result = (
                    run_darknet(dataset) if consumer == "darknet" else run_probe(arguments.python, consumer, dataset)
                )
                print(f"{consumer:<15} {name:<20} {result}", flush=True)
                failure_count += name == "export" and not re.fullmatch(EXPECTED_OUTPUT[consumer], result)
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
