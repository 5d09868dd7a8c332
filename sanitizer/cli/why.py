"""`sanitizer why`: print the status and findings of one file."""

from typing import TYPE_CHECKING, Annotated

import typer

from sanitizer import api
from sanitizer.cli.decisions import describe_decision
from sanitizer.cli.options import OutArgument
from sanitizer.cli.terminal import ACTION_COLORS, STATUS_COLORS, create_console
from sanitizer.text import escape_control_characters

if TYPE_CHECKING:
    from sanitizer.runs.explain import Explanation


def explain_file(
    out: OutArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="An image or label: its name, key or path.")],
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="Default: the newest run.")] = None,
) -> None:
    """Show the status and findings of one file."""
    from sanitizer.decisions.csv_file import read_decisions
    from sanitizer.decisions.editing import group_by_sample
    from sanitizer.runs.explain import require_explanations

    run = api.load(out, run_id)
    explanations = require_explanations(run, name)
    for explanation in explanations:
        _print_explanation(explanation)
    samples = [explanation.sample for explanation in explanations]
    for decisions in group_by_sample(run, read_decisions(run.output), samples).values():
        for decision in decisions:
            print(f"decisions.csv, line {decision.line}: {describe_decision(decision)}")


def _print_explanation(explanation: "Explanation") -> None:
    from rich.text import Text

    console = create_console()
    status, sample, findings = explanation
    title = f"{sample['key']} ({sample['split']})" if sample["split"] else sample["key"]
    console.print(Text(escape_control_characters(f"{title}:"), "bold"), Text(status, STATUS_COLORS[status]))
    details = {
        "image": f" ({sample['width']}x{sample['height']} {sample['codec']})" if sample.get("width") else "",
        "label": " (fixed in the manifest)" if status == "clean" and sample["label_fixed"] else "",
    }
    for column, detail in details.items():
        if sample[column]:
            console.print(Text(f"  {column:<10}  {escape_control_characters(sample[column])}{detail}", "dim"))
    if sample.get("decision"):
        note = f": {sample['decision_note']}" if sample["decision_note"] else ""
        console.print(f"  {'decision':<10}  {sample['decision']}{escape_control_characters(note)}")
    if status == "unverified":
        console.print(f"  {escape_control_characters(sample['reason'])}")
    for finding in findings:
        action = Text(f"  {finding['action']:<10} ", ACTION_COLORS[finding["action"]])
        rule = f"{finding['rule']} (overruled)" if finding["overruled"] else finding["rule"]
        console.print(action, f"{rule}: {escape_control_characters(finding['message'])}")
