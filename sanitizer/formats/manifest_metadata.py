"""The metadata of a manifest's Parquet files, with which a manifest is a complete dataset without its summary."""

import json
from collections.abc import Mapping
from typing import Any, TypedDict

from sanitizer.formats.dataset import Dataset
from sanitizer.model import Task
from sanitizer.text import redact_urls

METADATA_KEY = b"sanitizer"


class DatasetProperties(TypedDict):
    """These keys have the same values in `Summary`."""

    format: str
    task: Task | None
    keypoint_shape: list[int] | None
    extras: dict[str, Any]
    classes: dict[str, str]


def describe_dataset(dataset: Dataset) -> DatasetProperties:
    return {
        "format": dataset.format,
        "task": dataset.task,
        "keypoint_shape": list(dataset.keypoint_shape or ()) or None,
        "extras": json.loads(redact_urls(json.dumps(dict(dataset.extras)))),
        "classes": {str(class_id): name for class_id, name in (dataset.classes or {}).items()},
    }


def encode_metadata(dataset: Dataset) -> Mapping[bytes, bytes]:
    return {METADATA_KEY: json.dumps(describe_dataset(dataset)).encode()}
