"""Applying a `SourceMapping` in a worker. Sample rules see the run's keys and splits, and the source's class ids."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray, to_bool_array
from sanitizer.arrow import (
    build_distinct_lists,
    build_list_array,
    build_table,
    get_columns,
    map_values,
    replace_list_items,
)
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.source_mapping import UNKNOWN_CLASS_ID, SourceMapping
from sanitizer.rules.batch import Batch
from sanitizer.schemas import BOX, FACTS, TEXT, VALIDATED
from sanitizer.summary import NO_SPLIT


def map_identities(facts: pa.Table, mapping: SourceMapping) -> pa.Table:
    """Return `facts` with the run's keys and splits."""
    if mapping.name is None:
        return facts
    columns = get_columns(facts) | {name: mapping.map_keys(facts[name]) for name in ("key", "label_rival")}
    columns["split"] = pc.coalesce(map_values(facts["split"].fill_null(NO_SPLIT), mapping.splits, TEXT), facts["split"])
    return build_table(columns, FACTS)


def drop_annotations(batch: Batch) -> tuple[Batch, BoolArray]:
    """Return `batch` without the annotations of dropped classes, and which samples lost one.

    It precedes the rules, so that a defect of a dropped annotation does not quarantine its sample.
    """
    dropped_ids = batch.dataset.mapping.dropped_class_ids
    if not dropped_ids:
        return batch, np.zeros(len(batch.facts), bool)
    is_dropped = np.isin(batch.boxes.class_id, dropped_ids)
    columns = get_columns(batch.facts) | {"annotations": _filter_items(batch["annotations"], ~is_dropped)}
    has_dropped = batch.count_by_sample(batch.boxes.sample_index[is_dropped]) > 0
    return Batch(build_table(columns, FACTS), batch.dataset, batch.settings), has_dropped


def map_classes(samples: pa.Table, dataset: Dataset, has_dropped_annotation: BoolArray) -> pa.Table:
    """Return the `VALIDATED` table `samples` with the run's class ids, the class names of its boxes, and its source."""
    mapping = dataset.mapping
    columns = get_columns(samples) | {"source": pa.repeat(pa.scalar(mapping.uri, TEXT), len(samples))}
    if dataset.is_multi_label and (mapping.name or mapping.class_ids is not None):
        columns["image_fields"] = pa.nulls(len(samples), TEXT)  # SageMaker's fields hold the source's class ids
    box_lists = samples["boxes"].combine_chunks()
    box_fields = dict(zip(BOX.names, box_lists.flatten().flatten(), strict=True))
    classes = dataset.classes or {}
    if mapping.class_ids is not None:
        classes = mapping.classes
        is_changed = has_dropped_annotation.copy()
        box_fields["class_id"], is_box_changed = _map_class_ids(box_fields["class_id"], mapping.class_ids)
        is_changed[pc.list_parent_indices(box_lists).to_numpy()[is_box_changed]] = True
        columns |= _map_image_classes(samples, mapping, is_changed)
        columns["label_fixed"] = pc.or_(samples["label_fixed"], is_changed)
    box_fields["class_name"] = map_values(box_fields["class_id"], classes, TEXT)
    columns["boxes"] = replace_list_items(box_lists, pa.StructArray.from_arrays(box_fields.values(), fields=list(BOX)))
    return build_table(columns, VALIDATED)


def _map_image_classes(samples: pa.Table, mapping: SourceMapping, is_changed: BoolArray) -> dict[str, pa.Array]:
    """Return the columns of image-level classes, and set `is_changed` for the samples in which an id changed."""
    id_map = mapping.class_ids or {}
    class_ids, is_id_changed = _map_class_ids(samples["class_id"].combine_chunks(), id_map)
    is_changed |= is_id_changed
    id_lists = samples["class_ids"].combine_chunks()
    rows = pc.list_parent_indices(id_lists).to_numpy()
    items, is_item_changed = _map_class_ids(id_lists.flatten(), id_map)
    is_changed[rows[is_item_changed]] = True
    # Classes that were joined are listed once.
    id_lists = build_distinct_lists(rows, items, len(samples), to_bool_array(id_lists.is_null()))
    unknown_names = pc.if_else(samples["class_id"].is_null(), samples["class_name"], None)
    return {
        "class_id": class_ids,
        "class_name": pc.coalesce(map_values(class_ids, mapping.classes, TEXT), unknown_names),
        "class_ids": id_lists,
        "class_names": replace_list_items(id_lists, map_values(id_lists.flatten(), mapping.classes, TEXT)),
    }


def _map_class_ids(class_ids: pa.Array, id_map: Mapping[int, int | None]) -> tuple[pa.Array, BoolArray]:
    """Return the run's id for each of `class_ids`, null if that is null or dropped, and which of them changed."""
    is_known = pc.or_(pc.is_in(class_ids, pa.array(id_map.keys(), pa.int64())), class_ids.is_null())
    new_ids = pc.if_else(is_known, map_values(class_ids, id_map, pa.int64()), UNKNOWN_CLASS_ID)
    return new_ids, to_bool_array(pc.not_equal(class_ids, new_ids.fill_null(UNKNOWN_CLASS_ID)))


def _filter_items(lists: pa.Array, is_kept: BoolArray) -> pa.Array:
    rows = pc.list_parent_indices(lists).to_numpy()[is_kept]
    return build_list_array(rows, lists.flatten().filter(is_kept), len(lists), to_bool_array(lists.is_null()))
