"""The parameters of custom rules: those of the function after the first, set by `parameters.RULE.NAME`."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sanitizer.errors import UsageError, build_unknown_name_error
from sanitizer.plugins.definitions import CustomRule
from sanitizer.plugins.failures import wrap_errors

INFERRED_TYPES = (bool, int, float, str, list, tuple, set, frozenset, dict)


def list_parameters(rule: CustomRule) -> dict[str, inspect.Parameter]:
    parameters = list(inspect.signature(rule.function).parameters.values())[1:]
    return {item.name: item for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)}


def parse_parameters(rule: CustomRule, values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `values` to the types of their parameters' annotations or, without those, of their defaults."""
    parameters = list_parameters(rule)
    parsed = {}
    for name, value in values.items():
        key = f"parameters.{rule.name}.{name}"
        if not parameters:
            raise UsageError(f"unknown setting {key!r}; the rule has no parameters")
        if name not in parameters:
            raise build_unknown_name_error("setting", key, [f"parameters.{rule.name}.{known}" for known in parameters])
        with wrap_errors(f"resolving the type of {key}"):
            adapter = TypeAdapter(_get_type(rule, parameters[name]))
        try:
            parsed[name] = adapter.validate_python(value)
            adapter.dump_json(parsed[name])  # the summary stores it
        except ValueError as error:
            expected = error.errors()[0]["msg"].lower() if isinstance(error, ValidationError) else "it is not JSON"
            raise UsageError(f"setting {key} cannot be {value!r}: {expected}") from error
    return parsed


def require_parameters(rule: CustomRule, values: Mapping[str, Any]) -> None:
    """Raise `UsageError` unless `values` has each parameter that has no default."""
    for name, parameter in list_parameters(rule).items():
        if parameter.default is parameter.empty and name not in values:
            raise UsageError(f"rule {rule.name!r} needs --set parameters.{rule.name}.{name}=VALUE")


def _get_type(rule: CustomRule, parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.annotation, str):  # only this one: others may name imports under `TYPE_CHECKING`
        return eval(parameter.annotation, inspect.unwrap(rule.function).__globals__)
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if type(parameter.default) in INFERRED_TYPES else Any
