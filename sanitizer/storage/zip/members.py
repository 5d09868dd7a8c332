"""The location of a zip member, and unpacking its content with verification."""

import io
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from zipfile import ZIP_STORED

from zlib_ng import zlib_ng

LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field
LOCAL_SIGNATURE = b"PK\x03\x04"
MAX_LOCAL_HEADER_BYTES = LOCAL_HEADER.size + 2 * 0xFFFF
MIN_CHUNK_BYTES = 256 << 10
MAX_CHUNK_BYTES = 8 << 20
INVALID_STREAM_MESSAGE = "its compressed data is invalid"

ReadRange = Callable[[int, int], memoryview]
"""Return the bytes of the archive from a start offset to an end offset."""


class ContentError(Exception):
    """The bytes of a member do not match the central directory. The message completes "the member is damaged: "."""


class ZipMember(NamedTuple):
    size: int
    crc: int
    method: int
    compressed_size: int
    start: int
    end: int
    """The local header and the data lie between the offsets `start` and `end` of the archive."""
    archive_version: str

    def format_version(self) -> str:
        """Return the member's version in listings. It has every field, so workers need no central directory."""
        return "%x:%x:%x:%x:%x:%x:%s" % self  # noqa: UP031

    @classmethod
    def parse_version(cls, version: str) -> "ZipMember":
        *numbers, archive_version = version.split(":", 6)
        return cls._make([*(int(number, 16) for number in numbers), archive_version])


def unpack_member(member: ZipMember, record: memoryview, buffer: memoryview) -> None:
    """Fill `buffer` from `record`, the bytes from `member.start` to `member.end`. Raise `ContentError` if damaged."""
    data = record[_get_header_size(member, record) :][: member.compressed_size]
    if member.method == ZIP_STORED or not member.size:
        buffer[:] = data[: member.size]
        size = member.size
    else:
        import imagecodecs  # its libdeflate is twice as fast as zlib-ng, but cannot stream

        try:
            size = len(imagecodecs.deflate_decode(data, raw=True, out=buffer))  # type: ignore[arg-type]
        except imagecodecs.DeflateError as error:
            raise ContentError(INVALID_STREAM_MESSAGE) from error
    _verify_content(member, size, zlib_ng.crc32(buffer))


def iter_content(member: ZipMember, read_range: ReadRange, position: int = 0) -> Iterator[bytes | memoryview]:
    """Yield the content in chunks. Only a stored member can start at a `position` above 0, and is then not verified."""
    if not member.size:
        return
    chunks = _iter_data(member, read_range, position)
    size = position
    crc = 0
    for chunk in chunks if member.method == ZIP_STORED else _inflate_chunks(chunks):
        size += len(chunk)
        crc = zlib_ng.crc32(chunk, crc)
        if size >= member.size:  # before the last chunk, because a reader need not ask for more
            _verify_content(member, size, member.crc if position else crc)
            yield chunk
            return
        yield chunk
    raise ContentError(INVALID_STREAM_MESSAGE)


class MemberFile(io.RawIOBase):
    """A seekable file over `open_chunks`, which is `iter_content`. A deflated member seeks by inflating."""

    def __init__(self, member: ZipMember, open_chunks: Callable[[int], Iterator[bytes | memoryview]]) -> None:
        self._member = member
        self._open_chunks = open_chunks
        self._position = 0
        self._chunks = open_chunks(0)
        self._chunk = memoryview(b"")
        self._chunk_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._member.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._member.size:
            return 0
        is_stored = self._member.method == ZIP_STORED
        if self._position < self._chunk_start or (is_stored and self._position > self._chunk_start + len(self._chunk)):
            self._restart_at(self._position if is_stored else 0)
        while self._position >= self._chunk_start + len(self._chunk):
            chunk = memoryview(next(self._chunks))
            self._chunk_start += len(self._chunk)
            self._chunk = chunk
        data = self._chunk[self._position - self._chunk_start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _restart_at(self, position: int) -> None:
        self._chunks = self._open_chunks(position)
        self._chunk = memoryview(b"")
        self._chunk_start = position


def _iter_data(member: ZipMember, read_range: ReadRange, position: int) -> Iterator[memoryview]:
    """Yield the data as stored, from `position`. Chunks grow, because most readers need only the first bytes."""
    first_chunk = read_range(member.start, min(member.end, member.start + MIN_CHUNK_BYTES))
    header_size = _get_header_size(member, first_chunk)
    data_start = member.start + header_size
    chunk = first_chunk[header_size:][position : member.compressed_size]
    yield chunk
    while (position := position + len(chunk)) < member.compressed_size:
        chunk_size = min(max(MIN_CHUNK_BYTES, 2 * len(chunk)), MAX_CHUNK_BYTES, member.compressed_size - position)
        chunk = read_range(data_start + position, data_start + position + chunk_size)
        yield chunk


def _inflate_chunks(chunks: Iterator[memoryview]) -> Iterator[bytes]:
    decompressor = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
    try:
        for chunk in chunks:
            yield decompressor.decompress(chunk, MAX_CHUNK_BYTES)
            while not decompressor.eof and (
                content := decompressor.decompress(decompressor.unconsumed_tail, MAX_CHUNK_BYTES)
            ):
                yield content
    except zlib_ng.error as error:
        raise ContentError(INVALID_STREAM_MESSAGE) from error


def _get_header_size(member: ZipMember, record: memoryview) -> int:
    if len(record) < LOCAL_HEADER.size or record[: len(LOCAL_SIGNATURE)] != LOCAL_SIGNATURE:
        raise ContentError("its header is invalid")
    header_size: int = LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack_from(record)[1:])
    has_wrong_size = member.method == ZIP_STORED and member.compressed_size != member.size
    if has_wrong_size or member.start + header_size + member.compressed_size > member.end:
        raise ContentError("its size differs from the one in the zip's directory")
    return header_size


def _verify_content(member: ZipMember, size: int, crc: int) -> None:
    if (size, crc) != (member.size, member.crc):
        raise ContentError("its content fails the CRC-32 check")
