"""Reading chosen members of a tar, for `formats.containers`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from sanitizer.codecs import compute_digest
from sanitizer.formats.containers import ImageLocation
from sanitizer.formats.webdataset.tar import TarStream


def read_members(file: BinaryIO, locations: Sequence[ImageLocation]) -> Iterator[tuple[int, bytes]]:
    """Implement `MemberReader` for a compressed tar. Members are identified by digest, since their names can repeat."""
    indices_by_digest: dict[str | None, list[int]] = defaultdict(list)
    for index, location in enumerate(locations):
        indices_by_digest[location.digest].append(index)
    sizes = {location.size for location in locations}
    stream = TarStream(file)
    for member in stream.iter_members():
        if member.size in sizes:
            content = memoryview(bytearray(member.size))
            if stream.read_into(content):
                yield from ((index, bytes(content)) for index in indices_by_digest.pop(compute_digest(content), ()))
        if not indices_by_digest:
            return
