"""Assigns roles to the columns of a shard, by their types and names."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from sanitizer.formats.box_columns import BOX_LIKE_NAME
from sanitizer.formats.container_records import RecordLabel
from sanitizer.formats.huggingface.class_labels import FieldPath
from sanitizer.formats.objects import BOX_KEYS, CLASS_KEYS, FIELD_KEYS

ROLES = ("image", "class", "objects", "caption")
IMAGE_NAMES = ("image", "img", "pixel_values", "jpg", "png", "webp", "image_bytes")
CLASS_NAMES = ("label", "labels", "class", "cls", "category", "class_name", "class_id")
CAPTION_NAMES = ("caption", "captions", "text", "prompt", "txt", "other_captions")
# `Audio`, `Video` and `Pdf` features are stored like `Image`.
OTHER_MEDIA_NAME = re.compile(r"(?i)audio|video|pdf|speech|wav")
LABEL_LIKE_NAME = re.compile(r"(?i)label|mask|keypoint")


class Columns(NamedTuple):
    """The names of the columns that are read."""

    images: list[str]
    """The first has the sample's image, and any other a mask or a target."""
    image_class: str | None
    objects: str | None
    object_lists: list[str]
    """The parallel lists that a shard has in place of `objects`."""
    captions: list[str]
    class_path: FieldPath
    """The field whose classes are those of the dataset."""
    unread: list[str]

    @property
    def label_names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.image_class, self.objects, *self.object_lists, *self.captions])))

    def build_label(self, row: dict[str, Any]) -> RecordLabel:
        """`row` has the values of `label_names`."""
        label = RecordLabel()
        if self.image_class:
            label["image_class"] = row[self.image_class]
        if self.objects:
            label["objects"] = row[self.objects]
        elif self.object_lists:
            objects = {name: row[name] for name in self.object_lists}
            boxes = objects[self.object_lists[0]]
            is_single_box = bool(boxes) and type(boxes[0]) in (int, float)
            label["objects"] = [objects] if is_single_box else objects
        if self.captions:
            label["captions"] = [row[name] for name in self.captions]
        if self.unread:
            label["unread_fields"] = self.unread
        return label


def list_binary_columns(schema: pa.Schema) -> list[str]:
    """Return the columns of bytes and of `{bytes, path}` structs."""
    return [field.name for field in schema if _is_binary(field.type) or _has_bytes_field(field.type)]


def list_image_columns(schema: pa.Schema, configured_name: str | None = None) -> list[str]:
    """Return the binary columns that are named like images, and then the other `{bytes, path}` columns."""
    names = list_binary_columns(schema)
    preferred_names = [name for name in (configured_name or "image", *IMAGE_NAMES) if name in names]
    other_names = [
        name for name in names if _has_bytes_field(schema.field(name).type) and not OTHER_MEDIA_NAME.search(name)
    ]
    return list(dict.fromkeys([*preferred_names, *other_names]))


def assign_columns(schema: pa.Schema, labeled_paths: Collection[FieldPath], name_by_role: Mapping[str, str]) -> Columns:
    """`labeled_paths` are the `ClassLabel` fields, and `name_by_role` is the setting `table.columns`."""
    images = list_image_columns(schema, name_by_role.get("image"))
    types = {field.name: field.type for field in schema if field.name not in images}
    field_names = {name: _list_field_names(data_type) for name, data_type in types.items()}

    def select_names(role: str, candidates: Iterable[str]) -> list[str]:
        return [name for name in ([name_by_role[role]] if role in name_by_role else candidates) if name in types]

    box_columns = [name for name in ("objects", *types) if set(field_names.get(name, ())) & set(BOX_KEYS)]
    objects = next(iter(select_names("objects", box_columns)), None)
    object_lists = []
    image_class = None
    class_path: FieldPath = ()
    if objects:
        class_path = (objects, *[key for key in CLASS_KEYS if key in field_names[objects]][:1])
    elif any(key in types and _get_item_type(types[key]) != types[key] for key in BOX_KEYS):
        object_lists = [name for keys in FIELD_KEYS for name in [key for key in keys if key in types][:1]]
        class_path = tuple(name for name in object_lists if name in CLASS_KEYS)
    else:
        labeled_names = [name for name in types if (name,) in labeled_paths]
        plain_names = [name for name in CLASS_NAMES if name in types and _is_class_type(_get_item_type(types[name]))]
        candidates = [*filter(labeled_names.__contains__, plain_names), *labeled_names, *plain_names]
        class_path = tuple(select_names("class", candidates)[:1])
        image_class = next(iter(class_path), None)
    captions = select_names("caption", [name for name in CAPTION_NAMES if not field_names.get(name)])
    read_names = {image_class, objects, *object_lists, *captions}
    unread = [
        name
        for name in types
        if name not in read_names and (BOX_LIKE_NAME.search(name) or LABEL_LIKE_NAME.search(name))
    ]
    return Columns(images, image_class, objects, object_lists, captions, class_path, [*images[1:], *unread])


def _get_item_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type of the values of a list or dictionary type, or else `data_type`."""
    return getattr(data_type, "value_type", data_type)


def _list_field_names(data_type: pa.DataType) -> list[str]:
    """Return the field names of a struct or of a list of structs."""
    item_type = _get_item_type(data_type)
    return item_type.names if pa.types.is_struct(item_type) else []


def _is_binary(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _has_bytes_field(data_type: pa.DataType) -> bool:
    """A struct whose images are all paths may have `bytes` of the null type."""
    index = data_type.get_field_index("bytes") if pa.types.is_struct(data_type) else -1
    return index >= 0 and (_is_binary(data_type[index].type) or pa.types.is_null(data_type[index].type))


def _is_class_type(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or data_type in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_())
