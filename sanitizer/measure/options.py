"""The arguments that all measuring tasks of a run share."""

from typing import NamedTuple

from sanitizer.formats.dataset import LabelReader
from sanitizer.model import DecodeOptions


class MeasureOptions(NamedTuple):
    """Everything other than a shard's files that determines its facts."""

    decode_options: DecodeOptions
    label_reader: LabelReader | None

    @property
    def name(self) -> str:
        """A part of each cache key, so a change of its format invalidates every cache."""
        options, reader = self
        return f"{reader and reader.name} {options.full} {options.max_pixels} {options.max_bytes}"
