"""Rules about captions. A missing or orphan caption is `label-missing` or `label-orphan`."""

from collections.abc import Iterator

from sanitizer.rules.batch import Batch
from sanitizer.rules.findings import SampleFindings
from sanitizer.rules.registry import register_sample_rule


@register_sample_rule(
    "caption-empty",
    default="quarantine",
    description="A caption file, member or cell that is empty or blank. In a table that also has boxes or classes, "
    "this is only a warning.",
    impact="The model is trained to associate the image with an empty prompt.",
    remediation="Write the caption. The usual cause is a captioning job that failed on this image.",
)
def check_caption_empty(batch: Batch) -> Iterator[SampleFindings]:
    yield batch.create_findings(batch.is_equal("caption", "") & batch.has_value("image"), "The caption is empty.")
