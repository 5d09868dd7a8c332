"""The dataset of the `zip` row of `benchmarks.formats`."""

import zipfile
from pathlib import Path


def write_zip(root: Path, path: Path) -> Path:
    """Write the YOLO dataset `root` to the zip `path`, once. Every member is deflated, which is the slower case."""
    if not path.exists():
        partial_path = path.with_suffix(".partial")
        with zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted([*root.glob("*.yaml"), *root.glob("images/*/*"), *root.glob("labels/*/*")]):
                archive.write(file, file.relative_to(root))
        partial_path.replace(path)
    return path
