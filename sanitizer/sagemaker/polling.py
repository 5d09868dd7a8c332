"""Poll or retry an operation until a timeout."""

import time
from collections.abc import Iterator


def poll_until_timeout(timeout_seconds: float, interval_seconds: float) -> Iterator[None]:
    """Yield once for each attempt, sleeping `interval_seconds` in between. There is always a first attempt.

    The caller leaves the loop on success. The iteration ends when an attempt finishes after `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    yield
    while time.monotonic() <= deadline:
        time.sleep(interval_seconds)
        yield
