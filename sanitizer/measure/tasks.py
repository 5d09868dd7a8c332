"""What the driver sends to a worker to have samples measured, and what it gets back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sanitizer.decode.gpu.protocol import ServiceConfig
from sanitizer.decode.router import BatchRouter
from sanitizer.formats.container_records import ByteRange
from sanitizer.measure.facts_files import FactsStore, FileDescription
from sanitizer.measure.usage import TaskUsage
from sanitizer.measure.worker_state import get_router, get_sandbox
from sanitizer.model import FactsFile
from sanitizer.storage.base import ReadRequest


class ShardPart(NamedTuple):
    """The rows of a shard between two fractions of its length."""

    start: float
    stop: float
    earlier_files: list[FactsFile]
    """They may have reusable rows."""
    provisional_facts: Sequence[bytes] = ()
    """The results of `measure_provisional_shard` that may have some of the images."""


class ArchivePart(NamedTuple):
    """A container, or the samples in a byte range of it."""

    planned_row: dict[str, Any]
    """In the schema `PLAN`. Its `archive` identifies the container, and is None if the container is missing."""
    files: list[FileDescription]
    """The files that have the facts of the whole container, in order, or none if it has to be read."""
    byte_range: ByteRange = ByteRange()
    outdated_files: Sequence[FactsFile] = ()
    """They have rows of this version of the container, whose image facts may be reusable."""


class TaskContext(NamedTuple):
    store: FactsStore
    path_prefix: str
    """Of the facts files that the task writes."""
    service_config: ServiceConfig | None

    def get_router(self) -> BatchRouter:
        return get_router(get_sandbox(self.store.options.decode_options), self.service_config)


class TaskResult(NamedTuple):
    files: list[FileDescription]
    """In sample order."""
    missing_reads: list[ReadRequest]
    """Examples of source files that the worker did not find."""
    usage: TaskUsage
