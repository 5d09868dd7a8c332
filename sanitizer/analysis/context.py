"""The validated dataset as dataset rules, gates and the report query it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from sanitizer.config import Settings
    from sanitizer.formats.dataset import Dataset


@dataclass(frozen=True)
class DatasetContext:
    """A dataset, its resolved settings, and a connection that has the tables `validate.counts.COUNT_TABLES`."""

    db: "DuckDBPyConnection"
    dataset: "Dataset"
    settings: "Settings"
    sources: Sequence["DatasetContext"] = ()
    """In the context of a run, that of each source, with the source's own class ids."""
    _rows_by_query: dict[str, list[Any]] = field(default_factory=dict)

    def fetch_cached(self, query: str) -> list[Any]:
        """Return the rows of `query`. Only the first call runs it, so that several callers can share the result."""
        if query not in self._rows_by_query:
            self._rows_by_query[query] = self.db.execute(query).fetchall()
        return self._rows_by_query[query]
