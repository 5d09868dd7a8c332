"""Converting listings to the columns of the catalog, in the process that listed them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.appender import build_batch
from sanitizer.storage import paths
from sanitizer.storage.base import Listing
from sanitizer.storage.output import SUMMARY_FILE_NAME

LISTING_SCHEMA = pa.schema({"name": pa.string(), "size": pa.int64(), "version": pa.string()})


class FileBatch(NamedTuple):
    """Some of the files of `directories`."""

    directories: list[str]
    files: pa.RecordBatch
    """The columns of the catalog's `files` except `file_id`. Its `directory_index` refers to `directories`."""
    summary_directories: list[str]
    """Those of `directories` that have a file with the name of a run's summary."""


def convert_listings(listings: Sequence[Listing]) -> FileBatch:
    columns: list[list[Any]] = [
        list(chain.from_iterable(listing.names for listing in listings)),
        list(chain.from_iterable(listing.sizes for listing in listings)),
        list(chain.from_iterable(listing.versions for listing in listings)),
    ]
    names, sizes, versions = (column.combine_chunks() for column in build_batch(columns, LISTING_SCHEMA).columns)
    indices = np.repeat(np.arange(len(listings), dtype=np.int32), [len(listing.names) for listing in listings])
    return _build_file_batch([listing.directory for listing in listings], pa.array(indices), names, sizes, versions)


def convert_objects(object_paths: pa.Array, sizes: pa.Array, etags: pa.Array) -> FileBatch:
    """Return the batch of some S3 objects, except directory markers and hidden files."""
    directories, names = _split_at_last(object_paths, "/")
    is_hidden = pc.or_(pc.starts_with(names, "."), pc.is_in(names, pa.array(["", *paths.SYSTEM_NAMES])))
    directories, names, sizes, etags = (
        column.filter(pc.invert(is_hidden)) for column in (directories, names, sizes, etags)
    )
    encoded = directories.dictionary_encode()
    return _build_file_batch(encoded.dictionary.to_pylist(), encoded.indices, names, sizes, etags)


def _build_file_batch(
    directories: list[str], indices: pa.Array, names: pa.Array, sizes: pa.Array, versions: pa.Array
) -> FileBatch:
    stems, extensions = _split_at_last(names, ".")
    is_regular = pc.greater_equal(sizes, 0)
    files = {
        "directory_index": indices,
        "name": names,
        "stem": stems,
        "extension": extensions,
        "size": pc.if_else(is_regular, sizes, None),
        "version": pc.if_else(is_regular, versions, None),
    }
    summary_indices = indices.filter(pc.equal(names, SUMMARY_FILE_NAME)).to_pylist()
    return FileBatch(directories, pa.record_batch(files), [directories[index] for index in summary_indices])


def _split_at_last(strings: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    """Return the parts before and after the last `separator`. Without one, the second part is empty."""
    parts = pc.split_pattern(strings, separator, max_splits=1, reverse=True)
    last_parts = parts.values.take(pc.subtract(parts.offsets[1:], 1))
    return parts.values.take(parts.offsets[:-1]), pc.if_else(pc.equal(parts.value_lengths(), 2), last_parts, "")
