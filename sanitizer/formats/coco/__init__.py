"""COCO JSON documents."""

from sanitizer.formats.coco.reader import FORMAT

__all__ = ["FORMAT"]
