"""The `huggingface` format. The plan lists the shards; workers find their samples while streaming them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, islice
from typing import TYPE_CHECKING

import pyarrow as pa

from sanitizer.codecs import compute_digest, is_image_name
from sanitizer.errors import UsageError, build_unknown_name_error
from sanitizer.formats.base import Discovery, Format
from sanitizer.formats.box_columns import get_box_format
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.class_lists import find_class_list
from sanitizer.formats.container_listing import ContainerFile, list_containers, plan_containers
from sanitizer.formats.container_records import ContainerError
from sanitizer.formats.dataset import Dataset, LabelKind, LabelReader
from sanitizer.formats.huggingface.card import DatasetCard, find_card
from sanitizer.formats.huggingface.columns import ROLES, Columns, list_image_columns
from sanitizer.formats.huggingface.shards import ShardReader, has_image_bytes, open_shard
from sanitizer.formats.records.finalization import finalize_records, summarize_records
from sanitizer.formats.records.labels import RECORD_NAME
from sanitizer.formats.records.splits import infer_shard_split
from sanitizer.formats.sampling import sample_directories
from sanitizer.formats.source import Source, expand_braces
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.model import DatasetFinding
from sanitizer.storage import get_store, paths

if TYPE_CHECKING:
    from sanitizer.config import Settings

PARQUET_NAME = r"(?i)\.parquet$"
HUB_SHARD_NAME = re.compile(r"-[0-9]{5}-of-[0-9]{5}")
MAX_SAMPLED_SHARDS = 3
MAX_SAMPLED_SERIES = 8


def detect_signature(source: Source) -> str | None:
    if not (source.is_file or source.has_braces) or not re.search(PARQUET_NAME, source.path):
        return None
    names = expand_braces(paths.get_name(source.path))
    return "embedded images" if _estimate_image_count(source.directory, names) else None


def has_shards(source: Source) -> bool:
    """Return whether the first directories of `source` hold more images in Parquet files than in files of their own."""
    if source.is_file:
        return False
    names_by_series = defaultdict(list)
    file_count = 0
    for directory, names in sample_directories(source, source.directory):
        file_count += sum(map(is_image_name, names))
        for name in names:
            if re.search(PARQUET_NAME, name):
                names_by_series[directory, _get_series_name(name)].append(name)
    sampled_series = islice(names_by_series.items(), MAX_SAMPLED_SERIES)
    counts = (_estimate_image_count(directory, names) for (directory, _), names in sampled_series)
    return any(total > file_count for total in accumulate(counts))


def discover_samples(source: Source, settings: "Settings", catalog: Catalog) -> Discovery:
    root = source.directory
    name_by_role = dict(sorted(settings.table.columns.items()))
    shards, schemas = _select_shards(list_containers(source, catalog, PARQUET_NAME), name_by_role.get("image"))
    if not shards:
        raise UsageError(f"{source.path} holds no Parquet file with embedded images; try --format table")
    _check_column_setting(name_by_role, schemas.values())
    card = find_card(root)
    card_labels = card.get_labels(shards[0].path)
    reader = ShardReader(name_by_role, sorted(card_labels), None)
    columns, schema_names = _compare_schemas(schemas, reader, card)
    reader = replace(reader, class_names=schema_names)

    findings: list[DatasetFinding] = []
    names = card_labels.get(columns.class_path, schema_names)
    if schema_names and names != schema_names:
        message = "README.md and the shards have different class names. Those of README.md apply, as in `datasets`."
        findings.append(DatasetFinding("config-mismatch", message))
    if settings.table.units == "shares" and not settings.table.bbox:
        raise UsageError("table.units=shares needs table.bbox too: centers, corners or size")
    reader_name = f"huggingface {compute_digest(ascii(reader).encode())}"
    shard_paths = [paths.join(shard.directory, shard.name) for shard in shards]
    is_repository = card.directory == source.path
    dataset = Dataset(
        "huggingface",
        dict(enumerate(names)) if names else find_class_list([root], findings),
        LabelReader(reader_name, LabelKind.ARCHIVE, summarize_facts=summarize_records, record_reader=reader),
        box_format=get_box_format(settings.table.bbox, settings.table.units == "shares"),
        is_box_format_assumed=not (settings.table.bbox and settings.table.units),
        record_name=RECORD_NAME,
        findings=findings,
        declared_splits=card.list_splits(shard_paths) if is_repository else (),
        finalize=finalize_records,
    )
    splits = [
        entry.split if (entry := card.find_data_files(path)) else infer_shard_split(path, root) for path in shard_paths
    ]
    return Discovery(dataset, plan_containers(catalog, root, shards, splits))


def _read_first_schema(shard_paths: Iterable[str]) -> tuple[str, pa.Schema] | None:
    """Return the path and the schema of the first readable file among `shard_paths`."""
    for path in shard_paths:
        with suppress(ContainerError, UsageError), get_store(path).open(path) as file:
            return path, open_shard(file).schema_arrow
    return None


def _estimate_image_count(directory: str, names: Sequence[str]) -> int:
    """Extrapolate from the first readable file. If there is none, as after a failed download, inspect the names."""
    for name in names[:MAX_SAMPLED_SHARDS]:
        path = paths.join(directory, name)
        with suppress(ContainerError, UsageError), get_store(path).open(path) as file:
            shard = open_shard(file)
            return len(names) * max(int(shard.metadata.num_rows), 1) if has_image_bytes(shard) else 0
    return sum(bool(HUB_SHARD_NAME.search(name)) for name in names)


def _get_series_name(file_name: str) -> str:
    """The files of a series have one directory, and one name up to the first digit."""
    return re.split("[0-9]", file_name)[0]


def _select_shards(
    files: Sequence[ContainerFile], image_column: str | None
) -> tuple[list[ContainerFile], dict[str, pa.Schema]]:
    """Return `files` without the series that have no images, and the schema of one shard of each other series.

    Another split in a directory of shards is kept even without images, so that it fails the run.
    """
    files_by_series = defaultdict(list)
    for file in files:
        files_by_series[file.directory, _get_series_name(file.name)].append(file)
    shards: list[ContainerFile] = []
    other_files: list[ContainerFile] = []
    schemas: dict[str, pa.Schema] = {}
    for series in files_by_series.values():
        first = _read_first_schema(file.path for file in series if file.version)
        if first is None or list_image_columns(first[1], image_column):
            shards += series
            schemas.update([first] if first else [])
        else:
            other_files += series
    directories = {shard.directory for shard in shards}
    shards += [file for file in other_files if file.directory in directories and _is_split_name(file.name)]
    return shards, schemas


def _is_split_name(file_name: str) -> bool:
    return bool(HUB_SHARD_NAME.search(file_name) or SPLIT_NAME.fullmatch(paths.get_stem(file_name)))


def _check_column_setting(name_by_role: dict[str, str], schemas: Iterable[pa.Schema]) -> None:
    names = sorted({name for schema in schemas for name in schema.names})
    for role, name in name_by_role.items():
        if role not in ROLES:
            raise build_unknown_name_error("role in table.columns", role, ROLES)
        if names and name not in names:
            raise build_unknown_name_error("column of the shards", name, names)


def _compare_schemas(
    schemas: dict[str, pa.Schema], reader: ShardReader, card: DatasetCard
) -> tuple[Columns, list[str] | None]:
    """Return the columns and the class names of the labeled shards. Raise UsageError if those disagree on classes."""
    layouts = {path: reader.get_columns(schema) for path, schema in schemas.items()}
    labeled_paths = [path for path, (columns, _) in layouts.items() if columns.class_path]
    if not labeled_paths:
        return reader.get_columns(pa.schema([]))
    first_path, *other_paths = labeled_paths
    columns, names = layouts[first_path]
    for path in other_paths:
        other_columns, other_names = layouts[path]
        if (
            other_columns.class_path != columns.class_path
            or (names and other_names and other_names != names)
            or card.get_labels(path) != card.get_labels(first_path)
        ):
            raise UsageError(f"{first_path} and {path} have different labels; pass the directory of one configuration")
        names = names or other_names
    return columns, names


FORMAT = Format("huggingface", discover_samples, detect_signature, has_shards)
