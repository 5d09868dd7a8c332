"""Collects the problems that a label parser finds, as the `label_problems` column of `LABEL_FACTS`."""

from collections import Counter

import pyarrow as pa

from sanitizer.schemas import LABEL_PROBLEM

MAX_PROBLEMS_PER_KIND = 20


class ProblemCollector:
    """The problems of a batch of labels. Each label keeps only its first `MAX_PROBLEMS_PER_KIND` of each kind."""

    def __init__(self) -> None:
        self._problems_by_label: dict[int, list[tuple[str, int | None, str]]] = {}
        self._counts = Counter[tuple[int, str]]()

    def add_problem(self, label_index: int, kind: str, line: int | None, message: str) -> None:
        """Record a problem of the label at `label_index`. `line` is None if it concerns the whole label."""
        if self._counts[label_index, kind] < MAX_PROBLEMS_PER_KIND:
            self._counts[label_index, kind] += 1
            self._problems_by_label.setdefault(label_index, []).append((kind, line, message))

    def build_array(self, label_count: int) -> pa.Array:
        """Return a list of `LABEL_PROBLEM` for each of `label_count` labels."""
        problems = [self._problems_by_label.get(index, ()) for index in range(label_count)]
        return pa.array(problems, pa.list_(LABEL_PROBLEM))
