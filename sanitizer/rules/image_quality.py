"""Rules about the content of an image. Gray levels are from 0 to 255."""

from collections.abc import Iterator

import numpy as np

from sanitizer.arrays import BoolArray
from sanitizer.rules.batch import Batch
from sanitizer.rules.findings import SampleFindings
from sanitizer.rules.registry import register_sample_rule

STANDARD_DEVIATIONS = 2  # nearly all pixels are within this many of the mean


def _is_blank(batch: Batch) -> BoolArray:
    return batch.get_floats("contrast") < batch.settings.thresholds.min_contrast


@register_sample_rule(
    "image-blank",
    default="warn",
    description="A uniform image: the standard deviation of its gray levels is under `thresholds.min_contrast`.",
    impact="The image has no content, so its label is noise.",
    remediation="Delete it, and check its source for a lens cap, a dropped frame or a failed render.",
)
def check_image_blank(batch: Batch) -> Iterator[SampleFindings]:
    yield batch.create_findings(_is_blank(batch), "The image is uniform, with gray level {brightness:.0f} out of 255.")


@register_sample_rule(
    "image-dark",
    default="warn",
    description="An image that is almost entirely darker than `thresholds.dark_level`. A night scene with lights "
    "passes.",
    impact="The image contains little except sensor noise.",
    remediation="Delete it, unless the model must work in such lighting.",
)
def check_image_dark(batch: Batch) -> Iterator[SampleFindings]:
    upper_level = batch.get_floats("brightness") + STANDARD_DEVIATIONS * batch.get_floats("contrast")
    is_dark = (upper_level < batch.settings.thresholds.dark_level) & ~_is_blank(batch)
    message = "The image is nearly black: its mean gray level is {brightness:.0f} out of 255."
    yield batch.create_findings(is_dark, message)


@register_sample_rule(
    "image-bright",
    default="warn",
    description="An image that is almost entirely brighter than `thresholds.bright_level`. An object on a white "
    "background passes.",
    impact="Overexposure has erased most of what the label describes.",
    remediation="Delete it, unless the model must work in such lighting.",
)
def check_image_bright(batch: Batch) -> Iterator[SampleFindings]:
    lower_level = batch.get_floats("brightness") - STANDARD_DEVIATIONS * batch.get_floats("contrast")
    is_bright = (lower_level > batch.settings.thresholds.bright_level) & ~_is_blank(batch)
    message = "The image is nearly white: its mean gray level is {brightness:.0f} out of 255."
    yield batch.create_findings(is_bright, message)


@register_sample_rule(
    "image-blurry",
    default="warn",
    description="An image with no sharp edge: its sharpness is under `thresholds.min_sharpness`. Requires "
    "`--decode full`.",
    impact="Its objects have no clear outline, so their labels are imprecise.",
    remediation="Delete it, or replace it with the original if it is an enlarged thumbnail.",
)
def check_image_blurry(batch: Batch) -> Iterator[SampleFindings]:
    # An earlier run with `--decode full` may have cached a `sharpness`, which must not affect this one.
    if batch.settings.decode == "full":
        is_blurry = (batch.get_floats("sharpness") < batch.settings.thresholds.min_sharpness) & ~_is_blank(batch)
        message = "The image is blurred: its sharpness is {sharpness:.2f}, where a sharp photo has 0.5."
        yield batch.create_findings(is_blurry, message)


@register_sample_rule(
    "odd-aspect",
    default="warn",
    description="An image with one side over `thresholds.max_aspect` times the other.",
    impact="Resized to a square input, it is mostly padding or is heavily distorted.",
    remediation="Cut it into tiles, or delete it if it is a banner or an accidental crop.",
)
def check_odd_aspect(batch: Batch) -> Iterator[SampleFindings]:
    width, height = batch.get_sizes()
    ratio = np.maximum(width / height, height / width)
    is_extreme = (ratio > batch.settings.thresholds.max_aspect) & ~batch.has_value("defect")
    message = "At {width} by {height} px, one side is {ratio:.1f} times the other."
    yield batch.create_findings(is_extreme, message, ratio=ratio)
