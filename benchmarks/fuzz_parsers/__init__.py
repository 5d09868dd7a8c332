"""The label parsers that `benchmarks.fuzz` runs. Each module of this package lists its own in `PARSERS`."""

import importlib
import pkgutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Parser:
    """A parser, and the valid inputs from which its mutants are derived."""

    parse: Callable[[bytes], object]
    """Parse the whole content. It must exhaust any iterator."""
    seeds: Sequence[bytes]
    refusals: tuple[type[Exception], ...] = ()
    """The exceptions that reject an input. A parser that reports problems as rows has none."""


def parse_as_file(name: str, parse_path: Callable[[str], object]) -> Callable[[bytes], object]:
    """Adapt `parse_path`, which reads a path, by writing each content to a temporary file called `name`."""

    def parse_content(content: bytes) -> object:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, name).write_bytes(content)
            return parse_path(f"{directory}/{name}")

    return parse_content


def load_parsers() -> dict[str, Parser]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {name: parser for module in modules for name, parser in module.PARSERS.items()}
