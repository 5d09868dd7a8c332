"""Collecting the containers that are missing or damaged from the facts. Each of them fails the run by name."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc


def count_damaged_containers(facts: pa.Table) -> Counter[str]:
    """Return a histogram of each damaged container's path and defect."""
    # The row of a container itself has no members, and exists only if it is missing, damaged or unreadable.
    is_container = pc.and_(facts["image"].is_valid(), facts["members"].is_null())
    rows = facts.select(["image", "detail"]).filter(pc.and_(is_container, facts["image_fault"].is_null()))
    return Counter(json.dumps([row["image"], row["detail"]]) for row in rows.to_pylist())


def describe_damaged_containers(histogram: Counter[str]) -> list[str]:
    """Return the `Dataset.read_errors` for the merged results of `count_damaged_containers`."""
    return [
        f"{path} does not exist" if detail is None else f"{path} was not read whole: {detail}"
        for path, detail in sorted(map(json.loads, histogram.elements()))
    ]
