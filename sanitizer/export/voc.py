"""The Pascal VOC exporter: `Annotations/`, `JPEGImages/` and a list of image ids for each split."""

from xml.sax.saxutils import escape

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import to_bool_array
from sanitizer.export.base import Exporter
from sanitizer.export.batch import ExportBatch
from sanitizer.export.boxes import ExportBoxes
from sanitizer.export.context import ExportContext, ExportFormat
from sanitizer.export.text import format_rows, join_columns, round_pixels, to_single_line

ANNOTATION_TEMPLATE = """\
<annotation>
  <folder>JPEGImages</folder>
  <filename>$file_name</filename>
  <size><width>$width</width><height>$height</height><depth>$depth</depth></size>
$objects</annotation>
"""
OBJECT_TEMPLATE = """\
  <object>
    <name>$name</name>
    <pose>Unspecified</pose>
    <truncated>0</truncated>
    <difficult>$difficult</difficult>
    <bndbox><xmin>$left</xmin><ymin>$top</ymin><xmax>$right</xmax><ymax>$bottom</ymax></bndbox>
  </object>
"""


class VocExporter(Exporter):
    """Stages one XML annotation file per image. Crowd regions are marked `difficult`."""

    export_format = ExportFormat(
        "voc",
        requires_plain_names=True,
        has_shared_directory=True,
        supports_difficult=True,
        keeps_class_ids=True,  # only class names are written, so nothing is renumbered
    )

    def __init__(self, context: ExportContext) -> None:
        super().__init__(context)
        self.require_boxes()

    def add_batch(self, batch: ExportBatch) -> None:
        boxes = batch.get_plain_boxes(supported_fields=("crowd",))
        batch.warn_boxes("crowd-as-difficult", "have a crowd region, marked `difficult`", boxes, boxes.is_crowd)
        annotations = format_rows(
            ANNOTATION_TEMPLATE,
            file_name=batch.file_names,
            width=batch["width"],
            height=batch["height"],
            depth=batch["channels"].fill_null(3),
            objects=batch.join_box_texts(boxes, self._format_objects(boxes)),
        )
        batch.stage_labels("Annotations", ".xml", annotations)
        batch.stage_images("JPEGImages")
        image_set = self.staging.get_document(f"ImageSets/Main/{batch.split_name}.txt")
        image_set.append_text(join_columns(batch["stem"], "\n"))
        message = "are not JPEGs, so loaders that add `.jpg` to an id will not find them"
        batch.warn_samples("not-jpeg", message, to_bool_array(pc.not_equal(batch["codec"], "jpeg")))
        batch.warn_exif_orientation("torchvision's VOCDetection ignores")

    def finalize_export(self) -> None:
        names = self._list_class_names()
        self.staging.get_document("classes.txt").append_text("".join(f"{name}\n" for name in dict.fromkeys(names)))
        if len(set(names)) < len(names):
            message = "VOC identifies classes by name, so classes with the same name were merged."
            self.context.warnings.add_warning("classes-merged", message)

    def format_usage(self) -> str:
        return f"give your trainer {self.context.get_dest_uri('')} as its VOC root"

    def _format_objects(self, boxes: ExportBoxes) -> pa.Array:
        """Return the `<object>` element of each box."""
        class_names = pa.array([escape(name) for name in self._list_class_names()], pa.string())
        left, top = round_pixels(boxes.min_corner)
        right, bottom = round_pixels(boxes.max_corner)
        return format_rows(
            OBJECT_TEMPLATE,
            name=class_names.take(boxes.class_indices),
            difficult=(boxes.is_crowd | boxes.is_difficult).astype(np.int8),
            left=left,
            top=top,
            right=right,
            bottom=bottom,
        )

    def _list_class_names(self) -> list[str]:
        return [to_single_line(name) or str(class_id) for class_id, name in self.context.classes.items()]
