"""Finding the items whose range of strings overlaps a given range."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Generic, TypeVar

Item = TypeVar("Item")


class RangeIndex(Generic[Item]):
    """`get_range` returns the first and the last string of an item. Both belong to its range."""

    def __init__(self, items: Iterable[Item], get_range: Callable[[Item], tuple[str, str]]) -> None:
        self._get_range = get_range
        self.items = sorted(items, key=get_range)
        self._firsts = [get_range(item)[0] for item in self.items]
        self._max_lasts = list(accumulate((get_range(item)[1] for item in self.items), max))

    def find_overlapping(self, first: str, last: str) -> list[Item]:
        candidates = self.items[bisect_left(self._max_lasts, first) : bisect_right(self._firsts, last)]
        return [item for item in candidates if first <= self._get_range(item)[1]]
