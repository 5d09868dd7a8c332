"""Convert one validated partition into its rows of the published tables. This runs on a worker."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrow import build_list_array, build_table, count_rows_by, get_columns, replace_column
from sanitizer.codecs import compute_digest
from sanitizer.errors import SanitizerError
from sanitizer.model import ACTIONS, DatasetFinding, ValidatedChunk
from sanitizer.parquet_io import decode_parquet, encode_parquet
from sanitizer.publish.annotations import count_image_labels, count_objects
from sanitizer.publish.transaction import RunDirectory
from sanitizer.runs.published import PublishedPartition, TableCounts
from sanitizer.schemas import IDENTITY_FIELDS, PUBLISHED, SAMPLE_FINDINGS, VALIDATED
from sanitizer.storage.output import OutputDirectory
from sanitizer.storage.state_files import read_state_file
from sanitizer.text import redact_urls


class PublishTask(NamedTuple):
    """The inputs of one partition of the published tables."""

    partition_index: int
    chunks: Sequence[ValidatedChunk]
    group_findings: Sequence[bytes | None]
    """For each chunk, Parquet in the schema `SAMPLE_FINDINGS`, or None if comparing found nothing there."""
    dataset_findings: Sequence[DatasetFinding] | None
    """None except in partition 0."""
    manifest_metadata: Mapping[bytes, bytes]
    earlier: PublishedPartition | None = None
    """A partition of an earlier run that had the same inputs."""


def publish_partition(task: PublishTask, run_directory: RunDirectory) -> PublishedPartition:
    """Copy the files of `task.earlier` into the run or, without those, build and write the tables."""
    output = run_directory.output

    def get_paths(table_names: Iterable[str]) -> dict[str, str]:
        return {
            name: output.get_partition_path(run_directory.run_id, name, task.partition_index) for name in table_names
        }

    if task.earlier:
        with suppress(SanitizerError):  # the earlier run may be pruned, archived or damaged at any time
            paths = get_paths(task.earlier.paths)
            for name, path in paths.items():
                source = output.get_path(task.earlier.paths[name])
                run_directory.copy_file(source, output.get_path(path), task.earlier.digests[name])
            return task.earlier._replace(paths=paths)
    tables, counts = _build_tables(*_read_chunks(task, output), task.dataset_findings or ())
    # An empty table has a file in partition 0, which gives readers its schema.
    paths = get_paths(name for name, table in tables.items() if len(table) or task.partition_index == 0)
    digests = {}
    for name, path in paths.items():
        content = encode_parquet(tables[name], metadata=task.manifest_metadata if name == "manifest" else None)
        run_directory.write_file(output.get_path(path), content)
        digests[name] = compute_digest(content)
    return PublishedPartition(paths, digests, {name: len(table) for name, table in tables.items()}, counts)


def _read_chunks(task: PublishTask, output: OutputDirectory) -> tuple[pa.Table, pa.Table]:
    """Return the samples of the partition, and their findings, whose column `row` indexes the samples."""
    samples = decode_parquet([read_state_file(output, chunk.samples_path) for chunk in task.chunks], VALIDATED)
    finding_tables = []
    first_row = 0
    for chunk, group_findings in zip(task.chunks, task.group_findings, strict=True):
        files = [read_state_file(output, chunk.findings_path), *filter(None, [group_findings])]
        findings = decode_parquet(files, SAMPLE_FINDINGS)
        finding_tables.append(findings.append_column("row", pc.add(findings["sample"], first_row)))
        first_row += chunk.row_count
    return samples, pa.concat_tables(finding_tables).sort_by("row")  # stable: rules stay in order


def _build_tables(
    samples: pa.Table, findings: pa.Table, dataset_findings: Sequence[DatasetFinding]
) -> tuple[dict[str, pa.Table], TableCounts]:
    """Return the partition's rows of each published table, and their counts."""
    rows = findings["row"].to_numpy()
    findings = _redact_messages(findings)
    quarantining = findings.filter(pc.equal(findings["action"], "quarantine"))
    is_unverified = samples["read_error"].is_valid().to_numpy()
    is_quarantined = np.bincount(quarantining["row"].to_numpy(), minlength=len(samples)) > 0
    is_clean = ~is_quarantined & ~is_unverified & samples["image"].is_valid().to_numpy()

    strongest = _select_strongest_findings(findings)
    rules = _build_rule_lists(strongest.filter(pc.equal(strongest["action"], "quarantine")), len(samples))
    identities = samples.select([name for name, _ in IDENTITY_FIELDS])
    clean_samples = samples.append_column("warnings", _build_rule_lists(strongest, len(samples))).filter(is_clean)
    columns = {
        "manifest": get_columns(clean_samples),
        "quarantine": get_columns(samples.append_column("rules", rules).filter(is_quarantined))
        | {"reason": _build_reasons(quarantining)},
        "findings": get_columns(identities.take(rows)) | get_columns(findings),
        "unverified": get_columns(identities.append_column("reason", samples["read_error"]).filter(is_unverified)),
    }
    tables = {name: build_table(columns[name], schema) for name, schema in PUBLISHED.items()}
    dataset_rows = [finding._asdict() | {"action": "warn"} for finding in dataset_findings]
    tables["findings"] = pa.concat_tables(
        [pa.Table.from_pylist(dataset_rows, PUBLISHED["findings"]), tables["findings"]]
    )
    counts = TableCounts(
        samples=_count_samples(tables),
        rule_samples=count_rows_by(strongest, "rule", "action"),
        findings=count_rows_by(tables["findings"], "rule", "action"),
        clean_objects=count_objects(clean_samples),
        clean_image_labels=count_image_labels(clean_samples),
    )
    return tables, counts


def _redact_messages(findings: pa.Table) -> pa.Table:
    """Remove credentials from the URLs that messages quote from labels or file contents."""
    messages = findings["message"].combine_chunks()
    has_url = pc.match_substring_regex(messages, r":\\?/")
    redacted = pa.array(map(redact_urls, messages.filter(has_url).to_pylist()), pa.string())
    return replace_column(findings, "message", pc.replace_with_mask(messages, has_url, redacted))


def _select_strongest_findings(findings: pa.Table) -> pa.Table:
    """Return one finding for each sample and rule: the first with the strongest action."""
    rule = findings["rule"].combine_chunks().dictionary_encode()
    pairs = findings["row"].to_numpy() * len(rule.dictionary) + rule.indices.to_numpy()
    order = np.argsort(pc.index_in(findings["action"], pa.array(ACTIONS)).to_numpy(), kind="stable")
    selected = order[np.unique(pairs[order], return_index=True)[1]]
    return findings.select(["row", "rule", "action"]).take(np.sort(selected))


def _build_rule_lists(findings: pa.Table, sample_count: int) -> pa.Array:
    """Return, for each sample, the list of the rule names in `findings`."""
    return build_list_array(findings["row"].to_numpy(), findings["rule"].combine_chunks(), sample_count)


def _build_reasons(quarantining: pa.Table) -> pa.Array:
    """Return, for each quarantined sample, its first message and the number of further messages."""
    _, first_indices, counts = np.unique(quarantining["row"].to_numpy(), return_index=True, return_counts=True)
    messages = quarantining["message"].take(first_indices).to_pylist()
    reasons = [
        message if count == 1 else f"{message.removesuffix('.')} (and {count - 1:,} more)."
        for message, count in zip(messages, counts.tolist(), strict=True)
    ]
    return pa.array(reasons, pa.string())


def _count_samples(tables: dict[str, pa.Table]) -> Counter[tuple[str | None, str]]:
    manifest = tables["manifest"]
    rule_lists = tables["quarantine"]["rules"]
    dropped_rows = pc.list_parent_indices(rule_lists).filter(pc.equal(pc.list_flatten(rule_lists), "class-dropped"))
    split_columns = {
        "class_dropped": tables["quarantine"]["split"].take(dropped_rows),
        "clean": manifest["split"],
        "quarantined": tables["quarantine"]["split"],
        "unverified": tables["unverified"]["split"],
        "backgrounds": manifest["split"].filter(pc.equal(pc.list_value_length(manifest["boxes"]), 0)),
        "fixed": manifest["split"].filter(manifest["label_fixed"]),
    }
    counts = Counter[tuple[str | None, str]]()
    for name, splits in split_columns.items():
        for entry in pc.value_counts(splits).to_pylist():
            counts[entry["values"], name] = entry["counts"]
    return counts
