"""Lets numba load kernels that were compiled into a package which is now read-only, as in the container image.

numba ignores a cache that it cannot write to. With this locator named in `NUMBA_CACHE_LOCATOR_CLASSES`, the writable
`NUMBA_CACHE_DIR` starts with links to the package's own cache. A kernel that is not there, such as one for another
CPU, is compiled and cached as usual.
"""

from contextlib import suppress
from pathlib import Path

from numba.core.caching import UserProvidedCacheLocator


class PrecompiledCacheLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Links the package's cache files for a source file into that file's writable cache directory."""

    def ensure_cache_path(self) -> None:
        super().ensure_cache_path()
        source = Path(self._py_file)
        # Sorted, so that machine code (.nbc) is linked before the index (.nbi) that refers to it.
        for cache_file in sorted(source.with_name("__pycache__").glob(f"{source.stem}.*.nb[ci]")):
            with suppress(FileExistsError):
                Path(self.get_cache_path(), cache_file.name).symlink_to(cache_file)


if __name__ == "__main__":  # the Dockerfile runs this to compile every kernel
    from sanitizer.decode.cpu import CpuDecoder
    from sanitizer.model import DecodeOptions

    CpuDecoder(DecodeOptions()).run_self_test(thorough=True)
