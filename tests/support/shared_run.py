"""One run over a table of cases, since a run costs far more than a sample."""

import pytest

import sanitizer
from sanitizer.executors.local import LocalExecutor
from tests.conftest import InlineWorker
from tests.support.datasets import RunResult


def run_inline(source, *other_sources, **options):
    """The `check` fixture, for fixtures that outlive a test. Runs on one source share their state."""
    out = source.parent / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalExecutor, "start_worker", lambda self: InlineWorker())
        sanitizer.run([source, *other_sources], out, device="cpu", **options)
    return RunResult(out)
