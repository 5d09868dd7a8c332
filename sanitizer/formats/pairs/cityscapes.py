"""Choosing among the renderings of each Cityscapes annotation, which lie side by side in `gtFine`."""

import re
from collections.abc import Sized

from sanitizer.formats.catalog import Catalog

RENDERING_SUFFIX = r"_gt(?:Fine|Coarse)_([A-Za-z]+)$"
"""Valid both in Python and in DuckDB. Its group is the name of the rendering."""
IMAGE_SUFFIX = "_leftImg8bit$"
TRAIN_IDS = "labelTrainIds"
LABEL_IDS = "labelIds"
LABEL_ID_COUNT = 34
UNLABELED_SPLIT = "test"  # its annotations are withheld, so every pixel of its `labelTrainIds` is 255
HAS_TRAIN_IDS_QUERY = f"SELECT 1 FROM files WHERE ends_with(stem, '_{TRAIN_IDS}') AND is_image(extension) LIMIT 1"


def choose_rendering(catalog: Catalog, suffix: str | None, classes: Sized) -> str:
    """Return the rendering that the setting `suffix` names, or else the one that trainers read.

    That is `labelTrainIds` if `catalog` has any such file, unless `classes` is long enough to name all `labelIds`.
    """
    if match := re.search(RENDERING_SUFFIX, suffix or ""):
        return match[1]
    has_train_ids = catalog.db.execute(HAS_TRAIN_IDS_QUERY).fetchall()
    return TRAIN_IDS if has_train_ids and len(classes) < LABEL_ID_COUNT else LABEL_IDS
