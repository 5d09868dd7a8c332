"""What a summary records of plug-ins. It holds names and text, and nothing that it names is ever executed."""

import logging
from collections.abc import Collection

from sanitizer.errors import UsageError
from sanitizer.plugins.loading import Plugins
from sanitizer.summary import Summary
from sanitizer.text import escape_control_characters

log = logging.getLogger(__name__)


def describe_origins(plugins: Plugins, format_names: Collection[str]) -> dict[str, str]:
    """Return the request's `plugins`: the origin of each rule, and of each reader in `format_names`."""
    used = [*plugins.rules.values(), *(reader for name, reader in plugins.readers.items() if name in format_names)]
    return {plugin.name: plugins.origins[plugin] for plugin in used}


def require_plugins(summary: Summary, plugins: Plugins) -> None:
    """Raise `UsageError` unless `plugins` has every rule and reader that the run `summary` used."""
    origins = summary["request"].get("plugins", {}) if "request" in summary else {}
    missing = {name: origin for name, origin in origins.items() if name not in plugins.rules | plugins.readers}
    if missing:
        details = escape_control_characters(", ".join(f"{name} from {origin}" for name, origin in missing.items()))
        raise UsageError(
            f"run {summary['run_id']} used plug-ins that are not loaded: {details}. Code that OUT names is never "
            "executed; if you trust it, pass it with --plugin, or with plugins= in Python"
        )


def list_unloaded_rules(previous: Summary | None, plugins: Plugins) -> list[str]:
    """Return the custom rules of earlier runs that `plugins` lacks, and log those that the run `previous` had."""
    if previous is None:
        return []
    names = previous.get("custom_rules", {}).keys() - plugins.rules.keys()
    for name in sorted(names):
        log.warning("The previous run had the custom rule %r; without its plug-in, this run does not apply it.", name)
    return sorted(names.union(previous.get("unloaded_rules", ())) - plugins.rules.keys())
