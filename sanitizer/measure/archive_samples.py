"""Streaming a WebDataset tar: grouping its members into samples, decoding their images and checking their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sanitizer.codecs import is_image_name
from sanitizer.decode.router import BatchRouter
from sanitizer.formats.webdataset.byte_ranges import SampleMember
from sanitizer.formats.webdataset.labels import MemberLabels, is_label_suffix
from sanitizer.formats.webdataset.tar import Member, TarStream
from sanitizer.measure.image_batcher import TRUNCATED_MESSAGE, ImageBatcher
from sanitizer.measure.labels import MAX_LABEL_BYTES
from sanitizer.model import ImageFacts
from sanitizer.storage import paths

HIDDEN_FILE_MESSAGE = "Loaders read this hidden file as a sample without an image, which also ends the sample before it"


@dataclass
class ArchiveSample:
    """Consecutive members with the same name. `members` and `images` are keyed by suffix: `jpg`, `depth.png`."""

    name: str
    members: dict[str, Member] = field(default_factory=dict)
    images: dict[str, ImageFacts] = field(default_factory=dict)
    labels: MemberLabels = field(default_factory=MemberLabels)

    @property
    def image_suffixes(self) -> list[str]:
        """The primary image first: `jpg` before `png`, and both before `depth.png`. `[""]` if there is no image."""
        return sorted(self.images, key=lambda suffix: ("." in suffix, not suffix.startswith("jp"))) or [""]


def read_samples(
    stream: TarStream,
    members: Iterator[SampleMember],
    max_count: int,
    router: BatchRouter,
    known_members: Mapping[str, ImageFacts],
) -> tuple[list[ArchiveSample], SampleMember | None]:
    """Return up to `max_count` samples with the facts of their images, and the first member that remains, if any.

    The members named in `known_members` are not decoded.
    """
    batcher = ImageBatcher(router)
    samples: list[ArchiveSample] = []
    try:
        while (item := next(members, None)) and not (item.starts_sample and len(samples) == max_count):
            _add_member(stream, item, samples, batcher, known_members)
        batcher.store_facts()
    finally:
        batcher.release_slot()
    return samples, item


def _add_member(
    stream: TarStream,
    item: SampleMember,
    samples: list[ArchiveSample],
    batcher: ImageBatcher,
    known_members: Mapping[str, ImageFacts],
) -> None:
    """Add the current member of `stream` to the last of `samples` or to a new one, and read it."""
    member, name, starts_sample = item
    suffix = name.field
    if name.is_hidden:  # keyed by its full name, because all hidden files of a directory share `name.key`
        samples.append(ArchiveSample(member.name, {suffix: member}, labels=MemberLabels([HIDDEN_FILE_MESSAGE])))
        return
    if starts_sample:
        samples.append(ArchiveSample(name.key))
    sample = samples[-1]
    if suffix in sample.members:
        sample.labels.problems.append(f"The sample has two .{paths.to_uri(suffix)} files, on which loaders raise")
        return
    sample.members[suffix] = member
    if member.name in known_members:
        sample.images[suffix] = known_members[member.name]
    elif is_image_name(f".{suffix}"):
        batcher.read_image(stream.read_into, member.size, sample.images, suffix)
    elif is_label_suffix(suffix):
        _read_label(stream, member.size, sample.labels, suffix)


def _read_label(stream: TarStream, size: int, labels: MemberLabels, suffix: str) -> None:
    extension = suffix.rpartition(".")[2]
    if size > MAX_LABEL_BYTES:
        # A large JSON member may be metadata. If other samples have boxes, this one is `label-missing`.
        if extension != "json":
            labels.problems.append(f"The .{extension} file is over the limit of {MAX_LABEL_BYTES >> 20} MB")
        return
    content = bytearray(size)
    if stream.read_into(memoryview(content)):
        labels.add_member(suffix, bytes(content))
    else:
        labels.problems.append(f"The .{extension} file is cut short: {TRUNCATED_MESSAGE}")
