"""Configure logging to standard error, as plain text or as one JSON object per line."""

import json
import logging
import sys
from datetime import UTC, datetime
from types import TracebackType
from typing import Any

from sanitizer.errors import build_unknown_name_error
from sanitizer.text import escape_control_characters, redact_urls

log = logging.getLogger("sanitizer")


def _format_message(record: logging.LogRecord) -> str:
    return escape_control_characters(redact_urls(record.getMessage()))


class _TextFormatter(logging.Formatter):
    """Formats a record as its message, with the program name before an error."""

    def format(self, record: logging.LogRecord) -> str:
        return ("sanitizer: " if record.levelno >= logging.ERROR else "") + _format_message(record)


class _JsonFormatter(logging.Formatter):
    """Formats a record as a JSON object that includes the fields of `build_event`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": "message",
            "message": _format_message(record),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = redact_urls(self.formatException(record.exc_info))
        return json.dumps(line)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since a progress bar replaces it to print other lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record) + "\n", end="", file=sys.stderr, flush=True)


FORMATTERS = {"text": _TextFormatter, "json": _JsonFormatter}


def start_logging(style: str) -> None:
    """Send the package's log to standard error. The `json` style also captures other logs, warnings and crashes."""
    if style not in FORMATTERS:
        raise build_unknown_name_error("log style", style, FORMATTERS)
    handler = _StderrHandler()
    handler.setFormatter(FORMATTERS[style]())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)
    if style == "json":
        logging.captureWarnings(True)
        logging.getLogger().handlers = [handler]
        sys.excepthook = _log_crash


def _log_crash(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    log.critical("%r", error, exc_info=(error_type, error, traceback), extra=build_event("crash"))


def build_event(name: str, **fields: Any) -> dict[str, Any]:
    """Return the `extra` argument of a log call, which adds the event `name` and `fields` to its JSON line."""
    return {"fields": {"event": name, **fields}}


def log_error(message: str, exit_code: int) -> None:
    """Log the error that ends a command with `exit_code`."""
    if not log.handlers:
        start_logging("text")
    log.error("%s", message, extra=build_event("error", exit_code=exit_code))
