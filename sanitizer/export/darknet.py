"""The Darknet exporter: `obj.data`, an image list for each split, and labels beside the images, as all forks expect."""

import shlex

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.export.base import Exporter
from sanitizer.export.batch import ExportBatch
from sanitizer.export.context import ExportContext, ExportFormat
from sanitizer.export.names import group_by_role
from sanitizer.export.text import join_columns, to_single_line
from sanitizer.formats.darknet import MAX_BOXES

LIST_NAME_BY_ROLE = {"train": "train", "val": "valid", "test": "test"}
# Darknet derives a label's path by replacing the first occurrence of these substrings in the image's path, which
# fails for names such as `a.jpg.rf.jpg` and `straw.jpg`.
NAME_REPLACEMENTS = {".": "_", "images": "Images", "raw": "Raw", "JPEGImages": "JpegImages"}


class DarknetExporter(Exporter):
    """Stages plain boxes, with the images and labels of each split in `obj/SPLIT/`."""

    export_format = ExportFormat("darknet", codecs=("jpeg", "png", "bmp", "pnm", "tiff"), requires_plain_names=True)

    def __init__(self, context: ExportContext) -> None:
        super().__init__(context)
        self.require_boxes()

    def escape_names(self, names: pa.Array) -> pa.Array:
        for substring, replacement in NAME_REPLACEMENTS.items():
            names = pc.replace_substring(names, substring, replacement)
        return names

    def add_batch(self, batch: ExportBatch) -> None:
        directory = "obj/" + self.escape_names(pa.array([batch.split_name]))[0].as_py()
        boxes = batch.get_plain_boxes()
        lines = join_columns(boxes.class_indices, " ", boxes.format_normalized_xywh(), "\n")
        batch.stage_labels(directory, ".txt", batch.join_box_texts(boxes, lines))
        # The paths are relative so that DEST's own name is exposed neither to Darknet's substring replacement nor to
        # the shell command in which Darknet embeds a path.
        image_paths = batch.stage_images(directory)
        self.staging.get_document(self._get_list_path(batch.split_name)).append_text(join_columns(image_paths, "\n"))
        message = f"have over {MAX_BOXES} boxes; raise `max=` in the cfg's last layers"
        batch.warn_samples("too-many-boxes", message, batch.count_boxes(boxes) > MAX_BOXES)
        batch.warn_exif_orientation("only Darknet built with OpenCV applies")

    def finalize_export(self) -> None:
        classes = self.context.classes
        documents = self.staging.list_documents()
        list_lines = [f"{name} = {name}.txt\n" for name in LIST_NAME_BY_ROLE.values() if f"{name}.txt" in documents]
        data_lines = [f"classes = {len(classes)}\n", *list_lines, "names = obj.names\n", "backup = .\n"]
        self.staging.get_document("obj.data").append_text("".join(data_lines))
        name_lines = [f"{to_single_line(name) or class_id}\n" for class_id, name in classes.items()]
        self.staging.get_document("obj.names").append_text("".join(name_lines))
        if unlisted_splits := group_by_role(self.context.split_names.values()).get(None):
            message = f"obj.data does not name the lists of {', '.join(unlisted_splits)}."
            self.context.warnings.add_warning("split-unlisted", message)

    def format_usage(self) -> str:
        return f"cd {shlex.quote(self.context.dest)} && darknet detector train obj.data YOUR.cfg"

    def _get_list_path(self, split_name: str) -> str:
        """Return the image list of a split. Splits that have the same role share one list."""
        splits_by_role = group_by_role(self.context.split_names.values())
        role = next(role for role, split_names in splits_by_role.items() if split_name in split_names)
        return f"{LIST_NAME_BY_ROLE[role] if role else split_name}.txt"
