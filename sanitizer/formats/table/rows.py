"""Opening a CSV, JSON Lines or Parquet table, and assigning roles to its columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sanitizer.errors import UsageError, build_unknown_name_error
from sanitizer.formats.class_lists import check_name_encoding
from sanitizer.formats.table.batches import BatchReader
from sanitizer.formats.table.columns import assign_roles, validate_column_setting
from sanitizer.formats.table.csv_file import open_csv
from sanitizer.formats.table.indicators import find_indicator_columns
from sanitizer.formats.table.json_lines_file import open_json_lines
from sanitizer.formats.table.parquet_file import open_parquet
from sanitizer.storage import paths

if TYPE_CHECKING:
    from sanitizer.config.formats import TableSettings

CSV_EXTENSIONS = (".csv", ".tsv")
LIST_EXTENSIONS = (".txt", ".list", ".lst")
JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
PARQUET_EXTENSIONS = (".parquet",)


class TableReader(NamedTuple):
    """An open table, whose `read_batches` can be called once."""

    column_names: list[str]
    index_by_role: dict[str, int]
    """The column index of each role that the table has."""
    indicator_names: dict[str, str]
    """The class of each indicator column, by a role that is created for it."""
    first_rows: Sequence[Sequence[Any]]
    read_batches: BatchReader


def open_table(path: str, settings: "TableSettings | None") -> TableReader:
    """Read the column names of `path` and assign their roles. `settings` are None during format detection.

    Raise UsageError if the table is unreadable or has no image column.
    """
    name_by_role = settings.columns if settings else {}
    extension = paths.get_extension(path)
    if extension in PARQUET_EXTENSIONS:
        column_names, first_rows, read_batches = open_parquet(path)
    elif extension in (*JSON_LINES_EXTENSIONS, ".json"):
        column_names, first_rows, read_batches = open_json_lines(path)
    else:
        column_names, first_rows, read_batches = open_csv(path, name_by_role)
    validate_column_setting(path, column_names, name_by_role)
    index_by_role = assign_roles(column_names, name_by_role)
    if "image" not in index_by_role:
        raise UsageError(
            f"none of the columns of {path} is named like an image column ({', '.join(column_names[:12])}); "
            "give it a header, or name the column with --set 'table.columns={image: NAME}'"
        )
    if settings and settings.class_columns:
        indices = [_find_column(path, column_names, name) for name in settings.class_columns]
    elif paths.get_name(path) == "_classes.csv":  # in Roboflow's, a class may be named like any role
        index_by_role = {"image": 0}
        indices = list(range(1, len(column_names)))
    else:
        other_roles = {role: index for role, index in index_by_role.items() if role != "class"}
        has_name_column = "class" in index_by_role and column_names[index_by_role["class"]].lower() == "name"
        # Beside indicator columns, `name` is the name of the image.
        roles = other_roles if has_name_column and "class" not in name_by_role else index_by_role
        indices = find_indicator_columns(column_names, first_rows, roles)
        index_by_role = other_roles if indices else index_by_role
    indicator_indices = {f"indicator_{index}": index for index in indices}
    index_by_role = {role: index for role, index in index_by_role.items() if index not in indices} | indicator_indices
    indicator_names = {role: column_names[index] for role, index in indicator_indices.items()}
    check_name_encoding(indicator_names.values(), path)
    return TableReader(column_names, index_by_role, indicator_names, first_rows, read_batches)


def _find_column(path: str, column_names: list[str], name: str) -> int:
    if name not in column_names:
        raise build_unknown_name_error(f"column of {paths.get_name(path)}", name, column_names)
    return column_names.index(name)
