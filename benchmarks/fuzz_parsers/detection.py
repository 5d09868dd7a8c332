"""The parsers of YOLO, VOC and COCO labels."""

from benchmarks.fuzz_parsers import Parser, parse_as_file
from sanitizer.errors import UsageError
from sanitizer.formats import label_text
from sanitizer.formats.documents import read_text_chunks
from sanitizer.formats.json_stream import JsonStream
from sanitizer.formats.voc import labels as voc_labels

YOLO = b"0 0.5 0.5 0.25 0.25\n1 0.1 0.1 0.9 0.1 0.5 0.8\n"
VOC = b"""<?xml version="1.0" encoding="utf-8"?><annotation><size><width>64</width><height>48</height></size>
<object><name>cat</name><difficult>1</difficult>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object></annotation>"""
COCO = b"""{"images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}, {"id": 3}], "info": {},
"annotations": [{"id": 1, "image_id": 1, "bbox": [1, 2, 3.5, 4]}], "categories": [{"id": 1, "name": "cat"}]}"""


def read_json_document(path: str) -> object:
    return list(JsonStream(read_text_chunks(path), path).iter_batches({"images": ["id"]}))


PARSERS = {
    "yolo": Parser(lambda content: label_text.parse_labels([content]), [YOLO]),
    "voc": Parser(lambda content: voc_labels.parse_labels([content]), [VOC]),
    "json_stream": Parser(parse_as_file("instances.json", read_json_document), [COCO], (UsageError,)),
}
