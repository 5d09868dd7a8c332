"""Reading the images of chosen records of a TFRecord file, for `formats.containers`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO

from google.protobuf.message import DecodeError

from sanitizer.formats.container_records import ByteRange, ContainerError
from sanitizer.formats.containers import ImageLocation, group_by_number, select_contents
from sanitizer.formats.tfrecord.framing import Frame, iter_frames
from sanitizer.formats.tfrecord.messages import parse_example


def read_members(file: BinaryIO, locations: Sequence[ImageLocation]) -> Iterator[tuple[int, bytes]]:
    """Implement `MemberReader`. The images of a gzipped file have no offset, so it is read up to the last of them."""
    with suppress(ContainerError, DecodeError):  # the caller reports unread images
        indices_by_number = group_by_number(locations)
        for number, frame in enumerate(iter_frames(file, ByteRange())):
            if isinstance(frame, Frame) and (indices := indices_by_number.pop(number, None)):
                features = parse_example(frame.content).values()
                contents = [values[0] for values in features if values and type(values[0]) is bytes]
                yield from select_contents(contents, indices, locations)
            if not indices_by_number:
                return
