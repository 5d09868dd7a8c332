"""Reading the central directory of a zip into a tree of directories."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from zlib_ng import zlib_ng

from sanitizer.errors import UsageError
from sanitizer.storage import paths
from sanitizer.storage.base import RangeStore
from sanitizer.storage.zip.members import MAX_LOCAL_HEADER_BYTES, ZipMember

MAX_EXPANSION_RATIO = 200
MIN_LIMITED_BYTES = 1 << 30  # up to this unpacked size, any ratio is accepted
MAX_DEPTH = 100
ENCRYPTED_FLAG = 1
UTF8_FLAG = 1 << 11
UNICODE_PATH_FIELD = 0x7075
DIRECTORY_SIGNATURE = b"PK\x01\x02"
SUPPORTED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ZIPFILE_ERRORS = (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error)


class ZipDirectory(NamedTuple):
    files: dict[str, ZipMember]
    subdirectories: dict[str, "ZipDirectory"]


def read_index(store: RangeStore, archive: str) -> ZipDirectory:
    """Return the root directory of `archive`. Raise `UsageError` if it is broken, encrypted or over a limit."""
    _, archive_size, archive_version = store.stat_file(archive)
    with store.open(archive) as file:
        try:
            with zipfile.ZipFile(file) as zip_file:
                entries = sorted(zip_file.infolist(), key=attrgetter("header_offset"))
                directory_offset = zip_file.start_dir
        except ZIPFILE_ERRORS as error:
            raise _build_error(archive, f"is truncated, damaged or not a zip ({error}); download it again") from error
    unpacked_size = sum(entry.file_size for entry in entries)
    if unpacked_size > max(MIN_LIMITED_BYTES, MAX_EXPANSION_RATIO * archive_size):
        limit = f"over the limit of {MAX_EXPANSION_RATIO} times its size"
        raise _build_error(archive, f"unpacks to {unpacked_size:,} bytes, {limit}")
    root = ZipDirectory({}, {})
    for entry, next_offset in _pop_entries(entries, directory_offset):
        _check_position(entry, next_offset, archive)
        end = min(next_offset, entry.header_offset + MAX_LOCAL_HEADER_BYTES + entry.compress_size)
        fields = entry.file_size, entry.CRC, entry.compress_type, entry.compress_size, entry.header_offset, end
        _add_entry(root, entry, ZipMember(*fields, archive_version), archive)
    return root


def _pop_entries(entries: list[zipfile.ZipInfo], end_offset: int) -> Iterator[tuple[zipfile.ZipInfo, int]]:
    """Yield `entries` from last to first, each with the offset of the next. Removing them frees their memory."""
    while entries:
        entry = entries.pop()
        yield entry, end_offset
        end_offset = entry.header_offset


def _check_position(entry: zipfile.ZipInfo, next_offset: int, archive: str) -> None:
    # After a wrong field length, zipfile reads the remaining entries as that field, and raises nothing.
    has_lost_entries = DIRECTORY_SIGNATURE in entry.comment + entry.extra or "PK\x01\x02" in entry.orig_filename
    if has_lost_entries or entry.volume or not 0 <= entry.header_offset < next_offset:
        problem = f"has a damaged directory at {entry.filename[:200]!r}, or is one part of a split archive"
        raise _build_error(archive, problem)


def _add_entry(root: ZipDirectory, entry: zipfile.ZipInfo, member: ZipMember, archive: str) -> None:
    """Add `entry` at the path where `unzip` would create it: without a leading slash, `.` and `..`."""
    name = _decode_name(entry).replace("\\", "/")
    components = [component for component in name.split("/") if component not in ("", ".", "..")]
    if len(components) > MAX_DEPTH:
        raise _build_error(archive, f"has a path over the limit of {MAX_DEPTH} levels: {name[:200]!r}")
    file_name = components.pop() if components and not name.endswith("/") else None
    directory = root
    for component in components:
        if component not in directory.subdirectories:
            directory.subdirectories[component] = ZipDirectory({}, {})
        directory = directory.subdirectories[component]
    if file_name is None:
        return
    if entry.flag_bits & ENCRYPTED_FLAG:
        raise _build_error(archive, "is encrypted; unpack it with its password, and pass the dataset's directory")
    if member.method not in SUPPORTED_METHODS:
        method = zipfile.compressor_names.get(member.method, f"method {member.method}")  # type: ignore[attr-defined]
        raise _build_error(archive, f"compresses {name!r} with {method}; unpack it, and pass the dataset's directory")
    other = directory.files.setdefault(file_name, member)
    if (other.size, other.crc) != (member.size, member.crc) and not any(map(paths.is_hidden, [*components, file_name])):
        raise _build_error(archive, f"has two different members named {name!r}; create it again")


def _decode_name(entry: zipfile.ZipInfo) -> str:
    """Return the name of `entry`. macOS and Linux write UTF-8 without `UTF8_FLAG`, which zipfile reads as cp437."""
    if entry.flag_bits & UTF8_FLAG or (entry.filename.isascii() and b"up" not in entry.extra):
        return entry.filename
    with suppress(UnicodeError):
        stored_name = entry.filename.encode("cp437")
        return (_find_unicode_path(entry.extra, stored_name) or stored_name).decode().partition("\0")[0]
    return entry.filename


def _find_unicode_path(extra: bytes, stored_name: bytes) -> bytes | None:
    """Return the UTF-8 name that WinRAR and Info-ZIP add to `stored_name`, which is in a Windows code page."""
    offset = 0
    while offset + 4 <= len(extra):
        field_id, size = struct.unpack_from("<HH", extra, offset)
        value = extra[offset + 4 : offset + 4 + size]
        if field_id == UNICODE_PATH_FIELD and value[:5] == struct.pack("<BI", 1, zlib_ng.crc32(stored_name)):
            return value[5:]
        offset += 4 + size
    return None


def _build_error(archive: str, problem: str) -> UsageError:
    return UsageError(f"{paths.to_uri(archive)} {problem}")
