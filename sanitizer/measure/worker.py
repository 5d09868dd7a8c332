"""Preparing a new worker process for its first shard."""

from sanitizer.measure.worker_state import get_sandbox
from sanitizer.model import DecodeOptions
from sanitizer.system_resources import enable_batch_scheduling


def prepare_worker(options: DecodeOptions, will_decode: bool) -> None:
    """Start this worker's decoder process if `will_decode`, without waiting for it. Otherwise its first use does."""
    enable_batch_scheduling()
    if will_decode:
        get_sandbox(options)
