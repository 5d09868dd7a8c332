"""The reader of zips."""

from benchmarks.fuzz_parsers import Parser, parse_as_file
from sanitizer.errors import UsageError
from sanitizer.storage import paths
from sanitizer.storage.base import DamagedFileError, ReadRequest
from sanitizer.storage.local import LocalStore
from sanitizer.storage.zip.store import ZipStore
from tests.support.zips import create_zip

MEMBERS = {"a/b.txt": b"0 0.5 0.5 0.2 0.2\n" * 9, "a/": b"", "é.jpg": bytes(range(99)), "empty": b""}
MAX_FETCHED_BYTES = 1 << 20


def read_all_members(archive: str) -> None:
    """Read each member with `fetch` and with `read`, which inflate with different libraries."""
    store = ZipStore(LocalStore(), archive)
    for directory, names, sizes, versions in store.list_files([f"{archive}#"], True, lambda _: False):
        for name, size, version in zip(names, sizes, versions, strict=True):
            if size <= MAX_FETCHED_BYTES:
                path = paths.join(directory, name)
                buffer = bytearray(size)
                (error,) = store.fetch([ReadRequest(path, size, version)], [memoryview(buffer)])
                assert error is None or isinstance(error, DamagedFileError)
                assert store.read(path) == buffer or error


PARSERS = {
    "zip": Parser(
        parse_as_file("a.zip", read_all_members), [create_zip(MEMBERS, method) for method in (0, 8)], (UsageError,)
    )
}
