"""The compiled header parser and batch validation, against the per-file path."""

import pytest

from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.jpeg.descriptors import TABLE_OFFSETS
from sanitizer.decode.slots import create_spans
from sanitizer.model import DecodeOptions
from tests.support.images import create_image, create_jpeg, create_png, encode_image
from tests.support.jpeg_variants import create_valid_jpeg, mutate_jpeg


def join_files(files):
    return memoryview(b"".join(files)), create_spans(0, map(len, files))


@pytest.mark.parametrize("options", [DecodeOptions(), DecodeOptions(full=True), DecodeOptions(max_pixels=35_000)])
def test_batch_facts_equal_per_file_facts(options):
    valid = list(map(create_valid_jpeg, range(60)))
    files = valid + [mutate_jpeg(valid[seed % 60], seed) for seed in range(900)] + [create_png(1), b"\xff", b"\xff\xd8"]
    decoder = CpuDecoder(options)
    assert decoder.inspect_batch(*join_files(files)) == [decoder.inspect_image(memoryview(data)) for data in files]


def test_valid_baseline_jpegs_do_not_take_the_per_file_path(monkeypatch):
    monkeypatch.delattr(CpuDecoder, "inspect_image")
    decoder = CpuDecoder(DecodeOptions())
    assert all(
        facts.fingerprint is not None
        for facts in decoder.inspect_batch(*join_files(list(map(create_valid_jpeg, range(60)))))
    )
    assert decoder.take_scan_seconds() > 0
    assert decoder.take_scan_seconds() == 0


def test_staging_completes_files_that_are_not_baseline_jpegs():
    cmyk = encode_image(create_image(1).convert("CMYK"))
    files = [
        create_png(1),
        create_jpeg(2, progressive=True),
        create_jpeg(3, (127, 200)),
        cmyk,
        create_jpeg(4, keep_rgb=True),
        create_jpeg(5),
    ]
    staged = CpuDecoder(DecodeOptions()).stage_batch(*join_files(files))
    assert staged.indices == [5]
    assert [facts.fingerprint is None for facts in staged.facts] == [False] * 5 + [True]


def test_equal_huffman_tables_get_equal_offsets():
    files = [create_jpeg(1), create_jpeg(2, optimize=True), create_jpeg(3), create_jpeg(4, optimize=True)]
    offsets = CpuDecoder(DecodeOptions()).stage_batch(*join_files(files)).descriptors[:, TABLE_OFFSETS].tolist()
    assert [offsets.index(offset) for offset in offsets] == [0, 1, 0, 3]
