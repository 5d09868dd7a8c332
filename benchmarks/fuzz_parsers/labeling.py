"""The parsers of labeling tools' formats. A document goes through the driver's and then the worker's parser."""

import json
from functools import partial

from benchmarks.fuzz_parsers import Parser, parse_as_file
from sanitizer.errors import UsageError
from sanitizer.formats.dataset import LabelKind
from sanitizer.formats.labeling import DOCUMENT_READERS, FILE_READERS
from sanitizer.formats.labeling.document_reader import DocumentReader, Metadata, add_records
from sanitizer.formats.labeling.file_reader import FileReader
from sanitizer.formats.labeling.finalization import create_label_reader
from sanitizer.formats.labeling.shapes import ParseOptions, parse_labels
from sanitizer.formats.labels import FIELD_SEPARATOR
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.storage import paths

POINTS = [[10, 10], [30, 10], [30, 20], [10, 20]]
LABELME_SHAPES = [
    {"label": "cat", "shape_type": shape_type, "points": POINTS[-count:], "group_id": 1}
    for shape_type, count in {"rectangle": 2, "polygon": 3, "circle": 2, "rotation": 4, "mask": 2, "point": 1}.items()
]
LABELME = {
    "flags": {"night": True},
    "shapes": LABELME_SHAPES,
    "imagePath": "a.jpg",
    "imageWidth": 64,
    "imageHeight": 48,
}
CREATEML_BOX = {"label": "cat", "coordinates": {"x": 20, "y": 20, "width": 10, "height": 8}}
CREATEML = [{"image": "a.jpg", "verified": False, "annotations": [CREATEML_BOX]}]
CVAT = """<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>
<meta><task><subset>Train</subset><labels><label><name>cat</name></label></labels></task></meta>
<image id="0" name="a.jpg" subset="Train" width="64" height="48"><tag label="cat"/>
<box label="cat" xtl="1" ytl="2" xbr="30" ybr="40" rotation="30"/><polygon label="cat" points="1,2;30,2;9,40"/>
<ellipse label="cat" cx="9" cy="9" rx="12" ry="5"/><points label="cat" points="1,2"/>
<mask label="cat" rle="1, 3, 2" left="4" top="5" width="3" height="2"/></image></annotations>"""
SIZE = {"original_width": 2, "original_height": 2}
REGIONS = [
    {"x": 10, "y": 10, "width": 20, "height": 20, "rotation": 30, "rectanglelabels": ["cat"]},
    {"x": 50, "y": 50, "radiusX": 20, "radiusY": 10, "ellipselabels": ["cat"]},
    {"points": POINTS, "polygonlabels": ["cat"]},
    {"rle": [0, 0, 0, 16, 57, 27, 252, 31, 254], "brushlabels": ["cat"]},
    {"choices": ["night"]},
]
RESULTS = [{"id": str(index), "type": list(value)[-1], "value": value} | SIZE for index, value in enumerate(REGIONS)]
TASK = {
    "data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"},
    "annotations": [{"was_cancelled": False, "result": RESULTS}],
}
MINIMAL_TASK = {"image": "/a/?fileuri=YS5qcGc=", "id": 1, "label": [value | SIZE for value in REGIONS], "lead_time": 1}
NDJSON = """{"type": "dataset", "task": "%s", "class_names": {"0": "cat"}, "path": "set"%s}
{"type": "image", "file": "a.jpg", "split": "train", "width": 64, "height": 48, "annotations": {%s}}
"""
POSE = '"pose": [[0, 0.5, 0.5, 0.2, 0.2, 0.5, 0.5, 2]]'
SEEDS = {
    "labelme": [json.dumps(LABELME)],
    "createml": [json.dumps(CREATEML)],
    "kitti": ["Car 0.0 0 -1.5 12 6 20 18 1.5 1.6 3.9 1.0 1.5 20.0 -1.5\nDontCare -1 -1 -10 1 2 3 4" + " -1" * 7],
    "dota": ["imagesource:GoogleEarth\ngsd:0.1\n1 2 30 2 30 40 1 40 small-vehicle 1\n"],
    "cvat": [CVAT],
    "label_studio": [json.dumps([TASK]), json.dumps([MINIMAL_TASK])],
    "ndjson": [
        NDJSON % ("segment", "", '"segments": [[0, 0.1, 0.1, 0.9, 0.1, 0.5, 0.8], [0, 0.5, 0.5, 0.2, 0.2]]'),
        NDJSON % ("pose", ', "kpt_shape": [1, 3]', POSE),
        NDJSON % ("pose", "", POSE),
        NDJSON % ("classify", "", '"classification": [0]'),
    ],
}


def parse_file(reader: FileReader, content: bytes) -> object:
    options = ParseOptions(reader.record_name)
    return create_label_reader(reader.name, LabelKind.FILE, reader.add_label, options, reader.layout).parse([content])


def parse_document(reader: DocumentReader, path: str) -> object:
    metadata = Metadata()
    directories = [paths.get_parent(path)]
    # The paths of a mutant are arbitrary, so this resolver has no candidate to look up.
    resolver = PathResolver(directories, directories, [])
    resolver.generate_candidates = lambda raw_path: iter(())
    entries = list(reader.read_entries(path, resolver, metadata))
    contents = [FIELD_SEPARATOR.join([str(entry.number), "false", entry.text]).encode() for entry in entries]
    options = ParseOptions("Shape", metadata.task, any(entry.tags for entry in entries), metadata.keypoint_shape)
    return parse_labels(contents, partial(add_records, reader.add_record), options)


def encode_seeds(name: str) -> list[bytes]:
    return [seed.encode() for seed in SEEDS[name]]


PARSERS = {
    f"{reader.name}_file": Parser(partial(parse_file, reader), encode_seeds(reader.name)) for reader in FILE_READERS
} | {
    reader.name: Parser(
        parse_as_file("labels", partial(parse_document, reader)), encode_seeds(reader.name), (UsageError,)
    )
    for reader in DOCUMENT_READERS
}
