"""Write the fixture of a released format version: a dataset, two runs on it and an export, all by that release.

    git archive 8105274 | tar -x -C RELEASE_DIRECTORY
    python -m tests.compatibility.generate_fixture RELEASE_DIRECTORY tests/compatibility/format_v1.tar.xz

The dataset and the export are on a loopback S3 server, so that
the stored paths and file versions hold on any machine.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from tests.support.datasets import ROW, YoloDataset, build_command, write_file
from tests.support.images import create_jpeg
from tests.support.servers import Bucket, start_s3_server
from tests.support.shards import SMALL_SIZE, add_small_images

BUCKET_NAME = "released-format"
TABLES = ("manifest", "quarantine", "findings", "unverified")
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret", "AWS_DEFAULT_REGION": "us-east-1"}


def write_fixture(release_directory, root):
    def run_release(*arguments):
        environment = os.environ | {"PYTHONPATH": str(release_directory)}
        return subprocess.check_output(build_command(*arguments), cwd=release_directory, env=environment, text=True)

    bucket = Bucket(BUCKET_NAME)
    dataset = YoloDataset(root / "dataset")
    out = root / "out"
    add_small_images(dataset, 30, broken=1)
    dataset.add("repeated_box.jpg", create_jpeg("repeated", SMALL_SIZE), ROW * 2)
    run_release("run", bucket.upload_directory(dataset.root), "--out", out, "--device", "cpu", "--run-id", "first")
    dataset.add("0001.jpg", b"")
    dataset.add("added.jpg", create_jpeg("added", SMALL_SIZE))
    run_release("run", bucket.upload_directory(dataset.root), "--out", out, "--device", "cpu", "--run-id", "second")
    run_release("export", out, "--to", "yolo", "--dest", f"{bucket.uri}/export", "--copy")
    for key in bucket.list_keys("export/"):
        write_file(root / key, bucket.read_object(key))
    expected = {
        run_id: {table: pq.read_table(out / "runs" / run_id / table).to_pylist() for table in TABLES}
        for run_id in ("first", "second")
    }
    expected["diff"] = run_release("diff", out, "--json")
    (root / "expected.json").write_text(json.dumps(expected))


def main():
    release_directory, archive_path = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ.update(CREDENTIALS, AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory() as scratch, start_s3_server(Path(scratch, "s3")) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        root = Path(scratch, "fixture")
        write_fixture(release_directory, root)
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(root, ".")


if __name__ == "__main__":
    main()
