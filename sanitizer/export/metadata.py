"""Translates between formats the source metadata that only trainers use, and warns about what a format cannot store."""

import json
from collections.abc import Collection
from typing import Any

import pyarrow.compute as pc

from sanitizer.export.context import ExportContext

YOLO_POSE_KEYS = ("flip_idx", "kpt_names", "kpt_oks_sigmas")
COCO_POSE_FIELDS = ("keypoints", "skeleton")


def build_yolo_metadata(context: ExportContext) -> dict[str, Any]:
    """Return the entries of data.yaml other than the splits and `names`."""
    extras = context.run.summary["extras"]
    metadata = {"channels": extras.get("channels")}
    if context.task == "pose":
        metadata["kpt_shape"] = context.run.summary["keypoint_shape"]
        metadata |= {key: extras.get(key) for key in YOLO_POSE_KEYS}
        if not isinstance(metadata["kpt_names"], list):  # a mapping is keyed by class id, and those are renumbered
            names_by_class = [_get_keypoint_names(context, class_id) for class_id in context.classes]
            metadata["kpt_names"] = {index: names for index, names in enumerate(names_by_class) if names}
    return {key: value for key, value in metadata.items() if value}


def build_coco_categories(context: ExportContext, keypoint_count: int) -> list[dict[str, Any]]:
    """Return the `categories` entries. `keypoint_count` is 0 if the export has no keypoints."""
    categories = []
    for class_id, name in context.classes.items():
        fields = _get_category_fields(context, class_id)
        category = {"id": class_id, "name": name} | {key: fields[key] for key in fields if key not in COCO_POSE_FIELDS}
        if keypoint_count:
            category["keypoints"] = _get_keypoint_names(context, class_id) or list(map(str, range(keypoint_count)))
            category["skeleton"] = fields.get("skeleton", [])
        categories.append(category)
    return categories


def warn_omitted_metadata(context: ExportContext, preserved_names: Collection[str]) -> None:
    """Warn about the source metadata that is not in `preserved_names`.

    A name is a key of the summary's `extras`, `images` for all image fields, or `categories.FIELD` for one category
    field. `categories` covers all category fields except `COCO_POSE_FIELDS`.
    """
    extras = context.run.summary["extras"]
    fields = {field for entry in extras.get("categories", {}).values() for field, value in entry.items() if value}
    source_names = {*extras, *(f"categories.{field}" for field in fields)} - {"categories"}
    pose_names = {*YOLO_POSE_KEYS, *(f"categories.{field}" for field in COCO_POSE_FIELDS)}
    omitted_names = [
        name
        for name in sorted(source_names)
        if name not in preserved_names and (name in pose_names or name.partition(".")[0] not in preserved_names)
        if not (context.boxes_only and name in pose_names)
    ]
    if "images" not in preserved_names:
        omitted_names += _list_image_fields(context)
    if omitted_names:
        message = f"This format cannot store the source's {', '.join(omitted_names)}."
        context.warnings.add_warning("metadata-left-out", message)


def _get_category_fields(context: ExportContext, class_id: int) -> dict[str, Any]:
    fields: dict[str, Any] = context.run.summary["extras"].get("categories", {}).get(str(class_id), {})
    return fields


def _get_keypoint_names(context: ExportContext, class_id: int) -> Any:
    """Return the keypoint names of a class, from YOLO's `kpt_names` or else from its COCO category."""
    names = context.run.summary["extras"].get("kpt_names")
    if isinstance(names, dict):
        names = names.get(str(class_id))
    return names or _get_category_fields(context, class_id).get("keypoints")


def _list_image_fields(context: ExportContext) -> list[str]:
    """Return `images.FIELD` for each image field of the source.

    One image per partition is inspected, since all images of a document have the same fields.
    """
    fields = set()
    for partition in context.run.parts("manifest", ["image_id", "image_fields"]):
        if partition["image_id"].null_count < len(partition):
            fields.add("id")
        for text in pc.drop_null(partition["image_fields"])[:1].to_pylist():
            fields.update(json.loads(text))
    return [f"images.{field}" for field in sorted(fields)]
