"""Looks up the status of the samples that the page shows, which the group rules determine after validation."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.model import DecisionOutcome, ValidatedChunk, ValidatedPartition
from sanitizer.runs.published import PublishedTables

if TYPE_CHECKING:
    from sanitizer.report.examples import Example
    from sanitizer.report.sample_selection import Sample

DECISION_STATUSES = ("lapsed", "refused", "dropped", "kept")
"""In the order of the page: those that need attention are first."""


def list_decision_outcomes(partitions: Sequence[ValidatedPartition]) -> list[DecisionOutcome]:
    """Return the outcomes that have one of `DECISION_STATUSES`, in sample order."""
    outcomes = (outcome for part in partitions for chunk in part.chunks for outcome in chunk.decision_outcomes)
    return [outcome for outcome in outcomes if outcome.status in DECISION_STATUSES]


class SampleStatuses:
    """The statuses and decisions of the verified samples that have one of `keys`."""

    def __init__(
        self, keys: Collection[str], tables: PublishedTables, partitions: Sequence[ValidatedPartition]
    ) -> None:
        self._outcomes = {(item.key, item.split): item for item in list_decision_outcomes(partitions)}
        self._quarantined_ids: set[tuple[str, str | None]] = set()
        sorted_keys = sorted(keys)
        selected = [
            published
            for published, validated in zip(tables.partitions, partitions, strict=True)
            if any(_has_key_in_range(chunk, sorted_keys) for chunk in validated.chunks)
        ]
        for table in PublishedTables(tables.output, selected, ()).iter_tables("quarantine", ["key", "split"]):
            matches = table.filter(pc.is_in(table["key"], pa.array(sorted_keys, pa.string())))
            self._quarantined_ids.update(zip(*matches.to_pydict().values(), strict=True))

    def get_status(self, sample: "Sample | Example") -> str:
        """Return `quarantined`, `clean`, or `excluded` for a label without an image, which is in neither table."""
        if (sample.key, sample.split) in self._quarantined_ids:
            return "quarantined"
        return "clean" if sample.image else "excluded"

    def get_decision(self, sample: "Sample | Example") -> DecisionOutcome | None:
        return self._outcomes.get((sample.key, sample.split))


def _has_key_in_range(chunk: ValidatedChunk, sorted_keys: Sequence[str]) -> bool:
    index = bisect_left(sorted_keys, chunk.first_key)
    return index < len(sorted_keys) and sorted_keys[index] <= chunk.last_key
