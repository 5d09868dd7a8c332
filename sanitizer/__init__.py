"""Validates every image and label of a vision dataset before training."""

__version__ = "0.2.0"

from sanitizer.api import drop, keep, load, read_image, rerun, run, withdraw
from sanitizer.errors import InfrastructureError, SanitizerError, UsageError
from sanitizer.plugins.definitions import Box, Polygon, Record, reader, rule

__all__ = [
    "Box",
    "InfrastructureError",
    "Polygon",
    "Record",
    "SanitizerError",
    "UsageError",
    "__version__",
    "drop",
    "keep",
    "load",
    "read_image",
    "reader",
    "rerun",
    "rule",
    "run",
    "withdraw",
]
