"""`sanitizer keep`, `drop` and `withdraw`: edit a reviewer's decisions."""

from collections.abc import Sequence
from typing import Annotated

import typer

from sanitizer import api
from sanitizer.cli.options import OutArgument
from sanitizer.errors import NotFoundError
from sanitizer.model import NO_RULE, Decision
from sanitizer.text import escape_control_characters, format_count

MAX_DECISIONS_SHOWN = 20

Names = Annotated[list[str], typer.Argument(metavar="NAME...", help="Images or labels: their names, keys or paths.")]
Note = Annotated[str, typer.Option(metavar="TEXT", help="The reason for the decision.")]
Split = Annotated[str | None, typer.Option(metavar="NAME", help="Only this split, for a file that is in several.")]


def keep_samples(
    out: OutArgument,
    names: Names,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rule",
            metavar="RULE",
            help="A rule to overrule; may repeat. Default: those that quarantine the sample, or else those that warn.",
        ),
    ] = None,
    note: Note = "",
    split: Split = None,
) -> None:
    """Keep samples in the manifest from the next run on, until their files change."""
    _print_decisions("Recorded", api.keep(out, names, rules=rules or (), note=note, split=split).added)


def drop_samples(out: OutArgument, names: Names, note: Note = "", split: Split = None) -> None:
    """Quarantine samples from the next run on."""
    _print_decisions("Recorded", api.drop(out, names, note=note, split=split).added)


def withdraw_decisions(out: OutArgument, names: Names, split: Split = None) -> None:
    """Remove the keep and drop decisions about samples."""
    removed = api.withdraw(out, names, split=split).removed
    if not removed:
        raise NotFoundError(f"{out} has no decision about {', '.join(names)}")
    _print_decisions("Withdrew", removed)


def describe_decision(decision: Decision) -> str:
    text = f"{decision.kind} {decision.sample}" + (f" ({decision.split})" if decision.split else "")
    if decision.kind == "keep" and decision.rules != (NO_RULE,):
        text += f", overruling {', '.join(decision.rules) or 'every rule'}"
    return escape_control_characters(f"{text}: {decision.note}" if decision.note else text)


def _print_decisions(verb: str, decisions: Sequence[Decision]) -> None:
    print(f"{verb} {format_count(len(decisions), 'decision')}; run again to update the manifest.")
    for decision in decisions[:MAX_DECISIONS_SHOWN]:
        print(f"  {describe_decision(decision)}")
    if omitted := decisions[MAX_DECISIONS_SHOWN:]:
        print(f"  and {len(omitted):,} more")
