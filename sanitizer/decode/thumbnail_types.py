"""The thumbnail request and result that the report exchanges with the decoder process. It imports no decoder."""

from typing import NamedTuple

MAX_THUMBNAIL_SIDE = 256


class ThumbnailRequest(NamedTuple):
    """The parameters of `thumbnails.create_thumbnail`."""

    orientation: int | None
    """The measured orientation, so that boxes align. None if the file was too damaged to determine it."""
    max_pixels: int
    max_side: int = MAX_THUMBNAIL_SIDE


class Thumbnail(NamedTuple):
    """An upright JPEG, with no side over the request's `max_side`."""

    jpeg: bytes
    width: int
    height: int
