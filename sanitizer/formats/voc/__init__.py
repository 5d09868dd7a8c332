"""Pascal VOC XML annotations."""

from sanitizer.formats.voc.reader import FORMAT

__all__ = ["FORMAT"]
