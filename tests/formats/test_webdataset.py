"""Tests for reading WebDataset tar shards."""

import gzip
import tarfile

import pytest

from sanitizer.formats.webdataset.members import parse_member_name
from tests.support.datasets import write_file
from tests.support.images import create_jpeg, create_png
from tests.support.layouts import Plan, create_layout
from tests.support.tars import create_tar, get_member_offset


def create_members(*names):
    """Return a `.jpg` and a `.cls` member for each of `names`."""
    return [member for name in names for member in ((f"{name}.jpg", create_jpeg(name)), (f"{name}.cls", b"1"))]


def get_quarantined_rules(result):
    return {row["key"].partition("#")[2]: row["rules"] for row in result.tables["quarantine"]}


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_each_sample_gets_expected_rules_in_every_tar_format(check, tmp_path, tar_format):
    long_name = "nested/" * 20 + "사진"
    members = [
        *create_members("valid", long_name),
        ("cut.jpg", create_jpeg("cut")[:5000]),
        ("cut.cls", b"1"),
        ("orphan.cls", b"1"),
        ("bare.jpg", create_jpeg("bare")),
        ("word.jpg", create_jpeg("word")),
        ("word.cls", b"cat"),
        *create_members("twice"),
        ("twice.cls", b"2"),
        *create_members("masked"),
        ("masked.seg.png", create_png("mask")[:200]),
        ("__meta__/x.txt", b""),
        *create_members("json"),
        ("json.json", b"{"),
    ]
    data = create_tar(members, tar_format)
    result = check(write_file(tmp_path / "set/train-000.tar", data).parent)
    assert get_quarantined_rules(result) == {
        "cut": ["image-corrupt"],
        "orphan": ["label-orphan"],
        "bare": ["label-missing"],
        "word": ["label-malformed"],
        "twice": ["label-malformed"],
        "masked": ["label-malformed"],
        "json": ["label-malformed"],
    }
    row = result.get_sample(f"{long_name}.jpg")
    assert result.summary["classes"] == {"1": "1"}
    assert (row["split"], row["class_id"]) == ("train", 1)
    assert data[row["offset"] :][: row["size_bytes"]] == create_jpeg(long_name)


VALID_TAR = create_tar(create_members("a", "b", "c"))
B_OFFSET = get_member_offset(VALID_TAR, "b.jpg")
DAMAGED_TARS = {
    "between members": (VALID_TAR[:B_OFFSET], ["a"]),
    "inside a member": (VALID_TAR[: B_OFFSET + 3000], ["a"]),
    "bad header": (VALID_TAR[: B_OFFSET + 1024] + b"garbage" + VALID_TAR[B_OFFSET + 1031 :], ["a", "c"]),
    "zeroed header": (VALID_TAR[:B_OFFSET] + bytes(1024) + VALID_TAR[B_OFFSET + 1024 :], ["a", "b", "c"]),
    "cut gzip": (gzip.compress(VALID_TAR)[:-5000], ["a", "b"]),
    "no tar": (b"<html>403</html>" * 100, []),
    "empty": (b"", []),
}


@pytest.mark.parametrize("damage", DAMAGED_TARS)
def test_damaged_tar_is_reported_and_readable_samples_are_kept(check, tmp_path, damage):
    data, expected_keys = DAMAGED_TARS[damage]
    result = check(write_file(tmp_path / "set/x.tar", data))
    assert "the archive" in result.get_message("x.tar", "image-corrupt")
    assert [row["key"] for row in result.tables["manifest"]] == [f"x.tar#{name}" for name in expected_keys]


def test_brace_pattern_rerun_decodes_only_changed_tar(check, tmp_path):
    write_file(tmp_path / "set/s-00.tar", VALID_TAR)
    pattern = tmp_path / "set/s-{00..01}.tar"
    out = tmp_path / "out"
    assert check(pattern, out).get_rules("s-01.tar") == {"image-missing"}
    write_file(tmp_path / "set/s-01.tar", gzip.compress(create_tar(create_members("d"))))
    counts = check(pattern, out).counts
    assert (counts["clean"], counts["quarantined"], counts["images_decoded"]) == (4, 0, 1)


def test_jpeg_is_primary_image_regardless_of_member_order(check, tmp_path):
    result = check(
        write_file(
            tmp_path / "set/x.tar",
            create_tar([("a.depth.png", create_png("depth", (40, 30))), ("a.jpg", create_jpeg("a"))]),
        )
    )
    assert (result.get_sample("a.jpg")["codec"], result.get_sample("a.jpg")["width"]) == ("jpeg", 320)


def test_s3_source_gives_same_tables_as_local(check, tmp_path, bucket):
    write_file(tmp_path / "set/x.tar", VALID_TAR[:-12000])
    assert (
        check(bucket.upload_directory(tmp_path / "set")).get_comparable_tables()
        == check(tmp_path / "set").get_comparable_tables()
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a/b.c/0.Seg.PNG", ("a/b.c/0", "seg.png")),
        ("train/._0.jpg", ("train/", "_0.jpg")),
        ("__MACOSX/._0.jpg", ("__MACOSX/", "_0.jpg")),
        *((name, None) for name in ("._0.jpg", "./._0.jpg", "README", "a.b/README", "__meta__/x.txt")),
    ],
)
def test_member_names_are_split_like_the_webdataset_library(name, expected):
    assert parse_member_name(name) == expected


def test_sample_that_lacks_a_common_member_is_quarantined(check, tmp_path):
    members = [
        *create_members("a"),
        ("a.json", b"{}"),
        *create_members("b"),
        ("c.png", create_png("c")),
        ("c.cls", b"1"),
    ]
    result = check(
        write_file(
            tmp_path / "set/x.tar",
            create_tar([*members, ("d.jpg", create_jpeg("d")), ("d.json", b"{}"), *create_members("e")]),
        )
    )
    assert get_quarantined_rules(result) == {"d": ["label-missing"]}
    assert "the .cls member" in result.get_message("d.jpg", "label-missing")


@pytest.mark.parametrize(("shard", "expected"), [("train-1", 1), ("val-0", 1), ("test-0", 0)])
def test_shard_that_lacks_a_common_member_is_quarantined_except_for_testing(check, tmp_path, shard, expected):
    write_file(tmp_path / "set/train-0.tar", VALID_TAR)
    write_file(tmp_path / f"set/{shard}.tar", create_tar([("d.jpg", create_jpeg("d"))]))
    assert check(tmp_path / "set").summary["rules"].get("label-missing", 0) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a", "b", "c", "camera 2.0 left"], {"camera 2"}),
        (["cat.1", "cat.2", "dog.1", "dog.2"], {"cat", "dog"}),
        (["a_jpg.rf.0f", "b_jpg.rf.ee", "c_jpg.rf.ab"], {"a_jpg", "b_jpg", "c_jpg"}),
        (["a.left", "a.right", "b.left", "b.right"], set()),
        ([f"{name}.{view}" for name in "abcd" for view in range(2)], set()),
    ],
)
def test_dotted_names_are_quarantined_unless_they_name_views(check, tmp_path, names, expected):
    result = check(
        write_file(tmp_path / "set/x.tar", create_tar([(f"{name}.jpg", create_jpeg(name)) for name in names]))
    )
    assert get_quarantined_rules(result) == {key: ["label-malformed"] for key in expected}


@pytest.mark.parametrize(("directory", "passed"), [("train/", False), ("./", True)])
def test_macos_members_fail_the_run_where_the_library_reads_them(check, tmp_path, directory, passed):
    members = [
        member
        for name, content in create_members("a", "b")
        for member in ((f"{directory}._{name}", b"\0\5\26\7"), (directory + name, content))
    ]
    summary = check(write_file(tmp_path / "set/x.tar", create_tar(members))).summary
    assert (summary["passed"], "._a.cls" in str(summary["failed_gates"])) == (passed, not passed)


@pytest.mark.parametrize("content", [b"", VALID_TAR[:B_OFFSET]], ids=["empty", "truncated"])
def test_one_damaged_shard_fails_the_run_whatever_its_fraction(check, tmp_path, content):
    write_file(tmp_path / "set/x-0.tar", create_tar(create_members("d", "e")))
    write_file(tmp_path / "set/x-1.tar", content)
    (failure,) = check(tmp_path / "set", settings={"gates.max_quarantined": 1}).summary["failed_gates"]
    assert (failure["gate"], "x-1.tar" in failure["message"]) == ("unreadable_input", True)


@pytest.mark.parametrize(
    ("names", "missing_number"),
    [(["x-000", "x-002"], "001"), (["x-00-of-02"], "01"), (["x-01-of-02", "x-02-of-02"], ""), (["x-003", "x-004"], "")],
)
def test_gap_in_shard_numbers_is_reported(tmp_path, names, missing_number):
    finding_text = Plan(create_layout(tmp_path, *(f"{name}.tar" for name in names))).finding_text
    assert finding_text.rpartition(" ")[2].rstrip(".") == missing_number
