"""Generates docs/rules.md and docs/settings.md from the code. Run it after changing a rule or a setting."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pydantic.fields import FieldInfo

from sanitizer.config_loader import describe_settings, list_presets
from sanitizer.rules import SUBJECTS

GENERATED_NOTE = "<!-- Written by `python docs/generate.py`. Edit that script or the code, not this page. -->"
RULES_INTRODUCTION = """\
A sample gets the findings of every rule, not only the first. `sanitizer rules NAME` prints one rule's entry.

`--set rules.NAME=ACTION` sets what a finding does:

| Action | Effect |
|---|---|
| `quarantine` | The sample goes to the quarantine list. |
| `fix` | The sample stays, corrected in the manifest, with `label_fixed` set. The source is never changed. |
| `warn` | The sample stays as it is, with the rule in its `warnings`. |
| `ignore` | The rule is not applied. |

Findings about the whole dataset have a null `key`. The thresholds are [settings](settings.md)."""
SETTINGS_INTRODUCTION = """\
Each of these overrides the ones before it:

1. the defaults below
2. `--config FILE` or `--config PRESET` (`config=` in Python)
3. `--set KEY=VALUE`, once for each setting (`settings={"KEY": VALUE}`)
4. named options such as `--decode` and `--workers`

```yaml
decode: full
rules:
  box-tiny: fix
thresholds:
  min_side: 32
```

```sh
sanitizer run data.yaml --out checked --config mine.yaml --set gates.max_quarantined=0.02 --set 'classes=[cat, dog]'
```

Lists, mappings and `null` are written as in YAML. A fraction is from 0 to 1. A relative path starts at the
working directory. An unknown key, a key that occurs twice in a file, or a value out of range exits 2; for an unknown
key, the error suggests the closest known one. `summary.json` holds the resolved settings under `config`."""


def render_rules_page() -> Iterator[str]:
    """Yield the Markdown blocks of rules.md."""
    yield from ("# Rules", GENERATED_NOTE, RULES_INTRODUCTION)
    for subject, rules in SUBJECTS.items():
        yield f"## {subject}"
        for rule in rules:
            other_actions = [f"`{action}`" for action in rule.actions if action != rule.default]
            fix_note = f" `fix` {rule.fix.value}." if rule.fix else ""
            yield from (f"### `{rule.name}`", rule.description)
            yield (
                f"- **Impact:** {rule.impact}\n- **Remediation:** {rule.remediation}\n"
                f"- **Default:** `{rule.default}`. Also accepts {', '.join(other_actions)}.{fix_note}"
            )


def render_settings_page() -> Iterator[str]:
    """Yield the Markdown blocks of settings.md."""
    yield from ("# Settings", GENERATED_NOTE, SETTINGS_INTRODUCTION)
    for group, settings in groupby(describe_settings(), lambda setting: setting[0].rpartition(".")[0]):
        yield f"## {group.capitalize() or 'General'}"
        rows = [(f"`{key}`", _format_default(field), field.description) for key, field in settings]
        yield _format_table(("Setting", "Default", "Meaning"), rows)
    yield "## Presets"
    rows = [
        (f"`{name}`", path.read_text("utf-8").partition("\n")[0].lstrip("# ")) for name, path in list_presets().items()
    ]
    yield _format_table(("Preset", "Purpose"), rows)


def _format_default(field: FieldInfo) -> str:
    if field.default is None or field.default == {}:
        return "unset"
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


def _format_table(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> str:
    lines = ["| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def render_pages() -> dict[Path, str]:
    """Return the content of each generated page, by path."""
    blocks = {"rules.md": render_rules_page(), "settings.md": render_settings_page()}
    return {Path(__file__).with_name(name): "\n\n".join(page) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, "utf-8")
