"""The published tables of a large detection run, without its dataset: every sample refers to one image file."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

import sanitizer
from sanitizer.arrow import build_list_array, build_struct_array, build_table, get_columns
from sanitizer.parquet_io import encode_parquet
from sanitizer.schemas import BOX, PUBLISHED

PARTITION_ROWS = 30_000
CLASS_COUNT = 80
MEAN_BOX_COUNT = 7
# For each rule: its action, the fraction of samples that it reports, and whether a finding names another sample.
RULES = {
    "image-corrupt": ("quarantine", 0.005, False),
    "split-leak": ("quarantine", 0.005, True),
    "box-clipped": ("fix", 0.1, False),
    "box-tiny": ("warn", 0.04, False),
    "duplicate": ("warn", 0.02, True),
    "near-duplicate": ("warn", 0.05, True),
}


def write_synthetic_run(directory: Path, sample_count: int) -> Path:
    """Run on one image, replace the tables of that run with `sample_count` rows, and return its OUT."""
    (directory / "dataset").mkdir(parents=True)
    Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 100).convert("RGB").save(directory / "dataset/a.jpg")
    out = directory / "out"
    summary = sanitizer.run(directory / "dataset", out, device="cpu")
    template = sanitizer.load(out).manifest
    rng = np.random.default_rng(0)
    all_splits = np.where(np.arange(sample_count) < sample_count * 0.9, "train", "val")
    numbers = np.sort(rng.choice(10**12, sample_count, replace=False)).tolist()
    all_keys = pa.array(f"images/{split}/{number:012}.jpg" for split, number in zip(all_splits, numbers, strict=True))
    row_counts: Counter[str] = Counter()
    for index, start in enumerate(range(0, sample_count, PARTITION_ROWS)):
        keys = all_keys[start : start + PARTITION_ROWS]
        columns = get_columns(template.take(np.zeros(len(keys), int)))
        splits = pa.array(all_splits[start : start + PARTITION_ROWS])
        samples = pa.table(columns | {"key": keys, "split": splits, "boxes": create_boxes(rng, len(keys))})
        findings = create_findings(rng, samples, all_keys)
        finding_rows = pc.index_in(findings["key"], keys).to_numpy()
        warnings = build_list_array(finding_rows, findings["rule"].combine_chunks(), len(keys))
        samples = pa.table(get_columns(samples) | {"warnings": warnings})
        is_quarantined = pc.is_in(keys, findings.filter(pc.field("action") == "quarantine")["key"])
        quarantine = samples.filter(is_quarantined)
        for name, table in {
            "manifest": samples.filter(pc.invert(is_quarantined)),
            "quarantine": build_table(get_columns(quarantine), PUBLISHED["quarantine"]),
            "findings": findings,
        }.items():
            (out / summary["outputs"][name] / f"part-{index:05}.parquet").write_bytes(encode_parquet(table))
            row_counts[name] += len(table)
    summary["counts"].update(
        discovered=sample_count, clean=row_counts["manifest"], quarantined=row_counts["quarantine"]
    )
    summary["splits"] = {name: summary["counts"] | {"discovered": count} for name, count in Counter(all_splits).items()}
    summary["classes"] = {str(class_id): f"class {class_id}" for class_id in range(CLASS_COUNT)}
    summary["rules"] = {rule: round(fraction * sample_count) for rule, (_, fraction, _) in RULES.items()}
    (out / "summary.json").write_text(json.dumps(summary))
    return out


def create_boxes(rng: np.random.Generator, sample_count: int) -> pa.Array:
    rows = np.repeat(np.arange(sample_count), rng.poisson(MEAN_BOX_COUNT, sample_count))
    left, top, width, height = rng.uniform(10, 240, (4, len(rows))).round(2)
    class_ids = rng.zipf(1.5, len(rows)) % CLASS_COUNT
    fields = {"class_id": class_ids, "x_min": left, "y_min": top, "x_max": left + width, "y_max": top + height}
    return build_list_array(rows, build_struct_array(fields, BOX), sample_count)


def create_findings(rng: np.random.Generator, samples: pa.Table, all_keys: pa.Array) -> pa.Table:
    tables = []
    for rule, (action, fraction, has_related) in RULES.items():
        selected = samples.select(["key", "split", "image"]).filter(rng.random(len(samples)) < fraction)
        other_keys = all_keys.take(rng.integers(len(all_keys), size=len(selected)))
        columns = get_columns(selected) | {
            "rule": pa.repeat(rule, len(selected)),
            "action": pa.repeat(action, len(selected)),
            "message": pc.binary_join_element_wise("It looks like", other_keys, "although the bytes differ.", " "),
        }
        if has_related:
            columns |= {"related": other_keys, "score": pa.array(rng.uniform(0.8, 1, len(selected)))}
        tables.append(build_table(columns, PUBLISHED["findings"]))
    return pa.concat_tables(tables).sort_by("key")
