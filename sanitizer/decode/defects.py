"""The exceptions with which a decoder reports an unusable image, one for each `Defect` of content."""

from typing import ClassVar

from sanitizer.model import Defect, ImageFacts


class BadImageError(Exception):
    """A defect of the image. It is stored in `ImageFacts`, with the message as `detail`, and never stops a run."""

    defect: ClassVar[Defect]


class NotAnImageError(BadImageError):
    """The file has the signature of no known codec."""

    defect = Defect.NOT_AN_IMAGE


class CorruptError(BadImageError):
    """The file is truncated or damaged."""

    defect = Defect.CORRUPT


class UnsupportedError(BadImageError):
    """The file may be valid, but OpenCV or Pillow cannot load it as a still image."""

    defect = Defect.UNSUPPORTED


class OverLimitError(BadImageError):
    """The image exceeds a size limit, so it is not decoded."""

    defect = Defect.OVER_LIMIT


def check_declared_size(facts: ImageFacts, width: int, height: int, max_pixels: int) -> None:
    """Store the size from a header in `facts`, and raise `OverLimitError` if it exceeds `max_pixels`."""
    facts.width = width
    facts.height = height
    if width * height > max_pixels:
        raise OverLimitError
