"""The `Dataset` of images with masks or targets, which every format that has masks returns."""

from collections.abc import Sequence

from sanitizer.formats.dataset import Dataset, LabelKind, LabelReader, TargetSpec
from sanitizer.formats.pairs.class_tables import ClassTable
from sanitizer.formats.pairs.finalization import finalize_dataset, summarize_targets
from sanitizer.model import DatasetFinding

MASK_READER = LabelReader("masks", LabelKind.MASK, summarize_facts=summarize_targets)
TARGET_READER = LabelReader("targets", LabelKind.TARGET, summarize_facts=summarize_targets)


def create_mask_dataset(
    table: ClassTable, ignore_value: int | None, findings: Sequence[DatasetFinding], scale: int = 1
) -> Dataset:
    """Return a dataset of semantic masks. Its format is `pairs` whichever format found them, as exports expect."""
    targets = TargetSpec(True, scale, ignore_value, class_by_value=table.class_by_value)
    return Dataset(
        "pairs", table.classes or None, MASK_READER, targets=targets, findings=findings, finalize=finalize_dataset
    )


def create_target_dataset(ignore_value: int | None, scale: int | None) -> Dataset:
    """Return a dataset of target images. A `scale` of None is inferred."""
    targets = TargetSpec(False, scale, ignore_value)
    return Dataset("pairs", None, TARGET_READER, targets=targets, finalize=finalize_dataset)
