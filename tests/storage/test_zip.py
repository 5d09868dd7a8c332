import random
import struct
import zipfile
import zlib

import pytest

from sanitizer.errors import NotFoundError, UsageError
from sanitizer.storage import find_zip, get_store, paths
from sanitizer.storage.base import DamagedFileError, FileChangedError, ReadRequest
from sanitizer.storage.local import LocalStore
from tests.support.datasets import write_file
from tests.support.zips import create_zip, damage_member, patch_directory

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]
TWO_MEMBERS = create_zip({"a": b"1", "b": b"2"})


def list_requests(root):
    return [
        ReadRequest(paths.join(directory, name), size, version)
        for directory, *columns in get_store(root).list_files([root], True, lambda _: False)
        for name, size, version in zip(*columns, strict=True)
    ]


def fetch_members(root, requests=None):
    """Return the content or the error of each listed member, by name."""
    requests = requests or list_requests(root)
    buffers = [bytearray(request.size) for request in requests]
    errors = get_store(root).fetch(requests, list(map(memoryview, buffers)))
    names = [paths.make_relative(request.path, root) for request in requests]
    return {name: error or buffer for name, error, buffer in zip(names, errors, buffers, strict=True)}


def write_zip(tmp_path, content):
    return f"{write_file(tmp_path / 'set.zip', content)}#"


def test_names_are_those_that_unzip_creates(tmp_path):
    unicode_path = struct.pack("<BI", 1, zlib.crc32(b"w\xa0\xa0")) + "кот".encode()
    winrar_entry = zipfile.ZipInfo("wAA")
    winrar_entry.extra = struct.pack("<HH", 0x7075, len(unicode_path)) + unicode_path
    names = ["a\\b", "./c", "/d", "../../e", "猫", "cpA", "macAA", winrar_entry, "f/", "__MACOSX/._c", ".DS_Store"]
    content = create_zip(dict.fromkeys(names, b"x"))
    for placeholder, name in {b"cpA": b"cp\x82", b"macAA": "macé".encode(), b"wAA": b"w\xa0\xa0"}.items():
        content = content.replace(placeholder, name)
    root = write_zip(tmp_path, content)
    assert fetch_members(root) == dict.fromkeys(["a/b", "c", "d", "e", "猫", "cpé", "macé", "кот"], b"x")
    assert get_store(root).list_directory(root).directories == ["a", "f"]
    assert get_store(root).read(f"{root}a/b") == get_store(root).read(f"{root}/a/b") == b"x"
    assert paths.resolve(f"{root}/a", "../../c") == f"{root}/c"
    with pytest.raises(NotFoundError, match="no member z"):
        get_store(root).read(f"{root}z")


@pytest.mark.parametrize("method", METHODS)
def test_zip64_member_reads_and_seeks_like_a_file(tmp_path, monkeypatch, method):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rng = random.Random(0)
    members = {"empty": b"", "large": rng.randbytes(900_000) + bytes(9 << 20), "last": b"z" * 200}
    content = create_zip(members, method)
    assert b"PK\x06\x06" in content
    root = write_zip(tmp_path, content)
    assert fetch_members(root) == members
    assert {name: get_store(root).read(root + name) for name in members} == members
    with get_store(root).open(f"{root}large") as file:
        for offset in (800_000, 5, 262_100, len(members["large"]) - 9, 899_990):
            file.seek(offset)
            assert file.read(70_000) == members["large"][offset : offset + 70_000]


@pytest.mark.parametrize("method", METHODS)
def test_damaged_member_is_distinguished_from_a_storage_failure(tmp_path, monkeypatch, method):
    members = {"a": b"intact", "b": random.Random(0).randbytes(500)}
    root = write_zip(tmp_path, damage_member(create_zip(members, method), "b"))
    requests = list_requests(root)
    results = fetch_members(root)
    assert results["a"] == b"intact"
    assert isinstance(results["b"], DamagedFileError)
    with pytest.raises(DamagedFileError, match=r"set\.zip#b is damaged"):
        get_store(root).read(f"{root}b")

    read_ranges = LocalStore.read_ranges
    fill_values = iter(range(9))
    with monkeypatch.context() as patch:
        patch.setattr(
            LocalStore,
            "read_ranges",
            lambda *arguments: [memoryview(bytes([next(fill_values)]) * len(data)) for data in read_ranges(*arguments)],
        )
        assert all("two reads" in str(error) for error in fetch_members(root).values())
    write_file(tmp_path / "new", bytes(1000)).replace(tmp_path / "set.zip")
    assert set(map(type, fetch_members(root, requests).values())) == {FileChangedError}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TWO_MEMBERS[:-30], "truncated"),
        (patch_directory(TWO_MEMBERS, 8, b"\1"), "encrypted"),
        (patch_directory(TWO_MEMBERS, 10, b"\x09"), "deflate64"),
        (patch_directory(TWO_MEMBERS, 24, b"\0\0\0\x7f"), "limit of 200 times"),
        (patch_directory(TWO_MEMBERS, 32, b"\xff"), "damaged directory"),
        (patch_directory(TWO_MEMBERS, 42, b"\xff\xff"), "damaged directory"),
        (create_zip({"a/b": b"1", "a\\b": b"2"}), "two different members"),
        (create_zip({"a/" * 101 + "b": b""}), "100 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_zip_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(UsageError, match=rf"set\.zip .*{cause}"):
        list_requests(write_zip(tmp_path, content))


def test_member_never_expands_past_its_declared_size(tmp_path):
    root = write_zip(tmp_path, patch_directory(create_zip({"a": bytes(1 << 20)}), 24, struct.pack("<I", 10)))
    assert isinstance(fetch_members(root)["a"], DamagedFileError)
    with pytest.raises(DamagedFileError):
        get_store(root).read(f"{root}a")


def test_file_with_hash_character_is_not_a_member(tmp_path):
    write_file(tmp_path / "a.zip", TWO_MEMBERS)
    for name in ("a.zip#a", "b.zip#a"):
        path = str(write_file(tmp_path / name, b"own"))
        assert find_zip(path) is None
        assert get_store(path).read(path) == b"own"
