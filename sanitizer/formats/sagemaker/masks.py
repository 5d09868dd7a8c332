"""The results of Ground Truth's semantic segmentation jobs: the path of a mask, and its `internal-color-map`."""

import re
from collections.abc import Iterator
from typing import Any

from sanitizer.formats.pairs.class_tables import pack_color
from sanitizer.formats.path_resolver import PathResolver, get_ancestors, resolve_images_option
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

HEX_COLOR = re.compile("#[0-9A-Fa-f]{6}")


def create_mask_resolver(manifest: str, images_option: str | None, findings: list[DatasetFinding]) -> PathResolver:
    """Return a resolver for the masks of `manifest`.

    A job writes them to `JOB/annotations`, and its manifest to `JOB/manifests/output`.
    """
    directories = get_ancestors(paths.get_parent(manifest), 2)
    if images_root := resolve_images_option(images_option):
        directories += get_ancestors(images_root, 1)
    return PathResolver(directories, directories, findings)


def read_color_map(metadata: dict[str, Any]) -> Iterator[tuple[str, Any, int | None]]:
    """Yield the id and the name of each class as written, and its `pack_color` if it has a color."""
    color_map = metadata.get("internal-color-map")
    for class_id, entry in color_map.items() if isinstance(color_map, dict) else ():
        if isinstance(entry, dict):
            color = HEX_COLOR.fullmatch(str(entry.get("hex-color")))
            yield class_id, entry.get("class-name"), pack_color(*bytes.fromhex(color[0][1:])) if color else None
