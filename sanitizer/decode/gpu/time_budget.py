"""The limit that keeps `--device auto` from being slower than the CPU alone, whatever the GPU does."""

INITIAL_SECONDS = 0.02
MIN_SECONDS = -0.005
MAX_SECONDS = 0.25
SAVED_FRACTION = 0.5  # of the CPU time that accepted images would have taken
RESTAGING_FRACTION = 0.1  # of the CPU time of images that the GPU did not accept: their staging is repeated
PROBE_FRACTION = 0.005  # of the time spent on the CPU, so that a GPU that has recovered is used again


class TimeBudget:
    """The seconds that a worker may spend waiting or restaging for the GPU: a fraction of the CPU time it saved."""

    def __init__(self) -> None:
        self.seconds = INITIAL_SECONDS
        self.cpu_seconds_per_byte = 0.0

    def record_accepted_bytes(self, byte_count: int) -> None:
        self._add_seconds(SAVED_FRACTION * byte_count * self.cpu_seconds_per_byte)

    def record_cpu_fallback(self, seconds: float) -> None:
        self._add_seconds(-RESTAGING_FRACTION * seconds)

    def record_cpu_batch(self, seconds: float) -> None:
        self._add_seconds(PROBE_FRACTION * seconds)

    def record_wait(self, seconds: float) -> None:
        self._add_seconds(-seconds)

    def _add_seconds(self, seconds: float) -> None:
        self.seconds = min(max(self.seconds + seconds, MIN_SECONDS), MAX_SECONDS)
