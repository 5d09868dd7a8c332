"""Inferring the split of a shard from its path, as the Hugging Face Hub and TFDS lay shards out."""

import re

from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.storage import paths

# In these names the split may be any word: `data/extra-00000-of-00002.parquet`, `svhn-extra.tfrecord-00000-of-00008`.
SPLIT_IN_SHARD_PATH = re.compile(
    r"(?:.*/)?data/([^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*\.parquet|(?:.*/)?\w+-(\w+)\.tfrecord-[0-9]{5}-of-[0-9]{5}"
)


def infer_shard_split(path: str, root: str) -> str | None:
    """Return the split in the nearest directory of `path` below `root`, or else in its name, or else in `root`."""
    if match := SPLIT_IN_SHARD_PATH.fullmatch(path):
        return match[1] or match[2]
    directory_names = paths.make_relative(paths.get_parent(path), root).split("/")
    for name in (*reversed(directory_names), paths.get_name(path), paths.get_name(root)):
        if split := next(filter(SPLIT_NAME.fullmatch, reversed(re.split(r"[-_. ]", name))), None):
            return split
    return None
