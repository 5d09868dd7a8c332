"""Small summaries of measured facts, from which a format infers the properties of a whole dataset.

A worker summarizes each facts file, and the driver adds the summaries up. So it never reads a sample's row.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

Histograms = Mapping[str, Mapping[str, int]]
"""Counts by the name of a histogram, and then by value. They are cached as JSON, and merged by addition."""
SummarizeFacts = Callable[[pa.Table], Histograms]
"""Summarizes rows of `schemas.FACTS`. The size of the result must not be proportional to the number of rows."""


class FactsStatistics(NamedTuple):
    """The sums over all facts files. A missing histogram is empty, and a missing value counts 0."""

    histograms: Mapping[str, Counter[str]]
    """From `LabelReader.summarize_facts`."""
    recompute: Callable[[SummarizeFacts], Mapping[str, Counter[str]]]
    """Apply another function instead. The workers read all facts again, so this is for rare cases."""


def merge_histograms(summaries: Iterable[Histograms]) -> Mapping[str, Counter[str]]:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for summary in summaries:
        for name, histogram in summary.items():
            totals[name].update(histogram)
    return totals


def count_values(values: "pa.Array | pa.ChunkedArray") -> dict[str, int]:
    """Return the histogram of `values`, without nulls."""
    counts = pc.value_counts(values.drop_null())
    return dict(zip(map(str, counts.field("values").to_pylist()), counts.field("counts").to_pylist(), strict=True))
