"""The protobuf message types `tf.train.Example` and `StringIntLabelMap`, defined without TensorFlow."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# proto2 accepts both packed and unpacked lists. A map is encoded as repeated entries.
DEFINITIONS = """
name: "tfrecord.proto"
message_type { name: "BytesList" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "FloatList" field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Int64List" field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type: TYPE_MESSAGE type_name: ".BytesList" oneof_index: 0 }
  field { name: "float_list" number: 2 type: TYPE_MESSAGE type_name: ".FloatList" oneof_index: 0 }
  field { name: "int64_list" number: 3 type: TYPE_MESSAGE type_name: ".Int64List" oneof_index: 0 }
}
message_type {
  name: "FeatureEntry"
  field { name: "key" number: 1 type: TYPE_BYTES }
  field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Feature" }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 type: TYPE_MESSAGE type_name: ".FeatureEntry" label: LABEL_REPEATED }
}
message_type { name: "Example" field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" } }
message_type {
  name: "LabelMapItem"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT32 }
  field { name: "display_name" number: 3 type: TYPE_STRING }
}
message_type {
  name: "LabelMap"
  field { name: "item" number: 1 type: TYPE_MESSAGE type_name: ".LabelMapItem" label: LABEL_REPEATED }
}
"""

# A private pool cannot conflict with TensorFlow's definitions in the same process.
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(DEFINITIONS, descriptor_pb2.FileDescriptorProto()))
Example: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))
LabelMap: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("LabelMap"))

Features = dict[str, list[Any]]
"""The values of each feature: all bytes, all floats or all integers."""


def parse_example(content: bytes) -> Features:
    """Return the features of a serialized `tf.train.Example`. Raise protobuf's `DecodeError` if it is not one."""
    features = {}
    for entry in Example.FromString(content).features.feature:
        lists = entry.value.ListFields()
        features[entry.key.decode(errors="replace")] = lists[0][1].value[:] if lists else []
    return features
