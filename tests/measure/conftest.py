import pytest

from sanitizer.measure import archive_tasks


@pytest.fixture
def read_ranges(monkeypatch):
    """The byte range of each read of a container."""
    ranges = []
    read_segments = archive_tasks.read_segments

    def record_range(row, byte_range, *arguments):
        ranges.append(byte_range)
        return read_segments(row, byte_range, *arguments)

    monkeypatch.setattr(archive_tasks, "read_segments", record_range)
    return ranges
