"""Checks of the splits that a dataset's configuration file declares."""

from collections.abc import Mapping

from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths


def check_empty_splits(plan: SamplePlan, config_lines: Mapping[str, str], config_path: str) -> list[DatasetFinding]:
    """Return a finding for each split without images. `config_lines` has the line that declares each split."""
    nonempty_splits = plan.list_splits_with_images()
    config_name = paths.to_uri(paths.get_name(config_path))
    return [
        DatasetFinding("config-mismatch", f"{config_name} has `{line}`, which holds no images.", split)
        for split, line in config_lines.items()
        if split not in nonempty_splits
    ]
