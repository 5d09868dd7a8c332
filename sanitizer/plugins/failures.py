"""Converting the exceptions of plug-in code to errors that name the plug-in."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from sanitizer.errors import InfrastructureError, UsageError

UNPICKLED_FILE_NAME = "<dynamic-code>"  # cloudpickle gives it to the code that it pickles by value


@contextmanager
def wrap_errors(subject: str, file_name: str | None = None) -> Iterator[None]:
    """Raise an error that starts with `subject`, and has the failing line of `file_name`, for any exception."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if file_name and _is_in_file(frame, file_name)]
        location = f" at {file_name}, line {lines[-1]}" if lines else ""
        error_type = InfrastructureError if isinstance(error, InfrastructureError | MemoryError) else UsageError
        raise error_type(f"{subject} failed{location}: {type(error).__name__}: {error}") from error


def _is_in_file(frame: FrameType, file_name: str) -> bool:
    if frame.f_code.co_filename == UNPICKLED_FILE_NAME:
        return frame.f_globals.get("__file__", file_name) == file_name  # a notebook has no `__file__`
    return frame.f_code.co_filename == file_name
