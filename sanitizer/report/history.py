"""Reads the summaries of recent runs for the report's History section."""

from contextlib import suppress
from typing import NamedTuple

from sanitizer.errors import SanitizerError
from sanitizer.model import Action
from sanitizer.storage.output import OutputDirectory, get_run_status
from sanitizer.summary import Summary

MAX_RUNS = 12


class PastRun(NamedTuple):
    """One row of the history table."""

    run_id: str
    start_time: str
    status: str
    sample_count: int
    quarantined_count: int
    action_counts: dict[str, dict[Action, int]]

    @property
    def quarantined_fraction(self) -> float:
        return self.quarantined_count / max(self.sample_count, 1)


def list_recent_runs(summary: Summary, output: OutputDirectory) -> list[PastRun]:
    """Return the run of `summary` and its predecessors, newest first, up to one that was pruned or cannot be read."""
    runs = [_build_past_run(summary)]
    with suppress(SanitizerError, KeyError):
        while len(runs) < MAX_RUNS and summary["previous_run"]:
            previous_summary = output.read_summary(output.get_run_summary_path(summary["previous_run"]))
            # The id of a pruned run may have been reused by a later run.
            if previous_summary is None or previous_summary["sequence"] >= summary["sequence"]:
                break
            summary = previous_summary
            runs.append(_build_past_run(summary))
    return runs


def _build_past_run(summary: Summary) -> PastRun:
    return PastRun(
        run_id=summary["run_id"],
        start_time=summary["started_at"][:16].replace("T", " "),
        status=get_run_status(summary),
        sample_count=summary["counts"]["discovered"],
        quarantined_count=summary["counts"]["quarantined"],
        action_counts=summary["actions"],
    )
