"""Two byte ranges of a tar have all its samples between them, wherever the cut is."""

import io
import random
import tarfile

import pytest

from sanitizer.formats.container_records import ByteRange
from sanitizer.formats.webdataset.byte_ranges import iter_sample_members
from sanitizer.formats.webdataset.tar import BLOCK_BYTES, TarStream
from tests.support.tars import create_tar

NAMES = ["a.jpg", "a.cls", "b.jpg", "README", "d/._a", "d/._b", f"{'long/' * 20}a.jpg", f"{'long/' * 20}a.cls"]


def read_range(data, byte_range):
    """Return the members in `byte_range`, the position of the first, and the position after the last."""
    stream = TarStream(io.BytesIO(data), byte_range.start)
    items = [(item, stream.position) for item in iter_sample_members(stream, byte_range)]
    return [item for item, _ in items], items[0][1] if items else None, stream.position


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_ranges_meet_at_the_start_of_a_sample(tar_format):
    rng = random.Random(tar_format)
    data = create_tar([(name, rng.randbytes(rng.randrange(1500))) for name in rng.choices(NAMES, k=40)], tar_format)
    expected_members, _, _ = read_range(data, ByteRange())
    for offset in range(BLOCK_BYTES, len(data), BLOCK_BYTES):
        first_members, _, stop_position = read_range(data, ByteRange(0, offset))
        last_members, start_position, _ = read_range(data, ByteRange(offset))
        assert (first_members + last_members, stop_position) == (expected_members, start_position)
        assert not last_members or last_members[0].starts_sample
