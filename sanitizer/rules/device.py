"""Rules about images that only one decoding device rejects."""

from collections.abc import Iterator

from sanitizer.rules.batch import Batch
from sanitizer.rules.findings import SampleFindings
from sanitizer.rules.registry import register_sample_rule


@register_sample_rule(
    "nvjpeg-unsupported",
    default="warn",
    can_quarantine=False,  # a sample's status must not depend on which device decoded it
    description="A valid JPEG that only nvJPEG rejects. Only images that were sent to a GPU can get this finding.",
    impact="Loaders that decode on the GPU, such as DALI and torchvision, fail on it or fall back to the CPU.",
    remediation="Save it again as a baseline RGB JPEG, or filter it out by the manifest's `warnings` column.",
)
def check_nvjpeg_unsupported(batch: Batch) -> Iterator[SampleFindings]:
    # An earlier GPU run may have cached an `nvjpeg_refusal`, which must not affect a CPU run.
    if batch.settings.device != "cpu":
        message = "The JPEG is valid, but nvJPEG rejects it: {nvjpeg_refusal}."
        yield batch.create_findings(batch.has_value("nvjpeg_refusal"), message)
