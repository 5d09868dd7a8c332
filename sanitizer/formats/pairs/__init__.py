"""Image and mask pairs, or input and target pairs."""

from sanitizer.formats.pairs.reader import FORMAT

__all__ = ["FORMAT"]
