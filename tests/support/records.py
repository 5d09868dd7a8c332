"""Writing Parquet shards and TFRecord files."""

import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq

from sanitizer.formats.tfrecord.framing import compute_checksum
from sanitizer.formats.tfrecord.messages import Example

FEATURE_KINDS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def encode_shard(images, features=None, row_group_size=None, **columns):
    """Return a Parquet file. `features` is the schema metadata of `datasets`."""
    table = pa.table({"image": [{"bytes": image, "path": "a.jpg"} for image in images], **columns})
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(metadata), sink, row_group_size=row_group_size, compression="none")
    return sink.getvalue().to_pybytes()


def build_class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def encode_example(features):
    """Return a `tf.train.Example`. Each value of `features` is a list, or its only item."""
    example = Example()
    for name, value in features.items():
        feature = example.features.feature.add(key=name.encode()).value
        if values := value if type(value) is list else [value]:
            getattr(feature, FEATURE_KINDS[type(values[0])]).value.extend(values)
    return example.SerializeToString()


def encode_frame(content):
    length = struct.pack("<Q", len(content))
    return length + struct.pack("<I", compute_checksum(length)) + content + struct.pack("<I", compute_checksum(content))


def encode_tfrecord(examples):
    return b"".join(encode_frame(encode_example(features)) for features in examples)


def build_detection_example(image, boxes):
    """Return the features of the Object Detection API for `boxes`: an id, a name and two normalized corners each."""
    names = ["class/label", "class/text", "bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax"]
    columns = {f"image/object/{name}": [box[index] for box in boxes] for index, name in enumerate(names)}
    return {"image/encoded": image, **columns}
