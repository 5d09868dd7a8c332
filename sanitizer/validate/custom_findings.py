"""Applying custom rules to a batch, as the manifest has it after the built-in rules' fixes and the class mapping."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import to_bool_array
from sanitizer.arrow import build_distinct_lists, build_table, get_columns
from sanitizer.plugins.custom_rules import PreparedRule
from sanitizer.rules.batch import Batch
from sanitizer.rules.findings import SampleFindings
from sanitizer.schemas import PUBLISHED
from sanitizer.validate.overruling import RuleFindings


def check_custom_rules(
    rules: Sequence[PreparedRule], batch: Batch, samples: pa.Table, findings: pa.Table
) -> Iterator[RuleFindings]:
    """Run `rules` on those of the `VALIDATED` `samples` that were decoded, or that can still reach the manifest."""
    is_candidate = ~to_bool_array(samples["quarantined"].combine_chunks()) & batch.has_value("image")
    is_verified = to_bool_array(samples["read_error"].combine_chunks().is_null())
    indices = np.flatnonzero((batch.is_decoded | is_candidate) & is_verified)
    if not len(indices):
        return
    columns = get_columns(samples) | {"warnings": _list_warnings(findings, len(samples))}
    rows = build_table(columns, PUBLISHED["manifest"]).take(indices)
    for prepared in rules:
        rule = prepared.rule
        selected = indices[prepared.select_samples(rows)]
        if len(selected):
            action = batch.settings.rules[rule.name]
            yield RuleFindings(rule, action, SampleFindings(selected, [rule.description] * len(selected)))


def _list_warnings(findings: pa.Table, sample_count: int) -> pa.Array:
    """Return, for each sample, the rules of its `findings` that do not quarantine it."""
    warnings = findings.filter(pc.not_equal(findings["action"], "quarantine"))
    return build_distinct_lists(warnings["sample"], warnings["rule"], sample_count)
