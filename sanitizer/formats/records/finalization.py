"""The properties of a dataset of records that are known only after its containers have been streamed."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrow import count_rows_by
from sanitizer.codecs import is_image_name
from sanitizer.formats.container_damage import count_damaged_containers, describe_damaged_containers
from sanitizer.formats.container_records import UNIFORM_FIELDS
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.messages import join_names
from sanitizer.formats.records.labels import UNREAD_PREFIX, is_label_optional
from sanitizer.formats.splits import add_training_fields
from sanitizer.formats.statistics import FactsStatistics, Histograms, count_values
from sanitizer.model import DatasetFinding

CONTAINER_EXTENSIONS = (".parquet", ".arrow", ".tfrecord", ".tfrecords", ".tfrec", ".record", ".tar", ".tgz", ".zip")
MAX_ILLUSTRATION_COUNT = 20  # the images of a README


def summarize_records(facts: pa.Table) -> Histograms:
    """Count the damaged containers, fields, multi-label samples, and pairs of a class id or null and a name."""
    annotations = pc.list_flatten(facts["annotations"])
    box_ids = pc.struct_field(annotations, "class_id")
    listed_names = pc.list_flatten(facts["class_names"])
    pairs = Counter[str]()
    for class_ids, names in (
        (facts["class_number"], facts["class_name"]),
        (pc.if_else(pc.is_finite(box_ids), box_ids, None), pc.struct_field(annotations, "class_name")),
        (pa.nulls(len(listed_names), pa.int64()), listed_names),
    ):
        named_classes = pa.table({"id": class_ids, "name": names}).filter(names.is_valid())
        for (class_id, name), count in count_rows_by(named_classes, "id", "name").items():
            pairs[json.dumps([None if class_id is None else int(class_id), name])] += count
    records = facts.select(["split", "members"]).filter(facts["digest"].is_valid())
    splits = records["split"].fill_null("")
    record_counts = count_values(splits)
    return {
        "records": record_counts,
        **{
            f"fields {split}": count_values(pc.list_flatten(records["members"].filter(pc.equal(splits, split))))
            for split in record_counts
        },
        "damaged_containers": count_damaged_containers(facts),
        "fields": count_values(pc.list_flatten(facts["members"])),
        "class_pairs": pairs,
        "class_lists": {"": sum(len(facts) - facts[name].null_count for name in ("class_numbers", "class_names"))},
    }


def finalize_records(dataset: Dataset, statistics: FactsStatistics) -> Dataset:
    """Return `dataset` with its `read_errors`, with classes if it has no list, and with no boxes if it has none."""
    histograms = statistics.histograms
    fields = histograms["fields"]
    findings = list(dataset.findings)
    if unread_fields := sorted(name.removeprefix(UNREAD_PREFIX) for name in fields if name.startswith(UNREAD_PREFIX)):
        message = f"These fields seem to be labels, and their values were not checked: {join_names(unread_fields)}."
        findings.append(DatasetFinding("labels-unread", message))
    errors = [*dataset.read_errors, *describe_damaged_containers(histograms["damaged_containers"])]
    findings += _describe_unread_containers(dataset)
    image_file_count = sum(files.file_count for files in dataset.unread_files if is_image_name(files.example))
    if image_file_count > max(histograms["records"].total(), MAX_ILLUSTRATION_COUNT):
        errors.append(
            f"{image_file_count:,} image files, more than there are records, were not checked; "
            "pass the directory of either the records or the files"
        )
    has_boxes = fields["objects"] or fields["boxes"]
    return replace(
        dataset,
        classes=dataset.classes or _infer_classes(histograms["class_pairs"], findings),
        box_format=dataset.box_format if has_boxes else None,
        is_multi_label=histograms["class_lists"].total() > 0,
        rule_defaults={"caption-empty": "warn"} if has_boxes or fields["image_class"] else {},
        findings=findings,
        read_errors=errors,
        expected_members=_find_expected_fields(histograms),
    )


def _describe_unread_containers(dataset: Dataset) -> Iterator[DatasetFinding]:
    unread = [files for files in dataset.unread_files if files.extension in CONTAINER_EXTENSIONS]
    if names := [f"{files.directory}/{files.example}".removeprefix("./") for files in unread]:
        message = f"Files such as {join_names(names)} were not read, so any samples or labels in them were not checked."
        yield DatasetFinding("labels-unread", message)


def _find_expected_fields(histograms: Mapping[str, Counter[str]]) -> dict[str, list[str]]:
    """Return, by split, the `UNIFORM_FIELDS` that at least half of its records have."""
    expected = {
        split: [field for field in UNIFORM_FIELDS if histograms[f"fields {split}"][field] >= record_count / 2]
        for split, record_count in sorted(histograms["records"].items())
        if not is_label_optional(split)
    }
    return add_training_fields(expected, UNIFORM_FIELDS)


def _infer_classes(pair_counts: Counter[str], findings: list[DatasetFinding]) -> dict[int, str] | None:
    """Give each id its most frequent name, and number the names without an id in sorted order after them."""
    pairs = [json.loads(pair) for pair in sorted(pair_counts, key=lambda pair: (-pair_counts[pair], pair))]
    classes: dict[int, str] = {}
    conflicts = []
    for class_id, name in pairs:
        if class_id is not None and classes.setdefault(class_id, name) != name:
            conflicts.append(f"{class_id} is both {classes[class_id]!r} and {name!r}")
    if conflicts:
        findings.append(DatasetFinding("config-mismatch", f"The records disagree on classes: {join_names(conflicts)}."))
    other_names = sorted({name for class_id, name in pairs if class_id is None} - set(classes.values()))
    return dict(sorted(classes.items())) | dict(enumerate(other_names, max(classes, default=-1) + 1)) or None
