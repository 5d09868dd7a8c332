"""Tests for reading image lists and class lists."""

import pytest

from sanitizer import UsageError
from sanitizer.formats import documents, image_lists
from sanitizer.formats.class_lists import read_class_list
from sanitizer.formats.path_resolver import PathResolver
from tests.support.datasets import write_file
from tests.support.layouts import create_layout

LIST_TEXT = "obj/a.jpg\nobj/café b.png\n"
EXPECTED_PATHS = ["obj/a.jpg", "obj/café b.png"]


@pytest.fixture
def read_list(tmp_path):
    """Return a function that reads `content` as an image list, and returns its paths relative to `tmp_path`."""

    def read_paths(content):
        create_layout(tmp_path, "obj/a.jpg", "#1/a.jpg")
        resolver = PathResolver([str(tmp_path)], [str(tmp_path)], [])
        entries = image_lists.read_image_list(str(write_file(tmp_path / "train.txt", content)), "train", resolver)
        return [f"{directory}/{name}".removeprefix(f"{tmp_path}/") for _, directory, name in entries]

    return read_paths


@pytest.mark.parametrize(
    "content",
    [
        LIST_TEXT.strip(),
        LIST_TEXT.replace("\n", "\r\n"),
        LIST_TEXT.replace("\n", "\r"),
        LIST_TEXT.replace("\n", "\r\r\n"),
        LIST_TEXT.replace("/", "\\"),
        LIST_TEXT.replace("obj/", ".\\\\obj\\\\"),
        LIST_TEXT.replace("obj/", "./obj//"),
        "\ufeff" + LIST_TEXT.replace("\n", "\n\ufeff"),
        LIST_TEXT.encode("utf-16"),
        "\n \n" + LIST_TEXT.replace("\n", " \t\n\n") + "\x1a",
        "\"obj/a.jpg\"\n'obj/café b.png'\n",
        LIST_TEXT.replace("\n", ",,\n") + ",,\n",
        "sep=;\nimage;note\n" + LIST_TEXT.replace("\n", ";checked 1/2\n"),
        'path,class\n"obj/a.jpg",cat\n"obj/café b.png",dog\n',
        LIST_TEXT.replace("\n", " 3\n"),
        LIST_TEXT.replace("\n", "\tlabels/a.txt\n"),
        "# made 1.2.2025\n" + LIST_TEXT + "# obj/b.jpg\n#obj/c.jpg\n#/old/obj/d.jpg\n",
        f"```txt\n{LIST_TEXT}```\n",
        LIST_TEXT + "obj/._a.jpg\n__MACOSX/obj/a.jpg\nobj/\n",
    ],
)
def test_image_list_syntax_variants_give_same_paths(read_list, content):
    assert read_list(content) == EXPECTED_PATHS


def test_line_ending_or_character_may_span_two_chunks(read_list, monkeypatch):
    monkeypatch.setattr(documents, "CHUNK_BYTES", 1)
    assert read_list(LIST_TEXT.replace("\n", "\r\n")) == EXPECTED_PATHS


@pytest.mark.parametrize("name", ["#1.jpg", "#1/a.jpg", "obj/a,b;c.jpg", "obj/a.jpg copy.jpg", "obj/it's.jpg"])
def test_unusual_file_names_are_preserved(read_list, name):
    assert read_list(name) == [name]


def test_non_utf8_bytes_are_preserved_in_file_names(read_list):
    assert read_list(b"obj/caf\xe9.jpg\n") == ["obj/caf\udce9.jpg"]


def test_line_without_image_extension_remains_an_entry(read_list):
    assert read_list("obj/a.jpg\nobj/b.jp\nc\n") == ["obj/a.jpg", "obj/b.jp", "c"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("000005\n000007\n", "starts with '000005'"),
        ("0 0.5 0.5 0.2 0.2\n", "not a list of images"),
        (LIST_TEXT.encode("utf-16-le"), "save it as UTF-8"),
        pytest.param("obj/a.jpg " * 10_000, "one on each line", id="one line"),
    ],
)
def test_file_that_is_not_an_image_list_is_refused(read_list, content, cause):
    with pytest.raises(UsageError, match=cause):
        read_list(content)


@pytest.mark.parametrize(
    ("content", "class_count", "names"),
    [
        ("\ufeffcat\r\ntraffic light \r\n\r\n", None, ["cat", "traffic light"]),
        ("cat\n猫".encode("utf-16"), None, ["cat", "猫"]),
        ('sep=,\n# exported today\n"cat",,\n"dog, ""big""",,\n,,\n', None, ["cat", 'dog, "big"']),
        ('a\n,\n#\n;\n"\nb\n', None, ["a", ",", "#", ";", '"', "b"]),
        ("cat\n\ndog\n", None, ["cat", "dog"]),
        ("cat\n\ndog\n", 2, ["cat", "dog"]),
        ("cat\n\ndog\n\n", 3, ["cat", "1", "dog"]),
        ("", None, []),
    ],
)
def test_class_list_syntax_variants_give_expected_names(tmp_path, content, class_count, names):
    assert read_class_list(str(write_file(tmp_path / "classes.txt", content)), [], class_count) == names


def test_class_list_in_legacy_encoding_is_refused(tmp_path):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read_class_list(str(write_file(tmp_path / "classes.txt", "猫\n狗".encode("gbk"))), [])


@pytest.mark.parametrize(
    ("first_line", "class_count", "is_reported"),
    [
        ("Class Name", None, True),
        ("names:", 1, True),
        ("class", 2, False),
        ("name", None, False),
        ("classroom", None, False),
    ],
)
def test_possible_header_remains_class_0_and_is_reported(tmp_path, first_line, class_count, is_reported):
    findings = []
    path = write_file(tmp_path / "classes.txt", f"{first_line}\ncat")
    assert read_class_list(str(path), findings, class_count) == [first_line, "cat"]
    assert ["If it is a heading" in finding.message for finding in findings] == [True] * is_reported
