"""Completing a `Dataset` with the properties that only its measured labels show."""

from dataclasses import replace

from sanitizer.config import Settings
from sanitizer.formats.dataset import BoxFormat, Dataset
from sanitizer.formats.label_shapes import check_keypoint_shape, infer_task
from sanitizer.formats.statistics import FactsStatistics
from sanitizer.measure.class_numbers import infer_classes


def finalize_dataset(dataset: Dataset, settings: Settings, statistics: FactsStatistics) -> Dataset:
    """Return `dataset` with the task, classes and findings that follow from its parsed labels and from `settings`."""
    dataset = replace(dataset, has_captions=bool(statistics.histograms["labels"]["captions"]))
    if dataset.finalize:
        dataset = dataset.finalize(dataset, statistics)
    if dataset.box_format is None:
        return replace(dataset, task=None, classes=dataset.classes or infer_classes(statistics.histograms))
    if dataset.targets:  # the masks hold the shapes, so no task needs more of the boxes
        return dataset
    if dataset.box_format is not BoxFormat.YOLO:
        return replace(dataset, task=settings.task or dataset.task)
    dataset = replace(dataset, task=settings.task or infer_task(dataset, statistics))
    return replace(dataset, findings=[*dataset.findings, *check_keypoint_shape(dataset, statistics)])
