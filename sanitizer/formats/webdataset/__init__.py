"""WebDataset tar shards."""

from sanitizer.formats.webdataset.reader import FORMAT

__all__ = ["FORMAT"]
