"""The properties of masks and targets that are known only after they have been decoded."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.dataset import Dataset, TargetSpec
from sanitizer.formats.statistics import FactsStatistics, Histograms, count_values
from sanitizer.model import COLOR_FLAG

MIN_BINARY_FRACTION = 0.8
MIN_SINGLE_CHANNEL_FRACTION = 0.5
WHITE = COLOR_FLAG + 0xFFFFFF


def summarize_targets(facts: pa.Table) -> Histograms:
    """Count the targets by scale and by number of channels, and the masks by their values."""
    ratios = pc.divide(pc.struct_field(facts["target"], "width").cast(pa.float64()), facts["width"]).to_numpy()
    scales = np.floor(ratios[np.isfinite(ratios)] + 0.5).astype(np.int64)
    # The values of a mask are in ascending order, so the first three tell whether it is binary.
    masks = pc.list_slice(facts["mask_values"].drop_null(), 0, 3).to_pylist()
    mask_counts = {
        "nonempty": sum(values != [0] for values in masks),
        "binary": sum(values in ([0, 255], [255]) for values in masks),
        "with_zero": sum(values[:1] == [0] for values in masks),
    }
    return {
        "scales": count_values(pa.array(scales[scales >= 1])),
        "channels": count_values(pc.struct_field(facts["target"], "channels")),
        "masks": mask_counts,
    }


def finalize_dataset(dataset: Dataset, statistics: FactsStatistics) -> Dataset:
    """Return `dataset` with `infer_target_properties`, and with 255 as a class if its masks are binary."""
    targets = infer_target_properties(dataset, statistics)
    dataset = replace(dataset, targets=targets)
    if not has_binary_masks(dataset, statistics):
        return dataset
    names = list((dataset.classes or {}).values())
    background, foreground = names if len(names) == 2 else ["background", *(names or ["foreground"])]
    targets = replace(targets, ignore_value=None, class_by_value={})
    return replace(dataset, classes={0: background, 255: foreground}, targets=targets)


def infer_target_properties(dataset: Dataset, statistics: FactsStatistics) -> TargetSpec:
    """Infer the scale of the targets, and whether the masks are single-channel."""
    scales, channels = (statistics.histograms[name] for name in ("scales", "channels"))
    targets = dataset.targets
    assert targets
    if targets.scale is None:
        targets = replace(targets, scale=max(sorted(map(int, scales)), key=lambda scale: scales[str(scale)], default=1))
    single_channel_fraction = channels["1"] / max(channels.total(), 1)
    are_single_channel = targets.are_masks and single_channel_fraction >= MIN_SINGLE_CHANNEL_FRACTION
    return replace(targets, are_single_channel=are_single_channel)


def has_binary_masks(dataset: Dataset, statistics: FactsStatistics) -> bool:
    """Return whether 255 is the foreground of black and white masks, although the dataset assigns it no class."""
    targets = dataset.targets
    assert targets
    has_white_class = WHITE in targets.class_by_value and not targets.are_single_channel
    if not targets.are_masks or has_white_class or 255 in targets.class_by_value or len(dataset.classes or ()) > 2:
        return False
    masks = statistics.histograms["masks"]
    # If no mask holds 0, then 255 is not a foreground value.
    return masks["with_zero"] > 0 and masks["binary"] / max(masks["nonempty"], 1) >= MIN_BINARY_FRACTION
