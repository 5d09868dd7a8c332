"""Summarize what a run did with the decisions."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sanitizer.model import UNAPPLIED_RULE, Action, DatasetFinding, Decision, ValidatedChunk
from sanitizer.summary import DecisionCounts

MAX_UNMATCHED_FINDINGS = 20


def summarize_decisions(
    decisions: Sequence[Decision], chunks: Sequence[ValidatedChunk], actions: Mapping[str, Action]
) -> tuple[DecisionCounts, list[DatasetFinding]]:
    """Return the summary's `decisions`, and findings about the `decisions` that match no sample of `chunks`."""
    outcomes = [outcome for chunk in chunks for outcome in chunk.decision_outcomes]
    matched = {(outcome.key, split) for outcome in outcomes for split in (outcome.split, None)}
    unmatched = [decision for decision in decisions if (decision.sample, decision.split) not in matched]
    messages = [
        f"Line {decision.line} of decisions.csv matches no sample: {decision.kind} {decision.sample}"
        + (f" in split {decision.split}." if decision.split else ".")
        for decision in unmatched[:MAX_UNMATCHED_FINDINGS]
    ]
    if omitted := unmatched[MAX_UNMATCHED_FINDINGS:]:
        messages.append(f"{len(omitted):,} more rows of decisions.csv match no sample, from line {omitted[0].line} on.")
    statuses = Counter(outcome.status for outcome in outcomes)
    counts = DecisionCounts(
        kept=statuses["kept"],
        dropped=statuses["dropped"],
        lapsed=statuses["lapsed"],
        refused=statuses["refused"],
        unmatched=len(unmatched),
    )
    is_reported = actions[UNAPPLIED_RULE] != "ignore"
    return counts, [DatasetFinding(UNAPPLIED_RULE, message) for message in messages if is_reported]
