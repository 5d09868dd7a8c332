"""The errors that end a run. Invalid data never raises one: it becomes a finding."""

import difflib
from collections.abc import Iterable

from sanitizer.text import redact_urls


class SanitizerError(Exception):
    """The base class. Its message names the cause, has URLs redacted, and is shown without a traceback."""

    exit_code: int

    def __str__(self) -> str:
        return redact_urls(super().__str__())


class UsageError(SanitizerError):
    """An invalid argument, path, setting or credential. A retry fails in the same way."""

    exit_code = 2


class AccessDeniedError(UsageError):
    """The storage denied access to these credentials or this user."""


class NotFoundError(UsageError):
    """A path does not exist."""


class InfrastructureError(SanitizerError):
    """Storage, the machine or the cluster failed. A retry resumes the run."""

    exit_code = 3


def build_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return an error for `name` that suggests the closest of the `known` names, or lists them all."""
    known = sorted(known)
    matches = difflib.get_close_matches(name, known, n=1)
    matches = matches or [candidate for candidate in known if candidate.endswith(f".{name.rpartition('.')[2]}")]
    hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(known)}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")
