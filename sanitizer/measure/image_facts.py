"""Collecting, re-checking and tabulating `ImageFacts`, for separate image files and tar members alike."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

import pyarrow as pa

from sanitizer.codecs import compute_digest
from sanitizer.decode.router import BatchRouter
from sanitizer.model import Defect, ImageFacts
from sanitizer.schemas import IMAGE_FACTS

Key = TypeVar("Key")

CONTENT_DEFECTS = (Defect.CORRUPT, Defect.NOT_AN_IMAGE, Defect.UNSUPPORTED)


class PendingFacts(Generic[Key]):
    """The facts of batches that were submitted to `router`, which a GPU may still be completing."""

    def __init__(self, router: BatchRouter) -> None:
        self._router = router
        self._batches: list[tuple[Sequence[Key], list[ImageFacts]]] = []

    def add_batch(self, keys: Sequence[Key], facts: list[ImageFacts]) -> None:
        """Keep the result of `BatchRouter.submit_batch`, with a key that identifies each image."""
        self._batches.append((keys, facts))

    def collect_facts(self) -> Iterator[tuple[Key, ImageFacts]]:
        """Wait for all batches, and yield each key with its final facts."""
        self._router.finish_batches()
        for keys, facts in self._batches:
            yield from zip(keys, facts, strict=True)


def get_size_defect(size: int, max_bytes: int) -> str | None:
    """Return the defect of a file that is empty or larger than `max_bytes`. Such a file is not read."""
    if size == 0:
        return Defect.EMPTY.value
    return Defect.OVER_LIMIT.value if size > max_bytes else None


def needs_reread(facts: ImageFacts) -> bool:
    """Return whether `facts` report a problem that damage in transit could have caused.

    Such a problem is attributed to the file only if a second read `matches_digest`.
    """
    return facts.defect in CONTENT_DEFECTS or bool(facts.stray_bytes or facts.loader_refusal)


def matches_digest(data: bytes | memoryview, facts: ImageFacts) -> bool:
    """Return whether `data` are the bytes from which `facts` were measured."""
    return compute_digest(data) == facts.digest


def build_image_table(facts: Sequence[ImageFacts]) -> pa.Table:
    """Return a table with the schema `IMAGE_FACTS` and one row for each of `facts`."""
    return pa.table({name: list(map(attrgetter(name), facts)) for name in IMAGE_FACTS.names}, schema=IMAGE_FACTS)
