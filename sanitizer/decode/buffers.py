"""Scratch arrays that are reused across images, because a new array incurs a page fault for every 4 kB."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class BufferPool:
    """Named arrays that only grow. `get_capacity` maps a requested size to the size to allocate."""

    def __init__(
        self,
        allocate: Callable[[int, type], NDArray[Any]] = np.zeros,
        get_capacity: Callable[[int], int] = lambda size: size + size // 4,
    ) -> None:
        self._allocate = allocate
        self._get_capacity = get_capacity
        self._arrays: dict[str, NDArray[Any]] = {}

    def get_array(self, name: str, size: int, dtype: type) -> NDArray[Any]:
        """Return `size` elements of the array `name`, with arbitrary contents. Each name must keep one `dtype`."""
        array = self._arrays.get(name)
        if array is None or array.size < size:
            array = self._arrays[name] = self._allocate(self._get_capacity(size), dtype)
        return array[:size]

    def clear(self) -> None:
        self._arrays.clear()
