"""Sending plug-in code to workers by value, so that a node needs none of the user's files."""

import functools
import io
import pickle
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle

CachedFunction = type(functools.cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also pickles the user's functions under `functools.cache` by value; cloudpickle alone refers to them by name."""

    def __init__(self, file: io.BytesIO, package_names: Collection[str]) -> None:
        super().__init__(file)
        self._package_names = package_names

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CachedFunction and value.__module__.partition(".")[0] in self._package_names:
            return _cache_function, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def serialize_function(function: Callable[..., Any], arguments: dict[str, Any]) -> bytes:
    """Pickle `function` with the keyword `arguments`, and what it uses of its package and of the modules beside it."""
    package_names = _list_user_packages(function)
    buffer = io.BytesIO()
    with ExitStack() as stack:
        for name in (package_names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _Pickler(buffer, package_names).dump(functools.partial(function, **arguments))
    return buffer.getvalue()


@functools.lru_cache(maxsize=256)
def deserialize_function(data: bytes, run_token: str) -> Callable[..., Any]:
    """Unpickle `data` once for each process and `run_token`, so that a function's caches last for one run."""
    return pickle.loads(data)


def _cache_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


def _list_user_packages(function: Callable[..., Any]) -> set[str]:
    """Return the top-level module of `function` and, unless that is installed, the imported ones in its directory."""
    package_name = function.__module__.partition(".")[0]
    package = sys.modules.get(package_name)
    directory = _get_import_directory(vars(package) if package else function.__globals__) or Path.cwd()
    if any(directory.glob("*.dist-info")):
        return {package_name}
    top_level = {name: module for name, module in sys.modules.copy().items() if module and "." not in name}
    siblings = {name for name, module in top_level.items() if _get_import_directory(vars(module)) == directory}
    return (siblings | {package_name}) - {"sanitizer"}


def _get_import_directory(namespace: dict[str, Any]) -> Path | None:
    """Return the directory that holds the top-level module or package whose globals are `namespace`."""
    location = next(iter(namespace.get("__path__", ())), None) or namespace.get("__file__")
    return Path(location).absolute().parent if location else None
