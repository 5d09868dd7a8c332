import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sanitizer
from sanitizer.errors import NotFoundError, UsageError
from sanitizer.runs.tables import read_partition
from sanitizer.schemas import PUBLISHED
from sanitizer.storage.output import OutputDirectory
from tests.support.shards import add_small_images, use_small_shards

FAILING = {"thresholds.min_side": 1000}


def test_load_passed_returns_newest_passed_run(check, yolo, tmp_path):
    out = tmp_path / "out"
    check(yolo.root, out, settings=FAILING)
    with pytest.raises(UsageError, match="has passed"):
        sanitizer.load(out, passed=True)
    check(yolo.root, out, run_id="good")
    newest = check(yolo.root, out, settings=FAILING)
    assert (newest.summary["last_passed_run"], sanitizer.load(out, passed=True).run_id) == ("good", "good")


def test_manifest_with_missing_partition_raises_not_found(check, yolo, tmp_path, monkeypatch):
    use_small_shards(monkeypatch.setattr)
    monkeypatch.setattr("sanitizer.validate.partitioning.MAX_PARTITION_SAMPLES", 1)
    add_small_images(yolo, 20)
    check(yolo.root, tmp_path / "out", run_id="run")
    (tmp_path / "out/runs/run/manifest/part-00001.parquet").unlink()
    with pytest.raises(NotFoundError, match="part of"):
        sanitizer.load(tmp_path / "out").read("manifest")


@pytest.mark.parametrize("table", PUBLISHED)
def test_columns_and_fields_that_partition_lacks_are_null(tmp_path, table):
    path = tmp_path / table / "part-00000.parquet"
    path.parent.mkdir()
    pq.write_table(pa.table({"key": ["a"]} | ({"boxes": [[{"class_id": 1}]]} if table == "manifest" else {})), path)
    partition = read_partition(OutputDirectory(tmp_path), str(path))
    assert partition.schema == PUBLISHED[table]
    assert read_partition(OutputDirectory(tmp_path), str(path), ["split"]).to_pylist() == [{"split": None}]
