"""Infers the classes and the task of a dataset from its parsed shapes."""

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.class_names import count_class_names
from sanitizer.formats.dataset import Dataset, LabelKind, LabelReader
from sanitizer.formats.labeling import text_rows
from sanitizer.formats.labeling.shapes import AddLabel, ParseOptions, parse_labels
from sanitizer.formats.statistics import FactsStatistics, Histograms, count_values
from sanitizer.model import Task


def create_label_reader(
    name: str, kind: LabelKind, add_label: AddLabel, options: ParseOptions, layout: text_rows.RowLayout | None = None
) -> LabelReader:
    parse = partial(parse_labels, add_label=add_label, options=options)
    if layout and options.task != "obb":  # that task converts plain boxes to rotated ones
        parse = partial(text_rows.parse_labels, add_label=add_label, options=options, layout=layout)
    return LabelReader(f"{name} {kind.name} {options}", kind, parse, summarize_shapes)


def summarize_shapes(facts: pa.Table) -> Histograms:
    annotations = pc.list_flatten(facts["annotations"])
    names = pc.struct_field(annotations, "class_name")
    shape_counts = {
        field: pc.count(pc.struct_field(annotations, field)).as_py() for field in ("polygon", "rle", "rotated")
    }
    return {
        **count_class_names(facts),
        "crowd_names": count_values(names.filter(pc.struct_field(annotations, "crowd"))),
        "image_classes": count_values(pc.list_flatten(facts["class_names"])),
        "image_class_counts": count_values(pc.list_value_length(facts["class_names"])),
        "shapes": shape_counts | {"all": len(annotations)},
    }


def finalize_dataset(dataset: Dataset, statistics: FactsStatistics) -> Dataset:
    """Return `dataset` with its task and, unless it has a class list, the names that its labels use.

    The class of ignored regions comes last, so that it shifts no other id.
    """
    histograms = statistics.histograms
    object_names = histograms["class_names"].keys() - histograms["crowd_names"].keys()
    classes = dict(dataset.classes or enumerate(sorted(object_names)))
    for name in sorted(histograms["crowd_names"].keys() - classes.values()):
        classes[max(classes, default=-1) + 1] = name
    return replace(dataset, classes=classes or None, task=dataset.task or _infer_task(statistics))


def finalize_image_classes(dataset: Dataset, statistics: FactsStatistics) -> Dataset:
    """Return `dataset`, whose label files list the classes of whole images. It is multi-label unless each has one."""
    is_multi_label = bool(statistics.histograms["image_class_counts"].keys() - {"1"})
    classes = dataset.classes or dict(enumerate(sorted(statistics.histograms["image_classes"])))
    return replace(
        dataset, classes=classes or None, is_multi_label=is_multi_label, has_class_in_list=not is_multi_label
    )


def _infer_task(statistics: FactsStatistics) -> Task:
    """Return `obb` or `segment` only if every shape fits it, so that no sample is quarantined for a guess."""
    counts = statistics.histograms["shapes"]
    if not counts["all"] or counts["polygon"] + counts["rle"] < counts["all"]:
        return "detect"
    return "obb" if counts["rotated"] == counts["all"] else "segment"
