"""The parser of the JSON member of a WebDataset sample."""

from benchmarks.fuzz_parsers import Parser
from sanitizer.formats.webdataset.labels import MemberLabels, build_label_table

SEEDS = [
    b'{"width": 9, "height": 9, "annotations": [{"category_id": 1, "bbox": [1, 2, 3, 4], "segmentation": [[1, 2]]}]}',
    b'{"objects": {"bbox": [[1, 2, 3, 4]], "category": ["cat"]}, "caption": "a", "other_captions": ["b"]}',
    b'{"boxes": [[1, 2, 3, 4]], "labels": [1]}',
    b'{"class_ids": [1, 2]}',
]


def parse_member(content: bytes) -> None:
    labels = MemberLabels()
    labels.add_member("json", content)
    build_label_table([labels])


PARSERS = {"webdataset-json": Parser(parse_member, SEEDS)}
