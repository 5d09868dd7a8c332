"""Serves the page on loopback."""

import logging
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sanitizer.errors import UsageError
from sanitizer.review.reruns import RerunWorker
from sanitizer.review.session import ReviewSession

HOST = "127.0.0.1"
SHUTDOWN_POLL_SECONDS = 0.1


@contextmanager
def start_server(out: str, port: int, rerun_worker: RerunWorker) -> Iterator[str]:
    """Serve the newest run of `out` from background threads, and yield the page's URL. `port` 0 is any free port."""
    session = ReviewSession(out)
    # The run's columns load while these are imported.
    from werkzeug.serving import make_server

    from sanitizer.review.app import create_app

    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # its request log would have the token
    try:
        listener = socket.create_server((HOST, port))  # Werkzeug would exit with 1 instead of raising an error
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from error
    with listener:
        server = make_server(HOST, port, create_app(session, rerun_worker, token), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, args=[SHUTDOWN_POLL_SECONDS], daemon=True).start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        finally:
            server.shutdown()
