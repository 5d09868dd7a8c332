"""Checking that the output directory does not overlap the data. It may lie inside the source, where it is skipped."""

from sanitizer.codecs import is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.sampling import sample_file_names
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.storage import paths
from sanitizer.storage.output import OutputDirectory

MAX_UNRELATED_IMAGES = 2


def check_output_overlap(source: Source, output: OutputDirectory) -> None:
    """Raise UsageError if `output` would write to `source`, or is a part of `source` that already holds data."""
    if output.contains_directory(source.directory):
        raise UsageError(
            f"--out {output.root} would write to the source directory {source.directory}, which is only read; "
            "choose another directory, which may be inside the source"
        )
    if source.contains_path(output.root) and not output.store.is_file(output.state_format_path):
        file_names = sample_file_names(source, output.root)
        output_name = paths.get_name(output.root)
        has_data_name = SPLIT_NAME.fullmatch(output_name) or output_name in ("images", "labels")
        if (file_names and has_data_name) or sum(map(is_image_name, file_names)) > MAX_UNRELATED_IMAGES:
            raise UsageError(f"{output.root} holds part of the source, which would go unchecked; choose a new --out")
