"""Tests for the weight of samples with large labels."""

import pytest

from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.plan.sharding import SAMPLE_WEIGHT, write_shards
from sanitizer.workspace import Workspace

SAMPLES = """
SELECT range || '.jpg' AS key, NULL::TEXT AS split, key AS image, 5000::BIGINT AS image_size,
    range || '{extension}' AS label, {label_size}::BIGINT AS label_size
FROM range(1500)
"""


def plan_samples(directory, extension, label_size):
    workspace = Workspace(directory)
    samples = workspace.db.sql(SAMPLES.format(extension=extension, label_size=label_size))
    return list(write_shards(SamplePlan(samples), workspace))


@pytest.mark.parametrize("extension", [".json", ".txt"])
def test_annotation_bytes_per_shard_are_bounded(tmp_path, extension):
    shards = plan_samples(tmp_path, extension, 250_000)
    assert max(shard.sample_count for shard in shards) * 250_000 < 26_000_000


@pytest.mark.parametrize(("extension", "label_size"), [(".txt", 2000), (".PNG", 250_000)])
def test_small_labels_and_masks_weigh_their_size(tmp_path, extension, label_size):
    shards = plan_samples(tmp_path, extension, label_size)
    assert sum(shard.weight for shard in shards) == 1500 * (SAMPLE_WEIGHT + 5000 + label_size)
