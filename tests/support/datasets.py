"""Building small datasets, and reading the results of a run."""

import subprocess
import sys
from pathlib import Path

import sanitizer
from tests.support.images import create_jpeg

ROW = "1 0.5 0.5 0.25 0.5\n"
BOX = (1, 120, 60, 200, 180)  # ROW on an image of the default size
CORNERS = ("class_id", "x_min", "y_min", "x_max", "y_max")
STATUS_BY_TABLE = {"manifest": "clean", "quarantine": "quarantined", "unverified": "unverified"}


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class YoloDataset:
    """A dataset of three classes that starts with one valid sample in each split."""

    def __init__(self, root):
        self.root = Path(root)
        self.config = write_file(self.root / "data.yaml", "train: images/train\nval: images/val\nnames: [a, b, c]\n")
        self.add("healthy.jpg")
        self.add("healthy_val.jpg", split="val")

    def add(self, name, image=None, label=ROW, split="train"):
        """Add a sample and return its image's path. `image` defaults to a unique JPEG; `label=None` writes no label."""
        if label is not None:
            write_file((self.root / "labels" / split / name).with_suffix(".txt"), label)
        return write_file(self.root / "images" / split / name, create_jpeg(name) if image is None else image)


class RunResult:
    """The newest run in `out`. Methods find a sample by `name`, a suffix of its image's or label's path."""

    def __init__(self, out):
        self.out = out
        self.run = sanitizer.load(out)
        self.summary = self.run.summary
        self.counts = self.summary["counts"]
        self.tables = {name: self.run.read(name).to_pylist() for name in (*STATUS_BY_TABLE, "findings")}

    def get_rows(self, table, name):
        suffixes = (f"/{name}", f"#{name}")
        return [
            row
            for row in self.tables[table]
            if any((row[column] or "").endswith(suffixes) for column in ("image", "label"))
        ]

    def get_status(self, name):
        return "+".join(status for table, status in STATUS_BY_TABLE.items() if self.get_rows(table, name)) or "absent"

    def get_rules(self, name):
        return {finding["rule"] for finding in self.get_rows("findings", name)}

    def get_message(self, name, rule):
        return " ".join(finding["message"] for finding in self.get_rows("findings", name) if finding["rule"] == rule)

    def get_sample(self, name):
        (row,) = self.get_rows("manifest", name)
        return row

    def get_boxes(self, name):
        return [tuple(round(box[corner], 3) for corner in CORNERS) for box in self.get_sample(name)["boxes"]]

    def get_dataset_rules(self):
        return {finding["rule"] for finding in self.tables["findings"] if finding["key"] is None}

    def get_comparable_tables(self):
        """Return every table without the columns that depend on the source's location."""
        path_columns = ("image", "label", "source")
        return {
            name: [{column: value for column, value in row.items() if column not in path_columns} for row in rows]
            for name, rows in self.tables.items()
        }


def build_command(*arguments):
    return [sys.executable, "-m", "sanitizer", *map(str, arguments)]


def run_cli(*arguments, **options):
    """Run the command line in a subprocess, and assert that it prints no traceback."""
    process = subprocess.run(build_command(*arguments), capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in process.stderr, process.stderr
    return process
