"""Merging the class lists of the sources by name, after `class_map` has renamed, joined or dropped classes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from sanitizer.errors import UsageError, build_unknown_name_error
from sanitizer.formats.dataset import Dataset

if TYPE_CHECKING:
    from sanitizer.config import Settings

ClassIdMap = dict[int, int | None]
ClassIdentity = tuple[str, int]
"""A name, and how often its source's list has it earlier. ImageNet has two classes named `crane`."""


def merge_classes(
    dataset_by_name: Mapping[str, Dataset], settings: "Settings"
) -> tuple[dict[int, str], list[ClassIdMap | None]]:
    """Return the run's classes, and `SourceMapping.class_ids` for each source.

    The first source keeps its ids, unless some of its classes are joined or dropped. New classes get the next ids.
    """
    first, *others = dataset_by_name.values()
    if not settings.class_map and not (others and _uses_classes(first)):
        return dict(first.classes or {}), [None] * len(dataset_by_name)
    _check_class_names(dataset_by_name, settings)
    id_by_identity: dict[ClassIdentity, int] = {}
    class_id_maps: list[ClassIdMap | None] = []
    for name, dataset in dataset_by_name.items():
        identities = dict(_identify_classes(dataset.classes or {}, settings.class_map))
        is_one_to_one = len(set(identities.values())) == len(dataset.classes or ())
        used_ids = set(id_by_identity.values())
        keeps_free_ids = dataset.has_masks or (is_one_to_one and not used_ids)
        next_id = max(used_ids) + 1 if used_ids else max(min(dataset.classes or [0]), 0)
        for class_id, identity in identities.items():
            if identity not in id_by_identity:
                id_by_identity[identity] = class_id if keeps_free_ids and class_id not in used_ids else next_id
                next_id = max(next_id, id_by_identity[identity] + 1)
        class_ids: ClassIdMap = dict.fromkeys(dataset.classes or ())
        class_ids |= {class_id: id_by_identity[identity] for class_id, identity in identities.items()}
        if dataset.has_masks:
            _check_mask_values(name, dataset, class_ids)
        class_id_maps.append(class_ids)
    if not id_by_identity:
        raise UsageError("class_map drops every class; keep at least one")
    return dict(sorted((class_id, name) for (name, _), class_id in id_by_identity.items())), class_id_maps


def has_class_names(dataset: Dataset) -> bool:
    """Return whether `dataset` has names other than its ids. A class directory named `0` counts as a name."""
    classes = dataset.classes or {}
    return any(dataset.format == "images" or name != str(class_id) for class_id, name in classes.items())


def assign_class_names(dataset_by_name: Mapping[str, Dataset], classes: dict[int, str]) -> dict[str, Dataset]:
    """Give `classes` to each dataset without names. Raise UsageError if there is none."""
    if all(map(has_class_names, dataset_by_name.values())):
        raise UsageError(
            "with several sources, the setting classes names the ids of those without a class list, and every source "
            "has one; use class_map to rename classes"
        )
    return {
        name: dataset if has_class_names(dataset) else replace(dataset, classes=classes)
        for name, dataset in dataset_by_name.items()
    }


def _uses_classes(dataset: Dataset) -> bool:
    return bool(dataset.classes or dataset.box_format or dataset.has_masks)


def _identify_classes(
    classes: Mapping[int, str], class_map: Mapping[str, str | None]
) -> Iterator[tuple[int, ClassIdentity]]:
    """Yield the id and the identity of each of `classes` that `class_map` does not drop, in the order of the ids."""
    name_counts = Counter[str]()
    for class_id, name in sorted(classes.items()):
        if name not in class_map:
            yield class_id, (name, name_counts[name])
            name_counts[name] += 1
        elif new_name := class_map[name]:
            yield class_id, (new_name, 0)


def _check_class_names(dataset_by_name: Mapping[str, Dataset], settings: "Settings") -> None:
    """Raise UsageError if a source has no class names, or if `class_map` has a name that no source has."""
    is_merged = len(dataset_by_name) > 1
    for name, dataset in dataset_by_name.items():
        if not _uses_classes(dataset):
            raise UsageError(f"class_map is set, but the source {name} has no classes")
        if not dataset.classes or (is_merged and not has_class_names(dataset) and settings.classes is None):
            raise UsageError(
                f"the source {name} has class ids without names, and classes are {'merged' if is_merged else 'mapped'} "
                "by name; add a class list to it, or name its ids with --set 'classes=[NAME, ...]'"
            )
    known_names = {name for dataset in dataset_by_name.values() for name in (dataset.classes or {}).values()}
    for name in settings.class_map:
        if name not in known_names:
            raise build_unknown_name_error("class in class_map", name, known_names)


def _check_mask_values(source_name: str, dataset: Dataset, class_ids: ClassIdMap) -> None:
    for class_id, new_id in class_ids.items():
        if new_id != class_id:
            change = "be erased" if new_id is None else f"become {new_id}"
            raise UsageError(
                f"the mask value {class_id} ({(dataset.classes or {})[class_id]!r}) of the source {source_name} would "
                f"have to {change}, and masks are never rewritten; convert the masks to one class list first"
            )
