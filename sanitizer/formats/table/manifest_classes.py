"""Giving one id to each class name in the manifests that are read as one table."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.source_mapping import UNKNOWN_CLASS_ID
from sanitizer.formats.text_columns import map_distinct


class ManifestClasses:
    """A class keeps its id, unless an earlier one has that id or its name."""

    def __init__(self) -> None:
        self.classes: dict[int, str] = {}
        self.has_unnamed_ids = False
        self._id_by_name: dict[str, int] = {}
        self._file_classes: Mapping[int, str] = {}

    def begin_file(self, classes: Mapping[int, str]) -> None:
        """Add the class list of a file. It names the ids of the rows that have no names."""
        self._file_classes = classes
        known_names = set(self._id_by_name)
        for class_id, name in classes.items():
            if name not in known_names:  # two classes of one list may have the same name
                self._add_class(class_id, name)

    def map_ids(self, class_ids: pa.Array, names: pa.Array) -> pa.Array:
        """Return the id in `classes` for each pair of `class_ids` and `names` of the current file."""
        pairs = pc.binary_join_element_wise(class_ids.cast(pa.string()), names.fill_null(""), " ")
        return map_distinct(pairs.fill_null(""), self._map_pair, pa.int64())

    def _map_pair(self, pair: str) -> int | None:
        if not pair:
            return None
        id_text, _, name = pair.partition(" ")
        class_id = int(id_text)
        if not name and class_id not in self._file_classes:
            if self._file_classes:
                return UNKNOWN_CLASS_ID
            self.has_unnamed_ids = True
            return class_id
        name = name or self._file_classes[class_id]
        if self.classes.get(class_id) == name:
            return class_id
        return self._id_by_name[name] if name in self._id_by_name else self._add_class(class_id, name)

    def _add_class(self, class_id: int, name: str) -> int:
        new_id = max(self.classes) + 1 if class_id in self.classes else class_id
        self.classes[new_id] = name
        self._id_by_name.setdefault(name, new_id)
        return new_id
