"""The `cvat` format: CVAT for images 1.1, an XML document with an `<image>` element for each image."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from sanitizer.errors import UsageError
from sanitizer.formats.labeling.document_reader import DocumentReader, Entry, Metadata, locate_in_subset
from sanitizer.formats.labeling.shapes import PlainBox, ShapeBuilder
from sanitizer.formats.labeling.values import (
    RecordError,
    describe_value,
    parse_class_name,
    parse_fields,
    parse_numbers,
    parse_points,
)
from sanitizer.formats.labeling.xml_stream import XmlStream
from sanitizer.formats.path_resolver import PathResolver

SIGNATURE = re.compile(r"<annotations>\s*<(?:version|meta|image\s)")
SHAPE_START = re.compile(r"<(?:box|polygon|ellipse|mask|points|polyline|cuboid|skeleton)\b")
UNSUPPORTED_TAGS = ("points", "polyline", "cuboid", "skeleton")
DEFAULT_SUBSET = "default"
FRAME_NAME = re.compile(r"frame_[0-9]+")
FRAME_EXTENSIONS = (".PNG", ".png", ".jpg")  # CVAT writes `.PNG`


def read_entries(path: str, resolver: PathResolver, metadata: Metadata) -> Iterator[Entry]:
    task_subset = None
    number = 0
    for tag, attributes, text in XmlStream(path).iter_children():
        if tag == "meta":
            task_subset = _read_meta(path, text, metadata)
        elif tag == "track":
            raise UsageError(f"{path} has video tracks; export the task as `CVAT for images 1.1`")
        elif tag == "image":
            number += 1
            subset = attributes.get("subset") or task_subset
            image = _locate_image(resolver, subset, attributes.get("name", ""))
            split = None if subset == DEFAULT_SUBSET else subset
            yield Entry(number, text, image, split, bool(SHAPE_START.search(text)), _list_tags(text))


def _locate_image(resolver: PathResolver, subset: str | None, name: str) -> str:
    """Return the raw path of the image `name`. The name of a video frame lacks the extension of its file."""
    names = [name + extension for extension in FRAME_EXTENSIONS] if FRAME_NAME.fullmatch(name) else [name]
    raw_paths = [locate_in_subset(resolver, subset, entry) if subset and entry else entry for entry in names]
    return next(filter(resolver.find_file_directory, raw_paths[1:]), raw_paths[0])


def _read_meta(path: str, text: str, metadata: Metadata) -> str | None:
    """Add the labels to `metadata`, except the points of skeletons. Return the subset of a task or job."""
    try:
        meta = _parse_element(text)
        labels = [label for label in meta.iterfind("*/labels/label") if not label.findtext("parent")]
        names = [parse_class_name(label.findtext("name")) for label in labels]
    except RecordError as error:
        raise UsageError(f"<meta> in {path} is malformed: {error}") from None
    metadata.classes = dict(enumerate(dict.fromkeys([*metadata.classes.values(), *names])))
    return meta.findtext("*/subset") or None


def _list_tags(text: str) -> list[str]:
    with suppress(RecordError):  # the worker that parses the record reports the error
        if "<tag" in text:
            return [parse_class_name(tag.get("label")) for tag in _parse_element(text).findall("tag")]
    return []


def _parse_element(text: str) -> ElementTree.Element:
    """Parse a text from `XmlStream`, which has limited its size and depth, and refused entities."""
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise RecordError(f"its XML cannot be parsed ({error})") from None


def add_record(builder: ShapeBuilder, text: str) -> None:
    image = _parse_element(text)
    builder.set_declared_size(image.get("width"), image.get("height"))
    if builder.add_plain_boxes(map(_read_plain_box, image)):
        return
    builder.add_shapes(enumerate((element for element in image if element.tag != "tag"), 1), _add_shape)
    builder.add_tags([tag.get("label") for tag in image.findall("tag")])


def _read_plain_box(element: ElementTree.Element) -> PlainBox:
    fields = element.attrib
    if element.tag != "box" or "rotation" in fields:
        raise RecordError("it is not a plain box")
    return fields["label"], (float(fields["xtl"]), float(fields["ytl"]), float(fields["xbr"]), float(fields["ybr"]))


def _add_shape(builder: ShapeBuilder, element: ElementTree.Element) -> None:
    fields = element.attrib
    label = fields.get("label")
    (degrees,) = parse_fields(fields, "rotation") if "rotation" in fields else (0.0,)
    if element.tag == "box":
        builder.add_box(label, parse_fields(fields, "xtl", "ytl", "xbr", "ybr"), degrees)
    elif element.tag == "polygon":
        builder.add_polygon(label, [parse_points([point.split(",") for point in fields.get("points", "").split(";")])])
    elif element.tag == "ellipse":
        builder.add_ellipse(label, parse_fields(fields, "cx", "cy"), parse_fields(fields, "rx", "ry"), degrees)
    elif element.tag == "mask":
        runs = parse_numbers(fields.get("rle", "").split(","), "the runs")
        builder.add_mask(label, runs, parse_fields(fields, "left", "top", "width", "height"))
    elif element.tag in UNSUPPORTED_TAGS:
        builder.report_shape(element.tag, label)
    else:
        raise RecordError(f"the element {describe_value(element.tag)} is unknown")


READER = DocumentReader("cvat", (".xml",), SIGNATURE, read_entries, add_record)
FORMAT = READER.create_format()
