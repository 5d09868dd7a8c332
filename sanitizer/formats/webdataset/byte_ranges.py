"""Dividing the samples of a plain tar among byte ranges, so that readers need neither an index nor a scan.

The reader of a range begins at the first block that is a valid header. It hands over at the same sample as the reader
of the previous range, unless that block is the content of a member, as in a nested tar. The caller detects this by
comparing `TarStream.position` on both sides.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sanitizer.formats.container_records import ByteRange
from sanitizer.formats.webdataset.members import MemberName, parse_member_name
from sanitizer.formats.webdataset.tar import BLOCK_BYTES, Member, TarStream


class SampleMember(NamedTuple):
    member: Member
    name: MemberName
    starts_sample: bool


class _BoundaryDetector:
    """Finds the first start of a sample that can be recognized without reading anything before `offset`."""

    def __init__(self, offset: int) -> None:
        self._offset = offset
        self._has_seen_member = False
        self._knows_previous_name = False

    def check_member(self, member: Member, name: MemberName | None, starts_sample: bool) -> bool:
        """Return whether `member` is the boundary. Pass every member, in order."""
        if member.offset is None or member.offset - BLOCK_BYTES < self._offset:
            return False
        is_boundary = starts_sample and self._knows_previous_name
        # The name of the first member may be in an extended header before `offset`.
        self._knows_previous_name |= self._has_seen_member and name is not None
        self._has_seen_member = True
        return is_boundary


def iter_sample_members(stream: TarStream, byte_range: ByteRange) -> Iterator[SampleMember]:
    """Yield the members of the samples in `byte_range`, grouped as the webdataset library does.

    `stream` must begin at `byte_range.start`, and is left at the first member of the next range. The offsets of a range
    are multiples of `BLOCK_BYTES`. The range at 0 of a compressed tar has all its samples.
    """
    has_started = byte_range.start == 0
    if not has_started and not stream.find_header(byte_range.stop):
        return
    start_detector, stop_detector = map(_BoundaryDetector, byte_range)
    previous_key = None
    for member in stream.iter_members():
        name = parse_member_name(member.name)
        starts_sample = name is not None and (name.is_hidden or name.key != previous_key)
        if stop_detector.check_member(member, name, starts_sample):
            return
        has_started = has_started or start_detector.check_member(member, name, starts_sample)
        if name is not None:
            previous_key = name.key
            if has_started:
                yield SampleMember(member, name, starts_sample)
