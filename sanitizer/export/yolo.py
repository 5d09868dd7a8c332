"""The Ultralytics YOLO exporter: `data.yaml`, `images/` and `labels/`, or class directories for classification."""

import shlex
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from sanitizer.arrays import BoolArray, FloatArray, IndexArray
from sanitizer.export.base import Exporter
from sanitizer.export.batch import ExportBatch
from sanitizer.export.boxes import ExportBoxes
from sanitizer.export.class_directories import ClassDirectories
from sanitizer.export.context import ExportContext, ExportFormat
from sanitizer.export.metadata import YOLO_POSE_KEYS, build_yolo_metadata
from sanitizer.export.names import group_by_role
from sanitizer.export.polygons import build_single_rings
from sanitizer.export.text import FRACTION_DECIMALS, cast_to_text, join_by_parent, join_columns

MIN_FRACTION = 1e-6  # a smaller value would be formatted with an exponent


class YoloExporter(Exporter):
    """Stages boxes, polygons, rotated boxes or keypoints according to the task, or else whole-image classes."""

    export_format = ExportFormat(
        "yolo", codecs=("jpeg", "png", "bmp", "webp", "tiff", "avif", "heic", "jpeg2000"), rewrites_jpegs=True
    )

    def __init__(self, context: ExportContext) -> None:
        super().__init__(context)
        summary = context.run.summary
        self._is_classification = context.task is None and bool(summary["classes"]) and summary["format"] != "pairs"
        if not self._is_classification:
            self.require_boxes()
        self._config_name = "data.yaml"
        self._class_directories = ClassDirectories(context)

    def add_batch(self, batch: ExportBatch) -> None:
        if self._is_classification:
            self._class_directories.add_batch(batch)
            return
        boxes, geometry = self._format_geometry(batch)
        labels = batch.join_box_texts(boxes, join_columns(boxes.class_indices, " ", geometry, "\n"))
        batch.stage_labels(f"labels/{batch.split_name}", ".txt", labels)
        batch.stage_images(f"images/{batch.split_name}")

    def finalize_export(self) -> None:
        if self._is_classification:
            self._class_directories.finalize_export()
            return
        warnings = self.context.warnings
        splits_by_role = group_by_role(self.context.split_names.values())
        config: dict[str, Any] = {"train": None, "val": None}
        for role, split_names in splits_by_role.items():
            if role:
                directories = [f"images/{split_name}" for split_name in split_names]
                config[role] = directories if len(directories) > 1 else directories[0]
        config["names"] = dict(enumerate(self.context.classes.values())) or {0: "0"}
        config |= build_yolo_metadata(self.context)
        self._write_config("data.yaml", config)
        if None in splits_by_role:
            message = f"data.yaml does not name the directories of {', '.join(splits_by_role[None])}."
            warnings.add_warning("split-unlisted", message)
        if "train" not in splits_by_role:
            warnings.add_warning("train-missing", "The run has no training split, so this export is for evaluation.")
            images = config["val"] or config["test"]
            self._write_config("evaluate.yaml", config | {"train": images, "val": images})
        elif "val" not in splits_by_role:
            warnings.add_warning(
                "val-missing",
                "Ultralytics needs a `val` split, and the run has none; train-only.yaml scores on the training set. "
                "--val-fraction 0.2 cuts one.",
            )
            self._write_config("train-only.yaml", config | {"val": config["train"]})

    def list_metadata(self) -> tuple[str, ...]:
        if self._is_classification:
            return ()
        return ("channels", *YOLO_POSE_KEYS, "categories.keypoints") if self.context.task == "pose" else ("channels",)

    def format_usage(self) -> str:
        if self._is_classification:
            return f"yolo classify train data={shlex.quote(self.context.dest)}"
        mode = "val" if self._config_name == "evaluate.yaml" else "train"
        return f"yolo {self.context.task} {mode} data={shlex.quote(self.context.get_dest_uri(self._config_name))}"

    def _write_config(self, name: str, config: dict[str, Any]) -> None:
        """Stage `config` as the document `name`. `format_usage` refers to the last one written."""
        # Without `path:`, Ultralytics resolves paths against the file's directory, so the export can be moved.
        self.staging.get_document(name).append_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        self._config_name = name

    def _format_geometry(self, batch: ExportBatch) -> tuple[ExportBoxes, pa.Array]:
        """Return the boxes to write, and for each the text that follows the class index on its line."""
        if self.context.task == "pose":
            boxes = batch.get_plain_boxes(supported_fields=("keypoints",))
            return boxes, join_columns(boxes.format_normalized_xywh(), " ", self._format_keypoints(batch, boxes))
        if self.context.task in ("segment", "obb"):
            boxes = batch.get_plain_boxes(supported_fields=("polygon",))
            return boxes, self._format_polygons(batch, boxes)
        boxes = batch.get_plain_boxes()
        if not self.context.boxes_only and (boxes.has_field("polygon") | boxes.has_field("keypoints")).any():
            self.context.warnings.add_warning(
                "task-detect",
                "The run's task is `detect`; to export more than boxes, repeat it with --set task=segment or pose.",
            )
        return boxes, boxes.format_normalized_xywh()

    def _format_keypoints(self, batch: ExportBatch, boxes: ExportBoxes) -> pa.Array:
        """Return the normalized keypoints of each box, clipped to the image."""
        keypoint_count, values_per_keypoint = self.context.run.summary["keypoint_shape"] or []  # set for every pose run
        points = boxes.get_keypoints(keypoint_count)
        fractions = points[..., :2] / boxes.image_size.T[:, None]
        points[..., :2] = fractions.clip(0, 1)
        was_clipped = np.asarray((np.abs(fractions - points[..., :2]) > MIN_FRACTION).any(axis=(1, 2)))
        batch.warn_boxes("keypoint-clipped", "had a keypoint outside the image, now on its edge", boxes, was_clipped)
        box_indices = np.repeat(np.arange(len(boxes)), keypoint_count * values_per_keypoint)
        return join_by_parent(box_indices, _format_fractions(points[..., :values_per_keypoint]), len(boxes), " ")

    def _format_polygons(self, batch: ExportBatch, boxes: ExportBoxes) -> pa.Array:
        """Return the normalized polygon of each box, or for the task `obb` its four corners."""
        box_indices, points = build_single_rings(boxes)
        fractions = points / boxes.image_size.T[box_indices]
        if self.context.task == "segment":
            message = "have an object without a polygon, whose box was written as its polygon"
            batch.warn_boxes("box-as-polygon", message, boxes, ~boxes.has_field("polygon"))
            message = "have an object with several polygons, which were joined into one"
            batch.warn_boxes("polygon-joined", message, boxes, boxes.count_polygon_rings() > 1)
            fractions = fractions.clip(0, 1)
        else:
            is_rejected = _is_rejected_by_ultralytics(box_indices, fractions, len(boxes))
            message = "had a rotated box so far outside that Ultralytics would drop the image; its corners were clipped"
            batch.warn_boxes("corners-clipped", message, boxes, is_rejected)
            fractions = np.where(is_rejected[box_indices, None], fractions.clip(0, 1), fractions)
        return join_by_parent(np.repeat(box_indices, 2), _format_fractions(fractions), len(boxes), " ")


def _is_rejected_by_ultralytics(box_indices: IndexArray, fractions: FloatArray, box_count: int) -> BoolArray:
    """Return which rotated boxes have an enclosing box whose center or size is more than 0.01 outside [0, 1]."""
    starts = np.searchsorted(box_indices, np.arange(box_count))
    min_corner = np.minimum.reduceat(fractions, starts)
    max_corner = np.maximum.reduceat(fractions, starts)
    is_outside = (np.abs((min_corner + max_corner) / 2 - 0.5) > 0.5099) | (max_corner - min_corner > 1.0099)
    return np.asarray(is_outside.any(axis=1))


def _format_fractions(fractions: FloatArray) -> pa.Array:
    rounded = np.round(fractions.ravel(), FRACTION_DECIMALS)
    return cast_to_text(np.where(np.abs(rounded) < MIN_FRACTION, 0, rounded))
