"""Merging the properties of the sources' datasets other than their classes and splits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sanitizer.codecs import compute_digest
from sanitizer.errors import UsageError
from sanitizer.formats.dataset import Dataset, TargetSpec
from sanitizer.formats.source_mapping import SourceMapping

MIXED_FORMAT = "mixed"
DEFAULT_CHANNELS = 3
POSE_EXTRAS = ("flip_idx", "kpt_names")
CLASS_EXTRAS = ("categories", "kpt_names")  # as mappings, these have an entry for each class


def check_label_kinds(dataset_by_name: Mapping[str, Dataset]) -> None:
    """Raise UsageError unless one model can be trained on the labels of all sources."""

    def require_equal(subject: str, get_value: Callable[[Dataset], Any], advice: str = "run them separately") -> None:
        values = {name: value for name, dataset in dataset_by_name.items() if (value := get_value(dataset))}
        first_name = next(iter(values), "")
        for name, value in values.items():
            if value != values[first_name]:
                raise UsageError(
                    f"the sources {first_name} and {name} cannot be merged, because their {subject} differ "
                    f"({values[first_name]} and {value}); {advice}"
                )

    require_equal("kinds of label", _describe_labels)
    require_equal("tasks", lambda dataset: dataset.task, "--set task=detect merges their boxes")
    require_equal("image channels", lambda dataset: dataset.extras.get("channels", DEFAULT_CHANNELS))
    require_equal("formats", lambda dataset: dataset.targets and dataset.format)
    require_equal("target scales", lambda dataset: dataset.targets and dataset.targets.scale)
    require_equal("ignore values", lambda dataset: dataset.targets and str(dataset.targets.ignore_value))
    require_equal("mask encodings", lambda dataset: dataset.targets and _describe_mask_encoding(dataset.targets))
    require_equal("mask channels", lambda dataset: dataset.has_masks and _describe_mask_channels(dataset))
    if any(dataset.task == "pose" for dataset in dataset_by_name.values()):
        advice = "--set task=detect merges their boxes"
        require_equal("keypoint shapes", lambda dataset: list(dataset.keypoint_shape or ()) or "none", advice)
        require_equal("flip_idx", lambda dataset: dataset.extras.get("flip_idx"), advice)
        require_equal("keypoint names", _list_keypoint_names, advice)


def merge_properties(datasets: Sequence[Dataset], classes: Mapping[int, str] | None) -> Dataset:
    """Return the run's dataset. `datasets` have passed `check_label_kinds`, and have their `mapping`."""
    first = datasets[0]
    if len(datasets) == 1:
        return replace(first, classes=classes, extras=_map_extras(first), mapping=SourceMapping())
    unread_files = [
        group._replace(directory=f"{dataset.mapping.name}/{group.directory}".removesuffix("/."))
        for dataset in datasets
        for group in dataset.unread_files
    ]
    return replace(
        first,
        format=_find_common_value([dataset.format for dataset in datasets]) or MIXED_FORMAT,
        classes=classes,
        max_boxes=_find_common_value([dataset.max_boxes for dataset in datasets]),
        keypoint_shape=_find_common_value([dataset.keypoint_shape for dataset in datasets]),
        extras=_merge_extras(list(map(_map_extras, datasets))),
        findings=[
            finding._replace(message=dataset.mapping.format_message(finding.message))
            for dataset in datasets
            for finding in dataset.findings
        ],
        unread_files=sorted(unread_files, key=lambda group: -group.file_count),
        mapping=SourceMapping(),
    )


def _describe_labels(dataset: Dataset) -> str:
    if dataset.targets:
        return ("masks" if dataset.has_masks else "target images") + (" and boxes" if dataset.box_format else "")
    if dataset.box_format:
        return "boxes"
    if dataset.classes:
        return "several classes per image" if dataset.is_multi_label else "image classes"
    return "captions" if dataset.has_captions else "no labels"


def _describe_mask_encoding(targets: TargetSpec) -> str:
    if targets.has_segment_ids or not targets.class_by_value:
        return "segment ids" if targets.has_segment_ids else "class ids"
    return f"the table of values {compute_digest(ascii(sorted(targets.class_by_value.items())).encode())[:8]}"


def _describe_mask_channels(dataset: Dataset) -> str:
    return "one" if dataset.targets and dataset.targets.are_single_channel else "several"


def _list_keypoint_names(dataset: Dataset) -> Any:
    """Return the keypoint names of `dataset`, or None if it has none or they differ between its classes."""
    names = dataset.extras.get("kpt_names")
    if isinstance(names, list):
        return names
    name_lists = [fields.get("keypoints") for fields in dataset.extras.get("categories", {}).values()]
    return _find_common_value([names for names in (*(names or {}).values(), *name_lists) if names])


def _find_common_value(values: Sequence[Any]) -> Any:
    """Return the value that all of `values` equal, or None."""
    return values[0] if values and values.count(values[0]) == len(values) else None


def _map_extras(dataset: Dataset) -> dict[str, Any]:
    """Return the extras of `dataset`, with the run's class ids as the keys of `CLASS_EXTRAS`."""
    extras = dict(dataset.extras)
    class_ids = dataset.mapping.class_ids
    if class_ids is None:
        return extras
    # A key is a class id or, in `kpt_names`, may be a class name.
    id_by_key = {name: class_ids[class_id] for class_id, name in (dataset.classes or {}).items()}
    id_by_key |= {str(class_id): new_id for class_id, new_id in class_ids.items()}
    for name in CLASS_EXTRAS:
        if isinstance(extras.get(name), Mapping):
            entries = [(id_by_key.get(str(key)), value) for key, value in extras[name].items()]
            extras[name] = {str(new_id): value for new_id, value in reversed(entries) if new_id is not None}
    return extras


def _merge_extras(source_extras: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Take each class's entry from the first source that has one. Omit other extras on which sources disagree."""
    merged = {}
    for name in dict.fromkeys(name for extras in source_extras for name in extras):
        values = [extras[name] for extras in source_extras if name in extras]
        if name in CLASS_EXTRAS and all(isinstance(value, Mapping) for value in values):
            merged[name] = {key: entry for value in reversed(values) for key, entry in value.items()}
        elif name in POSE_EXTRAS or _find_common_value(values):
            merged[name] = values[0]
    return merged
