"""The base class of all exporters."""

from typing import ClassVar

import pyarrow as pa

from sanitizer.errors import UsageError
from sanitizer.export.batch import ExportBatch
from sanitizer.export.context import ExportContext, ExportFormat


class Exporter:
    """Stages the files of one format. `add_batch` is called for each batch of samples, then `finalize_export` once."""

    export_format: ClassVar[ExportFormat]

    def __init__(self, context: ExportContext) -> None:
        self.context = context
        self.staging = context.staging

    def add_batch(self, batch: ExportBatch) -> None:
        """Stage the images and labels of `batch`."""
        raise NotImplementedError

    def finalize_export(self) -> None:
        """Complete the documents that describe the whole dataset."""

    def format_usage(self) -> str:
        """Return the command or instruction that trains on the export."""
        raise NotImplementedError

    def list_metadata(self) -> tuple[str, ...]:
        """Return the names of the metadata that the export preserves; see `metadata.warn_omitted_metadata`."""
        return ()

    def escape_names(self, names: pa.Array) -> pa.Array:
        """Replace the substrings of `names` that this format's trainers misinterpret in a path."""
        return names

    def require_boxes(self) -> None:
        """Raise `UsageError` if the dataset has no boxes."""
        if self.context.task is None:
            source_format = self.context.run.summary["format"]
            raise UsageError(
                f"{self.export_format.name} requires boxes, and this {source_format} dataset has none; "
                "try --to list or sagemaker"
            )
