"""The samples that a format discovers, as lazy DuckDB relations that stream and spill to disk."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from sanitizer.schemas import PLAN

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

SAMPLE_ID = pa.field("sample_id", pa.int64())
LABEL_RECORDS = pa.schema(
    [
        SAMPLE_ID,
        ("record_number", pa.int32()),  # the line or annotation number within the document
        ("has_duplicate_id", pa.bool_()),  # another record of the document has the same id
        ("text", pa.string()),
    ]
)
SQL_TYPES = {pa.string(): "VARCHAR", pa.int32(): "INTEGER", pa.int64(): "BIGINT", pa.bool_(): "BOOLEAN"}


@dataclass(frozen=True)
class SamplePlan:
    """The samples of a source. The relations are valid until `Catalog.drop_relations` is called.

    Their strings are escaped as `formats.escaping` describes.
    """

    samples: "DuckDBPyRelation"
    """One row per sample, with `key`, `split`, `image` and any other columns of `schemas.PLAN`."""
    label_records: "DuckDBPyRelation | None" = None
    """Rows of `LABEL_RECORDS`, if documents hold the labels. `samples` then has a `sample_id` column too."""
    read_files: "DuckDBPyRelation | None" = None
    """The catalog's `file_id` of each image and label, with `is_sample` for an image. It saves a join by path."""

    def __post_init__(self) -> None:
        required_names = ["key", "split", "image"]
        if self.label_records is not None:
            _check_columns(self.label_records, LABEL_RECORDS, LABEL_RECORDS.names)
            required_names.append(SAMPLE_ID.name)
        _check_columns(self.samples, PLAN.append(SAMPLE_ID), required_names)

    def clear_column(self, name: str) -> "SamplePlan":
        """Return a plan in which the column `name` of `samples` is null."""
        sql_type = SQL_TYPES[PLAN.field(name).type]
        return replace(self, samples=self.samples.select(f"* REPLACE (NULL::{sql_type} AS {name})"))

    def list_splits_with_images(self) -> set[str | None]:
        rows = self.samples.filter("image IS NOT NULL").select("split").distinct().fetchall()
        return {split for (split,) in rows}


def _check_columns(relation: "DuckDBPyRelation", schema: pa.Schema, required_names: list[str]) -> None:
    """Raise TypeError if `relation` lacks one of `required_names`, or has a column that does not match `schema`."""
    if missing_names := [name for name in required_names if name not in relation.columns]:
        raise TypeError(f"the plan lacks the columns {missing_names}")
    expected_types = {field.name: SQL_TYPES[field.type] for field in schema}
    for name, sql_type in zip(relation.columns, relation.types, strict=True):
        if expected_types.get(name) != str(sql_type):
            raise TypeError(f"the plan has the column {name} {sql_type}; its columns must be among {expected_types}")
