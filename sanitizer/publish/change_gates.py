"""Evaluate the gates that compare a run with its baseline, the last passed run. `--accept-changes` overrides them."""

import math
from collections.abc import Iterator

from sanitizer.config import Gates
from sanitizer.formats.merging.splits import translate_split
from sanitizer.formats.splits import get_split_role
from sanitizer.publish.gates import SplitCounts, describe_split, format_percent, get_split_counts
from sanitizer.publish.history import History
from sanitizer.publish.sources import get_renamed_splits, match_sources
from sanitizer.summary import GateFailure, Summary
from sanitizer.text import format_count

REMEDIATION = "If the change is intended, run once with --accept-changes."
RELOCATED_RULE = "path-relocated"
MAX_CLASSES_SHOWN = 3
MIN_IMAGE_OVERLAP = 0.1  # a fraction of the smaller run; below it, a source at another path is another dataset


def check_change_gates(summary: Summary, gates: Gates, history: History) -> Iterator[GateFailure]:
    """Yield the failures of `stable_schema`, `max_removed` and `max_newly_quarantined`, once a run has passed."""
    if history.last_passed_run is None:
        return
    yield from _check_baseline(summary, gates, history)
    yield from _check_newly_quarantined(summary, gates, history)


def _build_failure(gate: str, message: str) -> GateFailure:
    return GateFailure(gate=gate, message=message, remediation=REMEDIATION)


def _check_baseline(summary: Summary, gates: Gates, history: History) -> Iterator[GateFailure]:
    """Check `stable_schema` and `max_removed`. If the baseline is missing, one enabled gate fails."""
    since = f"since run {history.last_passed_run} passed"
    if baseline := history.baseline:
        if gates.stable_schema:
            # With one source and no `class_map`, the run and its source have the same changes of class names.
            for change in dict.fromkeys(_find_schema_changes(summary, baseline, history)):
                yield _build_failure("stable_schema", f"{since}, {change}")
        limit = format_percent(gates.max_removed)
        for loss in _find_all_losses(summary, baseline, history, gates.max_removed):
            yield _build_failure("max_removed", f"{since}, {loss}, and at most {limit} may be lost")
    elif gates.max_removed < 1 or gates.stable_schema:
        message = f"run {history.last_passed_run}, the last that passed, is missing, so changes cannot be measured"
        yield _build_failure("max_removed" if gates.max_removed < 1 else "stable_schema", message)


def _check_newly_quarantined(summary: Summary, gates: Gates, history: History) -> Iterator[GateFailure]:
    """Check `max_newly_quarantined`. If the baseline is missing, every quarantined sample counts as new."""
    limit = gates.max_newly_quarantined
    if limit is None or summary["counts"]["quarantined"] <= limit:
        return
    run_id = history.last_passed_run
    count = history.count_newly_quarantined()
    if count is None:
        message = f"run {run_id}, the last that passed, is missing, so every quarantined sample counts as new"
    elif count > limit:
        message = f"{format_count(count, 'sample is', 'samples are')} newly quarantined since run {run_id} passed"
    else:
        return
    yield _build_failure("max_newly_quarantined", f"{message}, and at most {limit:,} may be")


def _find_schema_changes(summary: Summary, baseline: Summary, history: History) -> Iterator[str]:
    """Describe the changes of each source since `baseline`, and those of the run's class names and custom rules."""
    for rule in baseline.get("custom_rules", {}):
        if baseline["config"]["rules"][rule] == "quarantine" and rule not in summary["config"]["rules"]:
            yield f"the custom rule {rule} is no longer applied, because its --plugin is not loaded"
    for name, later, earlier in match_sources(summary, baseline):
        if later:
            for change in _find_source_changes(later, earlier, history):
                yield _format_source_message(change, name, summary)
    if not summary["counts"]["unverified"]:
        yield from _find_class_changes(summary, baseline)
        if summary["format"] == baseline["format"] == "images":
            yield from _find_lost_class_directories(summary, baseline)


def _format_source_message(message: str, name: str, summary: Summary) -> str:
    return f"in source {name}, {message}" if len(summary["sources"]) > 1 else message


def _find_source_changes(summary: Summary, baseline: Summary, history: History) -> Iterator[str]:
    """Describe each change of one source's format, paths, class names or location."""
    if summary["format"] != baseline["format"]:
        yield f"the format changed from {baseline['format']} to {summary['format']}"
    relocations = _list_relocations(summary)
    was_checked = baseline["config"]["rules"].get(RELOCATED_RULE) != "ignore"
    if relocations and was_checked and not _list_relocations(baseline) and summary["source"] == baseline["source"]:
        yield f"a path went missing, and its substitute may be stale: {relocations[0].removesuffix('.')}"
    if summary["counts"]["unverified"]:  # classes and digests may come from the files that could not be read
        return
    yield from _find_class_changes(summary, baseline)
    if summary["source"] != baseline["source"]:
        overlap = history.compute_image_overlap(baseline["source"], summary["source"])
        if overlap is not None and overlap < MIN_IMAGE_OVERLAP:
            yield (
                f"the source changed from {baseline['source']} to {summary['source']}, "
                f"and the two have {format_percent(overlap)} of their images in common"
            )


def _find_class_changes(summary: Summary, baseline: Summary) -> Iterator[str]:
    classes = summary["classes"]
    changes = [
        f"{class_id} was {name!r} and is " + (repr(classes[class_id]) if class_id in classes else "absent")
        for class_id, name in baseline["classes"].items()
        # Without a class list an id serves as its own name, and is listed only while a label uses it.
        if classes.get(class_id, class_id) != name
    ]
    if changes:
        shown = "; ".join(changes[:MAX_CLASSES_SHOWN]) + ("; ..." if changes[MAX_CLASSES_SHOWN:] else "")
        yield f"{format_count(len(changes), 'class id')} changed name ({shown})"


def _find_lost_class_directories(summary: Summary, baseline: Summary) -> Iterator[str]:
    """Describe the classes that a training split lost.

    Directory loaders number the classes that the training split has, whatever the other splits hold.
    """
    for split, counts in baseline.get("annotations", {}).items():
        annotations = summary["annotations"].get(split)
        remaining = annotations["classes"] if annotations else {}
        if remaining and get_split_role(split) == "train":
            for class_id in sorted(counts["classes"].keys() - remaining.keys(), key=int)[:MAX_CLASSES_SHOWN]:
                if class_id in summary["classes"]:
                    yield f"split {split} lost every image of class {baseline['classes'][class_id]!r}"


def _list_relocations(summary: Summary) -> list[str]:
    """Return the messages of the run's `path-relocated` findings."""
    return [finding["message"] for finding in summary["dataset_findings"] if finding["rule"] == RELOCATED_RULE]


def _find_all_losses(summary: Summary, baseline: Summary, history: History, limit: float) -> Iterator[str]:
    """Describe what each source of `baseline` lost. The loss of the whole run is at most that of one source."""
    for name, later, earlier in match_sources(summary, baseline):
        if later:
            for loss in _find_losses(later, earlier, history.count_annotations(earlier), limit):
                yield _format_source_message(loss, name, summary)
        elif limit < 1:
            yield f"the source {earlier['source']} was removed (100%)"


def _find_losses(
    summary: Summary, baseline: Summary, baseline_annotations: dict[str, int], limit: float
) -> Iterator[str]:
    """Describe each split that lost over the fraction `limit` of its clean samples or annotations.

    Net counts are compared, so a rolling window loses nothing.
    """
    splits = get_split_counts(summary)
    for split, baseline_counts in get_split_counts(baseline).items():
        later_split = translate_split(split, get_renamed_splits(baseline), get_renamed_splits(summary))
        counts = splits.get(later_split, SplitCounts())
        if counts.unverified or not baseline_counts.clean:
            continue
        annotations = summary["annotations"].get(later_split)
        quantities = {
            "clean samples": (baseline_counts.clean, counts.clean),
            "annotations": (baseline_annotations.get(split, 0), annotations["clean"] if annotations else 0),
        }
        for noun, (before, after) in quantities.items():
            # In a split of four samples one is 25%, so the loss of one average sample is tolerated.
            tolerance = math.ceil(before / baseline_counts.clean) if after and limit else 0
            loss = before - after
            if loss > tolerance and loss / before > limit:
                subject = f"the {noun} of {describe_split(split, baseline)}"
                yield f"{subject} fell from {before:,} to {after:,} ({format_percent(loss / before)})"
                break
