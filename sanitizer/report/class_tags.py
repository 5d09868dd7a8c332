"""Positions the class names of a figure's shapes so that no two overlap. Coordinates are pixels of the view."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from sanitizer.text import shorten_text

BASE_VIEW_SIDE = 256
BASE_FONT_SIZE = 10
BASE_TAG_COUNT = 6
MAX_TAG_LENGTH = 18
CHARACTER_WIDTH = 0.6  # of a monospaced font, as a fraction of its size
LINE_HEIGHT = 1.3


class TagRequest(NamedTuple):
    """A shape that should get a tag."""

    text: str
    color: str
    area: float
    anchors: Sequence[Sequence[float]]
    """The points at which the tag can touch the shape: one at its top, and one at its bottom."""


class ClassTag(NamedTuple):
    """A class name in a filled rectangle, whose top left corner is `x`, `y`."""

    text: str
    color: str
    font_size: int
    x: int
    y: int
    width: int
    height: int

    def overlaps_tag(self, other: "ClassTag") -> bool:
        is_beside = self.x + self.width <= other.x or other.x + other.width <= self.x
        return not is_beside and abs(self.y - other.y) < self.height


def position_tags(requests: Sequence[TagRequest], view_size: tuple[int, int]) -> list[ClassTag]:
    """Return a tag for each request that has a free position. In a crowded view, each class gets at most one."""
    magnification = max(view_size) / BASE_VIEW_SIDE
    font_size = round(BASE_FONT_SIZE * magnification**0.4)
    max_tag_count = round(BASE_TAG_COUNT * magnification)
    tags: list[ClassTag] = []
    remaining = sorted(requests, key=lambda request: -request.area)
    # The first pass tags each class once, so that a frequent class does not displace the others.
    for allows_repeats in (False, True)[: 2 if len(requests) <= max_tag_count else 1]:
        skipped = []
        for request in remaining:
            # A repeated name has only the first position, since the others can cover its shape.
            candidates = list(_iter_candidates(request, font_size, view_size))[: 1 if allows_repeats else None]
            if not allows_repeats and any(tag[:2] == candidates[0][:2] for tag in tags):
                skipped.append(request)
            elif free := [candidate for candidate in candidates if not any(map(candidate.overlaps_tag, tags))]:
                tags.append(free[0])
            if len(tags) == 2 * max_tag_count:
                return tags
        remaining = skipped
    return tags


def _iter_candidates(request: TagRequest, font_size: int, view_size: tuple[int, int]) -> Iterator[ClassTag]:
    """Yield the tag outside and then inside the shape, at its top and then at its bottom, moved into the view."""
    text = shorten_text(request.text, MAX_TAG_LENGTH)
    column_count = sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
    width = round((column_count + 1) * CHARACTER_WIDTH * font_size)
    height = round(LINE_HEIGHT * font_size)
    top, bottom = request.anchors
    for (x, y), line_offset in ((top, -1), (top, 0), (bottom, 0), (bottom, -1), (top, 1)):
        x = max(min(x, view_size[0] - width), 0)
        y = max(min(y + line_offset * height, view_size[1] - height), 0)
        yield ClassTag(text, request.color, font_size, round(x), round(y), width, height)
