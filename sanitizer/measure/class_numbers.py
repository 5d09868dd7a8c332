"""Inferring a class list from the image-level class ids in the facts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.statistics import Histograms


def summarize_class_numbers(facts: pa.Table) -> Histograms:
    """Return the non-negative class ids as runs, such as `0-999`, which stay short with thousands of classes."""
    columns = (facts["class_number"], pc.list_flatten(facts["class_numbers"]))
    class_ids = np.unique(np.concatenate([column.drop_null().to_numpy() for column in columns]))
    class_ids = class_ids[class_ids >= 0]
    runs = np.split(class_ids, np.flatnonzero(np.diff(class_ids) > 1) + 1)
    return {"class_numbers": {f"{run[0]}-{run[-1]}": 1 for run in runs if len(run)}}


def infer_classes(histograms: Histograms) -> dict[int, str] | None:
    """Return a class list in which each class id is its own name, or None if there are no ids."""
    class_ids: set[int] = set()
    for run in histograms["class_numbers"]:
        first, last = map(int, run.split("-"))
        class_ids.update(range(first, last + 1))
    return {class_id: str(class_id) for class_id in sorted(class_ids)} or None
