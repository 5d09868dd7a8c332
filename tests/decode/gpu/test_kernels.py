"""The kernels' generated C++, run on the host."""

import json
import os
import subprocess
import sys

import pytest

from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.gpu import GpuUnusableError, samples
from sanitizer.model import DecodeOptions
from tests.support.images import create_jpeg
from tests.support.jpeg_variants import create_valid_jpeg


@pytest.fixture
def validator(create_cuda):
    from sanitizer.decode.gpu.validator import GpuScanValidator

    return GpuScanValidator(create_cuda())


def compare_facts(validator, files):
    from tests.support.fake_gpu import parity

    return parity.compare_facts(validator, CpuDecoder(DecodeOptions()), files)


def test_facts_equal_the_cpus_in_random_thread_order_under_address_sanitizer(gpu):
    libraries = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    variables = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "FAKE_GPU_COMPILER_OPTIONS": "-O1 -fsanitize=address",
    }
    command = [sys.executable, "-m", "tests.support.fake_gpu.parity", "300"]
    # Compile the CPU's kernels now: that is slow under AddressSanitizer.
    CpuDecoder(DecodeOptions()).run_self_test(thorough=True)
    process = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    counts = json.loads(process.stdout)
    assert (counts["valid"], counts["valid_accepted"], counts["mutants"]) == (300, 300, 2100)
    assert 0 < counts["mutants_accepted"] < 1000  # a mutation may change only a value


def test_valid_files_converge_in_worst_case_thread_order(validator, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_DESCENDING_ORDER", "1")
    large = [samples.create_jpeg(0, 2400, 1800), samples.create_jpeg(1, 2400, 1800, restart_marker_rows=1)]
    assert min(map(len, large)) > 1 << 20
    assert all(compare_facts(validator, [*map(create_valid_jpeg, range(40)), *large, create_jpeg(1, (5000, 9))]))


def test_unconverged_images_are_rejected(validator, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_DESCENDING_ORDER", "1")
    monkeypatch.setattr("sanitizer.decode.gpu.validator.ROUND_COUNT", 1)
    is_accepted = compare_facts(validator, [create_jpeg(1), create_jpeg(2, restart_marker_blocks=1), create_jpeg(3)])
    assert is_accepted == [False, True, False]  # an interval of one segment needs no synchronization


def test_batches_of_several_workers_equal_separate_batches(validator):
    from sanitizer.decode.gpu.self_test import create_host_batch

    _memories, batches = zip(
        *(create_host_batch([create_jpeg(seed), create_jpeg(-seed, optimize=True)]) for seed in (1, 2, 3)), strict=True
    )
    expected = [row for batch in batches for row in validator.validate_scans([batch]).tolist()]
    assert validator.validate_scans(batches).tolist() == expected
    assert len({row[0] for row in expected}) == 6


def test_self_test_detects_a_wrong_kernel(validator, create_cuda, monkeypatch):
    from sanitizer.decode.gpu.self_test import check_validator

    monkeypatch.setenv("FAKE_GPU_DESCENDING_ORDER", "1")
    check_validator(validator)
    monkeypatch.setenv("FAKE_GPU_WRONG_KERNEL", "1")
    with pytest.raises(GpuUnusableError, match="facts differ"):
        check_validator(type(validator)(create_cuda()))
