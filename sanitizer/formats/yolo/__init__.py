"""Ultralytics YOLO datasets."""

from sanitizer.formats.yolo.reader import FORMAT

__all__ = ["FORMAT"]
