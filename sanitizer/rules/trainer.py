"""Rules about the limits of a specific trainer. Each applies only if its `trainer.` setting is set, as by a preset."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.analysis.context import DatasetContext
from sanitizer.arrays import BoolArray, to_bool_array
from sanitizer.model import DatasetFinding
from sanitizer.rules.batch import Batch
from sanitizer.rules.findings import SampleFindings
from sanitizer.rules.registry import register_dataset_rule, register_sample_rule


def _is_disallowed(values: pa.Array, allowed: Sequence[str]) -> BoolArray:
    """Return which of `values` are neither null nor in `allowed`."""
    return to_bool_array(values.is_valid()) & ~to_bool_array(pc.is_in(values, pa.array(allowed)))


@register_sample_rule(
    "trainer-codec",
    default="quarantine",
    description="A valid image whose codec is not in `trainer.codecs`.",
    impact="The trainer skips it or fails on it.",
    remediation="Convert it to JPEG or PNG.",
)
def check_trainer_codec(batch: Batch) -> Iterator[SampleFindings]:
    if codecs := batch.settings.trainer.codecs:
        is_rejected = batch.is_decoded & _is_disallowed(batch["codec"], codecs)
        message = "The image is {codec}, and the trainer accepts only {allowed}."
        yield batch.create_findings(is_rejected, message, allowed=", ".join(codecs))


@register_sample_rule(
    "trainer-channels",
    default="quarantine",
    description="An image whose number of channels is not in `trainer.channels`.",
    impact="A trainer that does not convert it, such as SageMaker's built-in detector, fails on its shape.",
    remediation="Convert it to RGB.",
)
def check_trainer_channels(batch: Batch) -> Iterator[SampleFindings]:
    if counts := batch.settings.trainer.channels:
        is_allowed = to_bool_array(pc.is_in(batch["channels"].cast(pa.int64()), pa.array(counts)))
        message = "The trainer accepts {allowed} channels, and the image has {channels}."
        yield batch.create_findings(batch.is_decoded & ~is_allowed, message, allowed=" or ".join(map(str, counts)))


@register_sample_rule(
    "trainer-extension",
    default="warn",
    description="An image whose extension is not in `trainer.extensions`.",
    impact="Ultralytics skips it silently, and Darknet does not find its label.",
    remediation="Rename it, or train on `sanitizer export`, which gives each image its codec's usual extension.",
)
def check_trainer_extension(batch: Batch) -> Iterator[SampleFindings]:
    trainer = batch.settings.trainer
    if trainer.extensions:
        extensions = pc.extract_regex(batch["image"], r"(?P<extension>(?:\.[^./]*)?)$").flatten()[0]
        normalized = pc.ascii_lower(extensions) if trainer.mixed_case_extensions else extensions
        allowed = [f".{variant}" for extension in trainer.extensions for variant in (extension, extension.upper())]
        is_rejected = batch.is_decoded & _is_disallowed(normalized, allowed)
        message = "The trainer does not accept `{extension}` as an image extension."
        yield batch.create_findings(is_rejected, message, extension=extensions)


@register_sample_rule(
    "trainer-path",
    default="warn",
    description="An image whose path is longer than `trainer.max_path_bytes`, or contains one of "
    "`trainer.unsafe_characters`.",
    impact="AlexeyAB's Darknet puts the path of an invalid label, unquoted, into a shell command in a 256-byte buffer.",
    remediation="Rename it, or train on `sanitizer export --to darknet`, whose paths are short and safe.",
)
def check_trainer_path(batch: Batch) -> Iterator[SampleFindings]:
    trainer = batch.settings.trainer
    paths = batch["image"]
    if limit := trainer.max_path_bytes:
        lengths = pc.binary_length(paths)
        message = "The path has {length} bytes, and the trainer accepts at most {limit}."
        yield batch.create_findings(to_bool_array(pc.greater(lengths, limit)), message, length=lengths, limit=limit)
    if trainer.unsafe_characters:
        escaped = "".join(f"\\x{{{ord(character):x}}}" for character in trainer.unsafe_characters)
        matches = pc.extract_regex(paths, f"(?P<character>[{escaped}])").flatten()[0]
        message = "The path has {character!r}, which the trainer cannot handle."
        yield batch.create_findings(to_bool_array(matches.is_valid()), message, character=matches)


@register_dataset_rule(
    "trainer-classes",
    description="Class ids that are not 0 to n-1, where `trainer.consecutive_classes` is set.",
    impact="The trainer sizes its outputs by the number of classes, so the highest ids are out of range.",
    remediation="Train on `sanitizer export`, which renumbers the classes for `yolo`, `darknet` and `sagemaker`.",
)
def check_trainer_classes(context: DatasetContext) -> Iterator[DatasetFinding]:
    ids = sorted(context.dataset.classes or ())
    if context.settings.trainer.consecutive_classes and ids != list(range(len(ids))):
        message = f"The class ids run from {ids[0]} to {ids[-1]}, and the trainer needs 0 to {len(ids) - 1}."
        yield DatasetFinding("trainer-classes", message)
