import json

import pyarrow.parquet as pq
import pytest

from sanitizer.export import export
from sanitizer.text import redact_urls
from tests.support.datasets import run_cli, write_file
from tests.support.images import create_jpeg
from tests.support.tars import create_tar

SECRET = "hunter2"
URLS = [f"https://ann:{SECRET}@example.invalid/x/b.jpg", f"https://example.invalid/c.jpg?X-Amz-Signature={SECRET}"]
IMAGES = [{"id": index, "file_name": name, "flickr_url": URLS[0]} for index, name in enumerate(["a.jpg", *URLS])]
DOCUMENTS = {
    "train.csv": "image,label\n" + "".join(f"{name},cat\n" for name in ["a.jpg", *URLS]),
    "train.txt": "\n".join(["a.jpg", *URLS]),
    "train.manifest": "".join(json.dumps({"source-ref": name, "class": "0"}) + "\n" for name in ["a.jpg", *URLS]),
    "train.json": json.dumps(
        {
            "images": IMAGES,
            "annotations": [{"id": 1, "image_id": URLS[1], "category_id": 1, "bbox": URLS[0]}],
            "categories": [{"id": 1, "name": "cat"}],
            "licenses": [{"id": 1, "url": URLS[1]}],
        }
    ),
    "data.yaml": f"path: {URLS[0]}\ntrain: train.txt\ntest: {URLS[1]}\nnames: [a, b]\n",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ann:hunter2@host/a.jpg", "https://REDACTED@host/a.jpg"),
        ("see ray://t0ken@head:10001 now", "see ray://REDACTED@head:10001 now"),
        ("ftp://ann:p@ss@host/a@2x.jpg", "ftp://REDACTED@host/a@2x.jpg"),
        ("s3://AKIA:ab/cd@bucket/a.jpg", "s3://REDACTED@bucket/a.jpg"),
        ("https://h/a.jpg?id=7&X-Amz-Signature=f0/0&x=1", "https://h/a.jpg?id=7&X-Amz-Signature=REDACTED&x=1"),
        ("'https://h/a.jpg?sv=1&sig=f00' is absent", "'https://h/a.jpg?sv=1&sig=REDACTED' is absent"),
        (r'{"url":"https:\/\/a:b@h\/a?token=f\/0"}', r'{"url":"https:\/\/REDACTED@h\/a?token=REDACTED"}'),
        ("http://a:b@one/x,http://c:d@two/y", "http://REDACTED@one/x,http://REDACTED@two/y"),
    ],
)
def test_secret_in_url_is_redacted(text, expected):
    assert redact_urls(text) == expected
    assert redact_urls(expected) == expected


@pytest.mark.parametrize(
    "text",
    ["https://host:8080/a@2x.jpg?id=7", "s3://bucket/a:b@c.jpg?token=1", "/data/a.jpg?sig=1", "file:///a:b@c/%FF.jpg"],
)
def test_text_without_secret_is_unchanged(text):
    assert redact_urls(text) == text


@pytest.mark.parametrize("name", DOCUMENTS)
def test_secret_reaches_no_output_or_state(check, tmp_path, name):
    write_file(tmp_path / "set/a.jpg", create_jpeg("a"))
    write_file(tmp_path / "set/a.txt", "\n".join(URLS))
    write_file(tmp_path / "set/train.txt", DOCUMENTS["train.txt"])
    result = check(write_file(tmp_path / "set" / name, DOCUMENTS[name]), settings={"rules.label-malformed": "warn"})
    export(result.out, "list", result.out / "export", run_id=result.run.run_id)
    assert_secret_is_redacted(result)


@pytest.mark.parametrize("text", [URLS[0], f"see {URLS[0]}", URLS[0].replace("@", "x" * 60 + "@")])
def test_secret_in_file_content_reaches_no_output_or_state(check, tmp_path, text):
    content = text.encode()
    members = [("a.jpg", create_jpeg("a")), ("a.cls", content), ("b.jpg", content), ("b.cls", b"0")]
    assert_secret_is_redacted(check(write_file(tmp_path / "set/x.tar", create_tar(members))))


def assert_secret_is_redacted(result):
    assert "REDACTED" in str(result.tables)
    for path in filter(lambda path: path.is_file(), result.out.rglob("*")):
        content = pq.read_table(path).to_pylist() if path.suffix == ".parquet" else path.read_bytes()
        assert SECRET not in str(content), path


@pytest.mark.parametrize("source", [*URLS, f"s3://AKIA:{SECRET}@bucket/set"])
def test_secret_in_the_source_is_not_printed(tmp_path, source):
    process = run_cli("run", source, "--out", tmp_path / "out")
    assert (process.returncode, "REDACTED" in process.stderr, SECRET in process.stderr) == (2, True, False)
