"""YAML with every scalar kept as text, so that a class named `no` or `007` stays what it is."""

import re
from typing import Any

import yaml

from sanitizer.errors import UsageError

NULL_SCALARS = ("", "~", "null", "Null", "NULL")
MAX_NODES = 1_000_000
LINE_CONTENT = re.compile(r"[^ \t\r\n][^\r\n]*")  # YAML allows tabs after the indent, and PyYAML does not
ERROR_HINTS = {
    "escape": "put Windows paths in single quotes",
    "'\\t'": "indent with spaces, not tabs",
    "mapping values": "check the indent, and that a space follows each `:`",
}


class _TextLoader(yaml.BaseLoader):
    """Builds only strings, lists, mappings and None: no tag can run code."""

    allow_duplicate_keys = False
    nulls: tuple[str, ...] = NULL_SCALARS

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in self.nulls else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in () if self.allow_duplicate_keys else node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is a duplicate key", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping.pop("<<") | mapping if isinstance(mapping.get("<<"), dict) else mapping


def parse_yaml(
    text: str, origin: str, allow_duplicate_keys: bool = False, nulls: tuple[str, ...] = NULL_SCALARS
) -> Any:
    """Parse `text`, and name `origin` in errors. The scalars in `nulls` become None.

    With `allow_duplicate_keys`, the last value of a key applies, as it does in trainers.
    """
    try:
        loader = _TextLoader(LINE_CONTENT.sub(lambda content: content[0].replace("\t", " "), text))
        loader.allow_duplicate_keys = allow_duplicate_keys
        loader.nulls = nulls
        document = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = next((f"; {hint}" for fragment, hint in ERROR_HINTS.items() if fragment in str(error.problem)), "")
        hint = "; replace its no-break spaces with plain spaces" if ":\u00a0" in text or "\n\u00a0" in text else hint
        raise UsageError(f"{origin}{location} is not valid YAML: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not YAML text; save it as UTF-8 ({str(error).splitlines()[0]})") from error
    except RecursionError:
        raise UsageError(f"{origin} is nested too deeply") from None
    _check_expanded_size(document, origin)
    return document


def _check_expanded_size(document: Any, origin: str) -> None:
    """Raise `UsageError` if `document` has over `MAX_NODES` values once its aliases are expanded."""
    pending = [document]
    node_count = 0
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            node_count += len(node)
            if node_count > MAX_NODES:
                raise UsageError(f"{origin} expands to over {MAX_NODES:,} values")
            pending.extend(node.values() if isinstance(node, dict) else node)
