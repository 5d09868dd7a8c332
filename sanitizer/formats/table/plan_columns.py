"""Completing the sample plan of a table, once all its rows have shown what its classes are."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from sanitizer.formats.catalog import Catalog
from sanitizer.formats.sample_plan import SamplePlan

# Any record other than a caption is a list of classes, or a malformed row.
MARK_UNLABELED = """
SELECT * EXCLUDE (is_unlabeled) REPLACE (
    CASE WHEN is_unlabeled THEN 'its class in ' || label ELSE label_expected END AS label_expected,
    CASE WHEN NOT is_unlabeled THEN label END AS label,
    CASE WHEN NOT is_unlabeled THEN label_size END AS label_size,
    CASE WHEN NOT is_unlabeled THEN label_version END AS label_version)
FROM (
    SELECT *, (class_name IS NULL AND class_number IS NULL AND label IN (SELECT path FROM class_tables)
        AND sample_id NOT IN (SELECT sample_id FROM table_records WHERE NOT starts_with(text, '{"captions"'))
    ) IS TRUE AS is_unlabeled
    FROM table_samples)
"""


def select_class_column(plan: SamplePlan, uses_numbers: bool) -> SamplePlan:
    """Keep either the name or the number of each image's class. Integers have both; `uses_numbers` decides."""
    if not uses_numbers:
        return plan.clear_column("class_number")
    columns = "* REPLACE (CASE WHEN class_number IS NULL THEN class_name END AS class_name)"
    return replace(plan, samples=plan.samples.select(columns))


def mark_unlabeled_samples(plan: SamplePlan, class_tables: Sequence[str], catalog: Catalog) -> SamplePlan:
    """Return `plan` with a missing label for each row that has no class in one of the paths `class_tables`."""
    if not class_tables or plan.label_records is None:
        return plan
    catalog.load_table("class_tables", pa.schema({"path": pa.string()}), [[path] for path in class_tables])
    plan.samples.create_view("table_samples")
    plan.label_records.create_view("table_records")
    return replace(plan, samples=catalog.db.sql(MARK_UNLABELED))
