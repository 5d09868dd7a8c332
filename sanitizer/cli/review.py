"""`sanitizer review`: serve the page on which a person looks at samples, and keeps or drops them."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from sanitizer import api
from sanitizer.cli.options import OutArgument, Plugins
from sanitizer.errors import UsageError


def serve_review_page(
    out: OutArgument,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="Default: any free port.")] = 0,
    plugins: Plugins = None,
) -> None:
    """Look at the samples of the newest run in a browser, and keep or drop them."""
    from sanitizer.review.reruns import RerunWorker
    from sanitizer.review.server import start_server

    _check_plugins(out, plugins or [])
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # a signal is the normal way to end this command
        signal.signal(signal_number, signal.default_int_handler)
    rerun_worker = RerunWorker(lambda progress: api.rerun(out, plugins=plugins, progress=progress))
    with suppress(KeyboardInterrupt), start_server(out, port, rerun_worker) as url:
        print(url, flush=True)
        print("Open this URL in a browser. Decisions are saved as you make them; Ctrl-C stops.", file=sys.stderr)
        rerun_worker.serve_requests()


def _check_plugins(out: str, references: list[str]) -> None:
    """Raise an error for a plug-in that does not load, and warn of one that the run used and `references` lacks."""
    from sanitizer.runs.tables import open_run

    summary = open_run(out).summary
    if references or ("request" in summary and summary["request"].get("plugins")):  # the imports take 0.4 s
        from sanitizer.plugins.history import require_plugins
        from sanitizer.plugins.loading import load_plugins

        plugins = load_plugins(references)
        try:
            require_plugins(summary, plugins)
        except UsageError as error:
            print(f"Decisions can be saved, but not applied: {error}.", file=sys.stderr)
