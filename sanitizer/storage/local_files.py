"""The errors, versions and descriptors of local files."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sanitizer.errors import AccessDeniedError, InfrastructureError, NotFoundError, SanitizerError, UsageError
from sanitizer.storage import paths

NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
ERROR_TYPE_BY_ERRNO: dict[int | None, type[SanitizerError]] = {
    **dict.fromkeys(NOT_FOUND_ERRNOS, NotFoundError),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), AccessDeniedError),
    **dict.fromkeys((errno.EISDIR, errno.EEXIST), UsageError),
}


def translate_os_error(error: OSError, operation: str, path: str) -> SanitizerError:
    return ERROR_TYPE_BY_ERRNO.get(error.errno, InfrastructureError)(
        f"cannot {operation} {paths.to_uri(path)}: {error.strerror}"
    )


@contextmanager
def translate_os_errors(operation: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise translate_os_error(error, operation, path) from error


def format_version(status: os.stat_result) -> str:
    """Return a file's version: its mtime, ctime and inode.

    A tool can restore the mtime after a rewrite, but not the ctime. Renaming a directory changes neither of them
    for the files in it, so only the inode distinguishes two files that were written in the same clock tick.
    """
    return "%x-%x-%x" % (status.st_mtime_ns, status.st_ctime_ns, status.st_ino)  # noqa: UP031 (twice as fast)


@contextmanager
def open_descriptor(path: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
