"""The translation of one source's keys, splits and class ids to those of the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

KEY_SEPARATOR = "::"
UNKNOWN_CLASS_ID = -1
"""Replaces a class id that is not in its source's list, because the run's list may have that id for another class."""


@dataclass(frozen=True)
class SourceMapping:
    """The defaults change nothing. No field depends on the classes that later sources add, so caches stay valid."""

    uri: str | None = None
    name: str | None = None
    """The prefix of the source's keys. None in a run of one source."""
    is_first: bool = True
    """The first source has a prefix only on the keys that contain `KEY_SEPARATOR`, so no two sources share a key."""
    splits: Mapping[str, str] = field(default_factory=dict)
    """The new name of each renamed split. The key for no split is `NO_SPLIT`."""
    class_ids: Mapping[int, int | None] | None = None
    """The run's id for each class id of the source, or None for a dropped class. None if nothing is mapped."""
    classes: Mapping[int, str] = field(default_factory=dict)
    """The class name of each value of `class_ids`."""

    @property
    def dropped_class_ids(self) -> list[int]:
        return [class_id for class_id, new_id in (self.class_ids or {}).items() if new_id is None]

    def map_keys(self, keys: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return the run's key for each of the source's `keys`."""
        if self.name is None:
            return keys
        prefixed = pc.binary_join_element_wise(self.name, keys, KEY_SEPARATOR)
        return pc.if_else(pc.match_substring(keys, KEY_SEPARATOR), prefixed, keys) if self.is_first else prefixed

    def find_source_key(self, run_key: str) -> str | None:
        """Invert `map_keys`. Return None for a key of another source."""
        name, separator, key = run_key.partition(KEY_SEPARATOR)
        if self.name is None or (self.is_first and not separator):
            return run_key
        return key if name == self.name else None

    def format_message(self, message: str) -> str:
        """Return `message` preceded by the source's name, if the run has several sources."""
        return f"[{self.name}] {message}" if self.name else message
