"""Streaming the text of documents: the JSON, CSV and list files that describe many samples."""

from collections.abc import Iterator
from functools import partial
from io import StringIO

import numpy as np
import pyarrow as pa

from sanitizer.arrays import IndexArray
from sanitizer.storage import get_store, paths
from sanitizer.text import RECORD_PADDING, decode_chunks, decode_text

CHUNK_BYTES = 1 << 20
BATCH_LENGTH = 4 << 20  # in characters; the queries on a batch have a fixed cost of about 10 ms
MAX_RECORD_LENGTH = 16 << 20
PEEK_BYTES = 256 << 10
ZEROED_BLOCK = "\0" * 16


def read_text_chunks(path: str, errors: str = "replace", chunk_bytes: int = CHUNK_BYTES) -> Iterator[str]:
    with get_store(path).open(path) as file:
        yield from decode_chunks(iter(partial(file.read, chunk_bytes), b""), errors)


def read_text_lines(path: str, max_length: int = MAX_RECORD_LENGTH, errors: str = "replace") -> Iterator[str]:
    """Yield each line with its line ending. A line over `max_length` may come in pieces, which no parser accepts."""
    partial_line = ""
    for chunk in read_text_chunks(path, errors):
        lines = StringIO(partial_line + chunk, newline="").readlines()
        is_unfinished = bool(lines) and not lines[-1].endswith("\n") and len(lines[-1]) <= max_length
        partial_line = lines.pop() if is_unfinished else ""
        yield from lines
    if partial_line:
        yield partial_line


def read_record_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and the stripped text of each line that is not blank."""
    for line_number, line in enumerate(read_text_lines(path), 1):
        if text := line.strip(RECORD_PADDING):
            yield line_number, text


def build_line_batches(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[IndexArray, pa.Array]]:
    """Yield the items of `read_record_lines` as two columns, in batches of about `BATCH_LENGTH` characters."""
    while True:
        line_numbers = []
        texts = []
        length = 0
        for line_number, text in lines:
            line_numbers.append(line_number)
            texts.append(text)
            length += len(text)
            if length >= BATCH_LENGTH:
                break
        if not texts:
            return
        yield np.array(line_numbers), pa.array(texts, pa.string())


def find_lost_records(path: str, is_last_record_malformed: bool) -> list[str]:
    """Return a message if the line-based document `path` is zero-filled or truncated, so that records are lost."""
    chunk = ""
    for chunk in filter(None, read_text_chunks(path)):
        if ZEROED_BLOCK in chunk:
            return [f"{paths.to_uri(path)} has a run of zero bytes, where an unknown number of records is lost"]
    if is_last_record_malformed and not chunk.endswith(("\n", "\r")):
        return [f"{paths.to_uri(path)} ends in the middle of a record, so any after it are lost"]
    return []


def peek_text(path: str, byte_count: int = PEEK_BYTES) -> str:
    """Return the first `byte_count` bytes of `path` as text."""
    return decode_text(get_store(path).read(path, byte_count))


def is_sagemaker_manifest(path: str) -> bool:
    """Test the content of `path`, because manifests share their extensions with tables and COCO files."""
    return '"source-ref"' in peek_text(path)
