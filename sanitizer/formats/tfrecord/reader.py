"""The `tfrecord` format. The plan lists the files; workers find their samples while streaming them."""

import re
from typing import TYPE_CHECKING

from sanitizer.codecs import compute_digest
from sanitizer.errors import build_unknown_name_error
from sanitizer.formats.base import Discovery, Format
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.container_listing import list_containers, plan_containers
from sanitizer.formats.dataset import BoxFormat, Dataset, LabelKind, LabelReader
from sanitizer.formats.escaping import unescape_name
from sanitizer.formats.records.finalization import finalize_records, summarize_records
from sanitizer.formats.records.labels import RECORD_NAME
from sanitizer.formats.records.splits import infer_shard_split
from sanitizer.formats.sampling import has_mostly_containers
from sanitizer.formats.source import Source
from sanitizer.formats.tfrecord.features import NAMES_BY_ROLE
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

if TYPE_CHECKING:
    from sanitizer.config import Settings

# `a.tfrecord`, `a.record-00000-of-00010`, and ImageNet's `train-00000-of-01024`.
TFRECORD_NAME = r"(?i)(\.(tfrec|tfrecords?|records?)(-[0-9]+)?|-[0-9]+-of-[0-9]+)(\.gz)?$"
DOCUMENT_NAME = r"\.pbtxt$|\.labels\.txt$|^(dataset_info|features)\.json$"


def detect_signature(source: Source) -> str | None:
    is_named = (source.is_file or source.has_braces) and re.search(TFRECORD_NAME, source.path.replace("}", ""))
    return "TFRecord files" if is_named else None


def discover_samples(source: Source, settings: "Settings", catalog: Catalog) -> Discovery:
    # These import protobuf, which other formats do not need.
    from sanitizer.formats.tfrecord.class_lists import read_classes
    from sanitizer.formats.tfrecord.examples import ExampleReader

    for role in settings.table.columns.keys() - NAMES_BY_ROLE.keys():
        raise build_unknown_name_error("role in table.columns", role, NAMES_BY_ROLE)
    root = source.directory
    files = list_containers(source, catalog, TFRECORD_NAME)
    directories = list(catalog.directory_indices)
    rows = catalog.db.execute("SELECT directory_index, name FROM files WHERE regexp_matches(name, ?)", [DOCUMENT_NAME])
    documents = [paths.join(directories[index], unescape_name(name)) for index, name in rows.fetchall()]
    catalog.documents.update(documents)
    findings: list[DatasetFinding] = []
    classes = read_classes(documents, root, findings)
    record_reader = ExampleReader(tuple(sorted(settings.table.columns.items())), classes.class_ids)
    reader_name = f"tfrecord {compute_digest(ascii(record_reader).encode())}"
    dataset = Dataset(
        "tfrecord",
        classes.names,
        LabelReader(reader_name, LabelKind.ARCHIVE, summarize_facts=summarize_records, record_reader=record_reader),
        box_format=BoxFormat.CORNER_NORMALIZED,
        record_name=RECORD_NAME,
        findings=findings,
        finalize=finalize_records,
    )
    splits = [infer_shard_split(paths.join(file.directory, file.name), root) for file in files]
    return Discovery(dataset, plan_containers(catalog, root, files, splits))


FORMAT = Format(
    "tfrecord", discover_samples, detect_signature, lambda source: has_mostly_containers(source, TFRECORD_NAME)
)
