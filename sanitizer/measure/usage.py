"""Counting the images that each device decoded, for `devices` in the summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.decode.gpu.protocol import GpuId
from sanitizer.decode.router import BatchRouter
from sanitizer.measure import reuse
from sanitizer.model import DecodeStats

GPU_COUNTER_NAMES = ("images_decoded", "nvjpeg_hardware_images", "nvjpeg_cuda_images")


class TaskUsage(NamedTuple):
    """The decoding work of one task."""

    images_decoded: int
    scan_seconds: float
    """CPU time spent on scans that a GPU could have validated."""
    gpu_counts: dict[GpuId, Counter[str]]


def count_decoded_images(facts: pa.Table) -> int:
    """Count the images that were read and passed to a decoder, except those over a limit."""
    reached_decoder = pc.or_(facts["digest"].is_valid(), reuse.is_decoder_failure(facts["defect"]))
    was_decoded = pc.and_(facts["image_fault"].is_null(), reached_decoder)
    return pc.sum(pc.and_not(was_decoded, reuse.is_over_limit(facts["defect"])), min_count=0).as_py()


def take_usage(router: BatchRouter, images_decoded: int) -> TaskUsage:
    """Return the usage of `router` since the last call."""
    return TaskUsage(images_decoded, router.sandbox.take_scan_seconds(), router.take_counts())


def summarize_usage(usages: Sequence[TaskUsage], gpu_reports: Mapping[GpuId, dict[str, Any]]) -> DecodeStats:
    """Sum `usages` by device: one entry for all CPU cores, then one for each GPU."""
    totals = {gpu_id: Counter[str]() for gpu_id in gpu_reports}
    cpu_image_count = 0
    for usage in usages:
        for gpu_id, counts in usage.gpu_counts.items():
            totals.setdefault(gpu_id, Counter()).update(counts)
        gpu_image_count = sum(counts["images_decoded"] for counts in usage.gpu_counts.values())
        cpu_image_count += max(usage.images_decoded - gpu_image_count, 0)  # a GPU's count includes target images
    devices: list[dict[str, Any]] = [{"device": "cpu", "images_decoded": cpu_image_count}]
    for gpu_id in sorted(totals):
        identity = {"device": "gpu", "host": gpu_id.host, "id": gpu_id.pci_bus_id, "walk": "gpu"}
        image_counts = {name: totals[gpu_id][name] for name in GPU_COUNTER_NAMES}
        devices.append(identity | gpu_reports.get(gpu_id, {}) | image_counts)
    return DecodeStats(sum(usage.images_decoded for usage in usages), devices)


def merge_decode_stats(source_stats: Sequence[DecodeStats]) -> DecodeStats:
    """Add up the image counts of each device over the sources. Its other values are those of the last source."""
    device_by_id: dict[tuple[str | None, str | None], dict[str, Any]] = {}
    for stats in source_stats:
        for device in stats.devices:
            total = device_by_id.setdefault((device.get("host"), device.get("id")), {})
            total |= device | {name: total[name] + device[name] for name in GPU_COUNTER_NAMES if name in total}
    return DecodeStats(sum(stats.images_decoded for stats in source_stats), list(device_by_id.values()))
