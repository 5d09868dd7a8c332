"""Passing the images of a container to the decoder in batches, while the container is streamed."""

from collections.abc import Callable

from sanitizer.decode.router import BatchRouter
from sanitizer.decode.slots import Span
from sanitizer.measure.image_facts import PendingFacts, get_size_defect
from sanitizer.model import Defect, ImageFacts

TRUNCATED_MESSAGE = "the archive ends in the middle of it"

FactsByField = dict[str, ImageFacts]
"""The images of one sample."""


class ImageBatcher:
    """Reads the images of a container into slots, and submits each slot to the router when it is full."""

    def __init__(self, router: BatchRouter) -> None:
        self._router = router
        self._slots = router.sandbox.slots
        self._pending = PendingFacts[tuple[FactsByField, str]](router)
        self._slot: int | None = None
        self._used_bytes = 0
        self._spans: list[Span] = []
        self._keys: list[tuple[FactsByField, str]] = []

    def read_image(self, read_into: Callable[[memoryview], bool], size: int, images: FactsByField, field: str) -> None:
        """Add the image with which `read_into` fills a buffer to the batch. `store_facts` completes `images[field]`."""
        images[field] = ImageFacts(defect=get_size_defect(size, self._router.sandbox.options.max_bytes))
        if images[field].defect:
            return
        if not self._slots.limits.can_hold(len(self._spans) + 1, self._used_bytes + size):
            self._submit_batch()
            self.release_slot()
        if self._slot is None:
            self._slot = self._slots.acquire_slot(size)
        assert self._slot is not None  # the router holds fewer slots than there are
        offset = self._slot + self._used_bytes
        self._used_bytes += size
        if read_into(self._slots.memory[offset : offset + size]):
            self._spans.append((offset, size))
            self._keys.append((images, field))
        else:
            images[field] = ImageFacts(defect=Defect.CORRUPT.value, detail=TRUNCATED_MESSAGE)

    def store_facts(self) -> None:
        """Submit the last batch, and store the facts of every image under its field."""
        self._submit_batch()
        for (images, field), facts in self._pending.collect_facts():
            images[field] = facts

    def release_slot(self) -> None:
        if self._slot is not None:
            self._slots.release_slot(self._slot)
        self._slot = None
        self._used_bytes = 0
        self._spans = []
        self._keys = []

    def _submit_batch(self) -> None:
        if self._slot is not None:
            self._pending.add_batch(self._keys, self._router.submit_batch(self._slot, self._spans))
