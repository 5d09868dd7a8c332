"""The parsers of panoptic segments, COCO captions, SageMaker color maps, `label_mapping` and class tables."""

import json
from functools import partial

import pyarrow as pa

from benchmarks.fuzz_parsers import Parser, parse_as_file
from sanitizer.errors import UsageError
from sanitizer.formats.coco.labels import parse_captions
from sanitizer.formats.coco.panoptic import parse_segments
from sanitizer.formats.labels import FIELD_SEPARATOR
from sanitizer.formats.pairs.class_tables import READERS
from sanitizer.formats.sagemaker.labels import choose_attribute, get_metadata, parse_record
from sanitizer.formats.sagemaker.masks import read_color_map
from sanitizer.formats.yolo.data_yaml import DataYaml
from sanitizer.formats.yolo.masks import create_semantic_dataset
from sanitizer.model import COLOR_FLAG
from sanitizer.schemas import LABEL_FACTS

SEGMENTS = b'{"segments_info": [{"id": 7, "category_id": 1, "bbox": [1, 2, 3, 4], "area": 12, "iscrowd": 0}]}'
MASKS = pa.Table.from_pylist(
    [{"target": {"channels": 3}, "mask_values": [0, COLOR_FLAG + (7 << 16)], "mask_pixels": [88, 12]}], LABEL_FACTS
)
JOB_LINE = b"""{"source-ref": "a.jpg", "job-ref": "a.png", "job-ref-metadata": {"creation-date": "2020",
"internal-color-map": {"0": {"class-name": "BACKGROUND", "hex-color": "#ffffff"}}}}"""
DATA_YAML = b"train: images\nmasks_dir: masks\nlabel_mapping:\n  -1: ignore_label\n  7: 0\n"
CLASS_TABLES = {
    "labelmap.txt": b"# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:128,0,0::\n",
    "_classes.csv": b'Pixel Value, Class\n0, background\n1, "cat, small"\n',
    "class_dict.csv": b"name,r,g,b\nvoid,0,0,0\ncar,64,0,128\n",
    "label_colors.txt": b"0 0 0\tvoid\n64 0 128\tcar\n",
    "id2label.json": b'{"0": "void", "1": "car"}',
}


def build_records(content: bytes) -> list[bytes]:
    """Return a label with `content` as its annotation. Workers get only valid JSON, so any other gives no record."""
    try:
        text = json.dumps(json.loads(content))
    except (ValueError, RecursionError):
        return [b""]
    return [FIELD_SEPARATOR.join(["1", "false", text]).encode()]


def read_job_line(content: bytes) -> object:
    record = parse_record(content.decode(errors="replace"))
    attribute = isinstance(record, dict) and choose_attribute(record, None)
    return attribute and list(read_color_map(get_metadata(record, attribute)))


def read_label_mapping(path: str) -> object:
    return pa.array(create_semantic_dataset(DataYaml(path), None).targets.class_by_value.items())


def read_class_table(name: str, path: str) -> object:
    return READERS[name](path, [])


PARSERS = {
    "panoptic": Parser(lambda content: parse_segments(build_records(content), MASKS, True), [SEGMENTS]),
    "coco_captions": Parser(lambda content: parse_captions(build_records(content)), [b'{"caption": "A cat."}']),
    "sagemaker_masks": Parser(read_job_line, [JOB_LINE]),
    "label_mapping": Parser(parse_as_file("data.yaml", read_label_mapping), [DATA_YAML], (UsageError,)),
    **{
        name: Parser(parse_as_file(name, partial(read_class_table, name)), [seed], (UsageError,))
        for name, seed in CLASS_TABLES.items()
    },
}
