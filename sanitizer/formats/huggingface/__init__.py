"""Hugging Face Parquet shards with embedded images."""

from sanitizer.formats.huggingface.reader import FORMAT

__all__ = ["FORMAT"]
