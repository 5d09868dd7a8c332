"""TFRecord files."""

import gzip
import io
import shutil
import zlib

import pytest

import sanitizer
from sanitizer.errors import UsageError
from sanitizer.formats.container_records import ByteRange, ContainerError
from sanitizer.formats.tfrecord.class_lists import parse_label_map
from sanitizer.formats.tfrecord.examples import ExampleReader
from sanitizer.formats.tfrecord.framing import compute_checksum, iter_frames
from sanitizer.formats.tfrecord.messages import parse_example
from tests.support.datasets import BOX, write_file
from tests.support.images import create_jpeg, create_png
from tests.support.records import build_detection_example, encode_frame, encode_tfrecord

CORNERS = (0.375, 0.25, 0.625, 0.75)  # those of BOX
LABEL_MAP = """item {
    name: "cat",
    id: 1,
    display_name: "cat"
}
item { name: '/m/0bt9lr' id: 2 display_name: 'dog' keypoints { id: 0 label: "nose" } }
"""


def test_encoding_matches_the_specification():
    # CRC-32C of "123456789" is 0xE3069283; the mask rotates it by 15 bits, and adds 0xA282EAD8.
    assert compute_checksum(b"123456789") == 0xC78AB0E5
    example = bytes.fromhex("0a1c 0a0b 0a0161 1206 1a04 0a02 0107 0a0d 0a0162 1208 1206 0a04 0000003f")
    assert parse_example(example) == {"a": [1, 7], "b": [0.5]}


def test_roboflow_zip_with_broken_records(check, tmp_path):
    images = [create_jpeg(str(index)) for index in range(8)]
    classes = [(1, b"cat"), (1, b"dog"), (3, b"bird"), *[(1, b"cat")] * 5]
    examples = [
        build_detection_example(image, [(*pair, *CORNERS)]) for image, pair in zip(images, classes, strict=True)
    ]
    examples[3]["image/object/bbox/xmin"] = []
    examples[4] |= {"image/width": 10, "image/height": 10}
    examples[5] = {"pixels": [0.5]}
    content = bytearray(encode_tfrecord(examples[:7]) + encode_frame(b"\xff") + encode_tfrecord(examples[7:]))
    content[content.index(images[6]) + 1000] ^= 1
    write_file(tmp_path / "data/train/pets.tfrecord", content)
    write_file(tmp_path / "data/train/pets_label_map.pbtxt", LABEL_MAP)
    background = create_jpeg("background")
    compressed = gzip.compress(encode_tfrecord([build_detection_example(background, [])]))
    write_file(tmp_path / "data/valid/pets.tfrecord.gz", compressed)
    result = check(shutil.make_archive(tmp_path / "download", "zip", tmp_path / "data"))
    assert result.summary["classes"] == {"1": "cat", "2": "dog"}
    assert [failure["gate"] for failure in result.summary["failed_gates"]].count("unreadable_input") == 0
    assert result.get_boxes("pets.tfrecord#0") == result.get_boxes("pets.tfrecord#8") == [BOX]
    for number, rule, expected in [
        (1, "label-malformed", "but 2 in the label map"),
        (2, "class-unknown", "'bird'"),
        (3, "label-malformed", "different lengths"),
        (4, "size-mismatch", "10"),
        (5, "image-corrupt", "table.columns.image"),
        (6, "image-corrupt", "checksum of the record at byte"),
        (7, "image-corrupt", "not a tf.train.Example"),
    ]:
        assert expected in result.get_message(f"pets.tfrecord#{number}", rule), number
    assert sanitizer.read_image(result.get_sample("pets.tfrecord#8")) == images[7]
    assert sanitizer.read_image(result.get_sample("pets.tfrecord.gz#0")) == background
    assert not result.summary["unread_files"]


def test_tfds_boxes_are_y_first(check, tmp_path):
    example = {"image": create_jpeg("a"), "objects/bbox": [0.25, 0.375, 0.75, 0.625], "objects/label": [1]}
    write_file(tmp_path / "voc/voc-train.tfrecord-00000-of-00001", encode_tfrecord([example]))
    write_file(tmp_path / "voc/objects-label.labels.txt", "cat\ndog\n")
    result = check(tmp_path / "voc")
    assert result.summary["classes"] == {"0": "cat", "1": "dog"}
    assert result.get_boxes("0") == [BOX]


def test_imagenet_classes_and_broken_files(check, tmp_path):
    examples = [
        {"image/encoded": create_jpeg(str(number)), "image/class/label": number, "image/class/synset": b"n%d" % number}
        for number in range(1, 4)
    ]
    first, second, third = (encode_tfrecord([example]) for example in examples)
    contents = [
        (first + second[:-9], "is truncated in the record at byte"),
        (third + b"\1" + second[1:], f"damaged header at byte {len(third):,}"),
        (b"", "holds no samples"),
        (gzip.compress(second)[:2000], "does not decompress"),
    ]
    for index, (content, _) in enumerate(contents):
        write_file(tmp_path / f"imagenet/train-0000{index}-of-00004", content)
    result = check(tmp_path / "imagenet")
    assert result.summary["task"] is None
    assert result.summary["classes"] == {"1": "n1", "3": "n3"}
    assert [(row["split"], row["class_id"]) for row in result.tables["manifest"]] == [("train", 1), ("train", 3)]
    assert result.get_status("train-00000-of-00004#1") == "quarantined"
    failures = [failure["message"] for failure in result.summary["failed_gates"]]
    for index, (_, expected) in enumerate(contents):
        assert any(f"train-0000{index}" in message and expected in message for message in failures), index


@pytest.mark.parametrize("text", ["item { id: 1 }", "item { id: 1 name: 'a'", "item { id: one name: 'a' }"])
def test_invalid_label_map_is_refused(text):
    with pytest.raises(UsageError, match=r"map\.pbtxt is not a valid label map"):
        parse_label_map(text, "map.pbtxt")


def test_label_that_is_a_mask_or_a_float_is_not_a_class():
    mask = create_png("mask")
    content = encode_tfrecord([{"image": b"a", "label": mask}, {"image": b"a", "target": 0.5}])
    records = list(ExampleReader((), {}).iter_records(io.BytesIO(content), ByteRange()))
    assert [record.label for record in records] == [{"unread_fields": ["label"]}, {"unread_fields": ["target"]}]
    assert list(records[0].images.values()) == [b"a", mask]


def test_zlib_compression_is_named():
    with pytest.raises(ContainerError, match="compression type ZLIB"):
        list(iter_frames(io.BytesIO(zlib.compress(encode_tfrecord([{"image": b"a"}]))), ByteRange()))
