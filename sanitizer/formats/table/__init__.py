"""CSV, JSON Lines and Parquet tables of image paths and labels."""

from sanitizer.formats.table.reader import FORMAT

__all__ = ["FORMAT"]
