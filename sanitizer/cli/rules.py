"""`sanitizer rules`: list the rules, or describe one."""

from typing import Annotated

import typer

from sanitizer import api
from sanitizer.cli import options
from sanitizer.cli.terminal import ACTION_COLORS, create_console
from sanitizer.text import escape_control_characters


def show_rules(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One rule, in full.")] = None,
    plugins: options.Plugins = None,
    out: Annotated[str | None, typer.Option("--out", metavar="OUT", help="Add its newest run's custom rules.")] = None,
) -> None:
    """Show what each rule finds, its impact on training, and the remediation."""
    from rich.table import Table
    from rich.text import Text

    from sanitizer.plugins.custom_rules import describe_rules
    from sanitizer.plugins.loading import load_plugins
    from sanitizer.rules import RULES, SUBJECTS, build_custom_rules, get_rule

    def add_row(title: str, text: str) -> None:
        table.add_row(title, Text(escape_control_characters(text)))

    entries = api.load(out).summary.get("custom_rules", {}) if out else {}
    entries |= describe_rules(load_plugins(plugins or []).rules)
    custom_rules = build_custom_rules(entries)
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    if name is None:
        for subject, rules in (SUBJECTS | ({"Plug-ins": tuple(custom_rules.values())} if entries else {})).items():
            table.add_row(Text(f"\n{subject}" if table.rows else subject, "underline"))
            for rule in rules:
                description = Text(escape_control_characters(rule.description))
                table.add_row(rule.name, Text(rule.default, ACTION_COLORS[rule.default]), description)
    else:
        rule = get_rule(name, RULES | custom_rules)
        table.add_row(rule.name, Text(f"{rule.default} by default", ACTION_COLORS[rule.default]))
        add_row("Finds", rule.description)
        add_row("Impact", rule.impact)
        add_row("Remediation", rule.remediation)
        fix = f" (fix {rule.fix.value})" if rule.fix else ""
        add_row("Setting", f"--set rules.{rule.name}={'|'.join(rule.actions)}{fix}")
        for key, default in (entries[name]["parameters"] if name in entries else {}).items():
            add_row(
                "Parameter",
                f"--set parameters.{name}.{key}=VALUE ({f'{default} by default' if default else 'required'})",
            )
    create_console().print(table, soft_wrap=False)
