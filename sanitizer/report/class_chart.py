"""Computes the table of each class's annotations by split, in the source and in the manifest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sanitizer.analysis.context import DatasetContext
from sanitizer.runs.published import AnnotationCounts, TableCounts

MAX_CLASS_ROWS = 1000
MAX_SPLITS = 8
MAX_COUNT_ROWS = 200_000  # labels whose columns are in the wrong order can have as many classes as boxes


class ClassCell(NamedTuple):
    """The annotations of one class in one split."""

    clean: int
    discovered: int
    absence: str | None
    """`absent` if the split's labels lack a class that other splits have, `emptied` if only its manifest does."""


class ClassRow(NamedTuple):
    name: str
    is_known: bool
    clean_total: int
    cells: list[ClassCell]
    """One for each of `ClassChart.splits`."""


class SplitColumn(NamedTuple):
    """A split, and the number of classes that it lacks, including those of omitted rows."""

    name: str | None
    is_annotated: bool
    absent_count: int
    emptied_count: int


class ClassChart(NamedTuple):
    """The classes that a split lacks, followed by the others, each from the most to the least frequent."""

    unit: str
    """What is counted: `boxes`, `masks` or `images`."""
    splits: list[SplitColumn]
    rows: list[ClassRow]
    used_class_count: int
    """The number of known classes that have an annotation in the source."""
    omitted_class_count: int
    omitted_split_count: int


def build_class_chart(context: DatasetContext, counts: TableCounts) -> ClassChart | None:
    """Return the chart of the objects or, without any, of the image-level classes. Return None without classes."""
    label_unit = "boxes" if context.dataset.box_format else "masks" if context.dataset.targets else "images"
    object_query = "SELECT split, class_id, sum(boxes) FROM class_counts WHERE isfinite(class_id)"
    image_query = "SELECT split, class_id, sum(samples) FROM sample_counts WHERE class_id NOT NULL"
    for unit, query, clean in (
        (label_unit, object_query, counts.clean_objects),
        ("images", image_query, counts.clean_image_labels),
    ):
        rows = context.db.execute(f"{query} GROUP BY 1, 2 ORDER BY 3 DESC, 2, 1 LIMIT {MAX_COUNT_ROWS}").fetchall()
        if rows:
            clean = AnnotationCounts({key: count for key, count in clean.items() if key[1] is not None})
            discovered = AnnotationCounts({(split, class_id): count for split, class_id, count in rows}) | clean
            sample_splits = [split for split, _ in counts.samples]
            return _aggregate_counts(unit, discovered, clean, sample_splits, context.dataset.classes or {})
    return None


def _aggregate_counts(
    unit: str,
    discovered: AnnotationCounts,
    clean: AnnotationCounts,
    sample_splits: Sequence[str | None],
    class_names: Mapping[Any, str],
) -> ClassChart:
    split_totals = Counter(dict.fromkeys(sample_splits, 0))
    class_totals = Counter[Any](dict.fromkeys(class_names, 0))
    clean_totals = Counter[Any]()
    for (split, class_id), count in discovered.items():
        split_totals[split] += count
        class_totals[class_id] += count
        clean_totals[class_id] += clean[split, class_id]
    splits = sorted(split_totals, key=lambda split: (-split_totals[split], split or ""))[:MAX_SPLITS]
    known_ids = set(class_names or class_totals)

    def build_cell(split: str | None, class_id: Any) -> ClassCell:
        is_expected = class_id in known_ids and class_totals[class_id] and split_totals[split]
        absence = None
        if is_expected and not clean[split, class_id]:
            absence = "emptied" if discovered[split, class_id] else "absent"
        return ClassCell(clean[split, class_id], discovered[split, class_id], absence)

    def build_row(class_id: Any) -> ClassRow:
        cells = [build_cell(split, class_id) for split in splits]
        name = class_names.get(class_id, f"class {class_id:g}")
        return ClassRow(name, class_id in known_ids, clean_totals[class_id], cells)

    def build_column(index: int) -> SplitColumn:
        absences = Counter(row.cells[index].absence for row in rows)
        return SplitColumn(splits[index], split_totals[splits[index]] > 0, absences["absent"], absences["emptied"])

    rows = list(map(build_row, sorted(class_totals, key=lambda class_id: (-class_totals[class_id], class_id))))
    rows.sort(key=_rank_row)
    return ClassChart(
        unit=unit,
        splits=list(map(build_column, range(len(splits)))),
        rows=rows[:MAX_CLASS_ROWS],
        used_class_count=sum(class_totals[class_id] > 0 for class_id in known_ids),
        omitted_class_count=max(len(rows) - MAX_CLASS_ROWS, 0),
        omitted_split_count=len(split_totals) - len(splits),
    )


def _rank_row(row: ClassRow) -> tuple[bool, bool, bool]:
    absences = {cell.absence for cell in row.cells}
    return "emptied" not in absences, "absent" not in absences, not row.is_known
