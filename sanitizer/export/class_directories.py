"""Stages a classification dataset as `SPLIT/CLASS/` directories."""

from collections import defaultdict
from functools import cached_property

import pyarrow as pa

from sanitizer.arrays import to_bool_array
from sanitizer.errors import UsageError
from sanitizer.export.batch import ExportBatch
from sanitizer.export.boxes import get_class_indices
from sanitizer.export.context import ExportContext
from sanitizer.export.names import assign_class_directories
from sanitizer.export.staging import WriteMode
from sanitizer.export.text import join_columns
from sanitizer.schemas import TEXT
from sanitizer.text import format_count

# S3 and most archivers do not preserve empty directories.
PLACEHOLDER_NAME = "README.txt"
PLACEHOLDER_TEXT = "This split has no image of this class. The directory keeps class indices equal in all splits.\n"


class ClassDirectories:
    """Gives every split a directory for every class, since loaders derive class indices from the sorted directories."""

    def __init__(self, context: ExportContext) -> None:
        self._context = context
        self._used_names_by_split: dict[str, set[str | None]] = defaultdict(set)

    @cached_property
    def _names(self) -> list[str]:
        return assign_class_directories(self._context.classes.values())

    def add_batch(self, batch: ExportBatch) -> None:
        """Stage each image in the directory of its class, or in that of its split if it has no class."""
        if batch.has_value("class_ids").any():
            raise UsageError("class directories cannot hold a multi-label dataset; try --to sagemaker or huggingface")
        class_indices = get_class_indices(batch["class_id"], self._context.classes)
        directories = pa.array(self._names, TEXT).take(class_indices)
        message = "have no class, and are not in a class directory"
        batch.warn_samples("class-missing", message, to_bool_array(class_indices.is_null()))
        batch.stage_images(join_columns(batch.split_name, join_columns("/", directories).fill_null("")))
        self._used_names_by_split[batch.split_name].update(directories.unique().to_pylist())

    def finalize_export(self) -> None:
        """Stage a placeholder file in each directory that has no image."""
        warnings = self._context.warnings
        empty_directories = [
            f"{split_name}/{name}"
            for split_name, used_names in self._used_names_by_split.items()
            for name in self._names
            if name not in used_names
        ]
        if empty_directories:
            placeholders = join_columns(pa.array(empty_directories, TEXT), f"/{PLACEHOLDER_NAME}")
            contents = pa.repeat(PLACEHOLDER_TEXT, len(empty_directories))
            self._context.staging.add_files(WriteMode.TEXT, placeholders, content=contents)
            warnings.add_warning(
                "class-directory-empty",
                f"{format_count(len(empty_directories), 'class directory has', 'class directories have')} no image, "
                f"such as {empty_directories[0]}. "
                "They keep class indices equal in all splits; torchvision's ImageFolder needs allow_empty=True.",
            )
        if self._names != sorted(self._names):
            message = "Loaders number the class directories by name, not by the run's class ids."
            warnings.add_warning("classes-renumbered", message)
