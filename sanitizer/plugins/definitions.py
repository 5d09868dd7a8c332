"""The public decorators and record types. `import sanitizer` loads this module, so it imports nothing heavy."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from sanitizer.errors import UsageError

NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,63}")
RULE_ACTIONS = ("quarantine", "warn", "ignore")
DEFINITIONS_ATTRIBUTE = "__sanitizer_plugins__"
"""A global of each defining module: pairs of its `__spec__`, which a reload replaces, and a plug-in."""


class Box(NamedTuple):
    """An upright box in pixels. A coordinate may be a number or its text."""

    class_name: str
    x_min: float | str
    y_min: float | str
    x_max: float | str
    y_max: float | str


class Polygon(NamedTuple):
    """The outline of an object, as pairs of x and y in pixels."""

    class_name: str
    points: Sequence[Sequence[float | str]]


class Record(NamedTuple):
    """What a document states about one image. The records of one image and split are merged."""

    image: str
    """A path, relative to the document, the dataset or its image directory."""
    objects: Iterable[Box | Polygon] = ()
    classes: Iterable[str] = ()
    """The classes of the whole image, in a dataset without objects."""
    split: str | None = None
    """None for the split that the document's path names, if any."""


@dataclass(frozen=True, eq=False)
class Plugin:
    """A decorated function. Calling it calls the function."""

    name: str
    function: Callable[..., Any]

    @property
    def file_name(self) -> str:
        """The name of the defining file or notebook cell, as tracebacks have it."""
        return inspect.unwrap(self.function).__code__.co_filename

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


@dataclass(frozen=True, eq=False)
class CustomRule(Plugin):
    action: Literal["quarantine", "warn", "ignore"]
    impact: str
    remediation: str

    @property
    def description(self) -> str:
        """The first paragraph of the function's docstring. It is also the message of each finding."""
        paragraph = re.split(r"\n\s*\n", (self.function.__doc__ or "").strip())[0]
        return " ".join(paragraph.split()) or f"The custom rule `{self.name}` matches the sample."


@dataclass(frozen=True, eq=False)
class CustomReader(Plugin):
    suffix: str
    signature: re.Pattern[str]


PluginType = TypeVar("PluginType", bound=Plugin)


def rule(
    name: str,
    *,
    action: Literal["quarantine", "warn", "ignore"] = "warn",
    impact: str = "The dataset does not meet a requirement of its own project.",
    remediation: str = "Correct or remove the sample, or overrule the finding with `sanitizer keep`.",
) -> Callable[[Callable[..., Any]], CustomRule]:
    """Define a sample rule whose default action is `action`.

    The function takes an Arrow table with the manifest's columns, and returns one boolean per row: true for a finding.
    Its other parameters are the settings `parameters.NAME.PARAMETER`.
    """
    _validate_name("rule", name)
    if action not in RULE_ACTIONS:
        raise UsageError(f"the action of rule {name!r} cannot be {action!r}; choose from {', '.join(RULE_ACTIONS)}")
    return lambda function: _record_definition(CustomRule(name, function, action, impact, remediation))


def reader(name: str, *, suffix: str, signature: str = "") -> Callable[[Callable[..., Any]], CustomReader]:
    """Define the format `name`, whose documents end in `suffix` and match the regex `signature` near their start.

    The function takes one document as a text stream, and yields its `Record` values.
    """
    _validate_name("reader", name)
    if not isinstance(suffix, str) or not suffix.strip("*"):
        raise UsageError(f"the suffix of reader {name!r} must be the end of a file name, not {suffix!r}")
    pattern = re.compile(signature)
    return lambda function: _record_definition(CustomReader(name, function, suffix.lstrip("*").lower(), pattern))


def _validate_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
        raise UsageError(f'a {kind} needs a lowercase name, as in @sanitizer.{kind}("my-name"), not {name!r}')


def _record_definition(plugin: PluginType) -> PluginType:
    """Add `plugin` to its module's definitions, so that it is found even if its function's name is reused."""
    function = inspect.unwrap(plugin.function)
    if not inspect.isfunction(function):
        raise UsageError(f"the plug-in {plugin.name!r} must decorate a function, not {function!r}")
    namespace = function.__globals__
    namespace.setdefault(DEFINITIONS_ATTRIBUTE, []).append((namespace.get("__spec__"), plugin))
    return plugin
