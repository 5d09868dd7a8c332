"""The interface through which stages report their progress."""


class ProgressReporter:
    """Ignores all progress. The command line's subclasses display it."""

    def begin(self, stage: str, total: int | None = None) -> None:
        """Start `stage`, which processes `total` samples. `total` is None where it is unknown."""

    def advance(self, sample_count: int) -> None:
        """Add `sample_count` to the number of samples that the current stage has completed."""
