"""The contract of a dataset format: how it is detected, and what discovering a source returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sanitizer.formats.catalog import Catalog
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.source import Source

if TYPE_CHECKING:
    from sanitizer.config import Settings


@dataclass(frozen=True)
class Discovery:
    """The result of `Format.discover`: the properties of a dataset, and its samples."""

    dataset: Dataset
    plan: SamplePlan


@dataclass(frozen=True)
class Format:
    """A dataset format. Each format module or package exposes one as `FORMAT`."""

    name: str
    discover: Callable[[Source, "Settings", Catalog], Discovery]
    """List the samples of a source, without decoding any image."""
    detect_signature: Callable[[Source], str | None] = lambda source: None
    """Return a few words that name the evidence that a source has this format, or None if there is none."""
    matches_as_fallback: Callable[[Source], bool] = lambda source: False
    """Test for weaker evidence, which counts only if no format detects its signature."""
    describes_masks: Callable[[Source], bool] = lambda source: False
    """Test whether a source with this format's signature describes its masks, so that it does not count as `pairs`."""
