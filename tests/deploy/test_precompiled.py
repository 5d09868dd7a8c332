"""Tests the cache locator that loads precompiled kernels from a read-only package."""

import os
import subprocess
import sys

from tests.support.datasets import write_file

KERNEL_SOURCE = """
from sanitizer.decode.jit import kernel

@kernel
def double(value):
    return 2 * value

assert double(2) == 4
print("loaded" if double.stats.cache_hits else "compiled")
"""


def test_precompiled_kernel_loads_and_recompiled_kernel_leaves_package_unchanged(tmp_path):
    module = write_file(tmp_path / "package/kernels.py", KERNEL_SOURCE)

    def run_kernel(**environment):
        environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": ""} | environment
        return subprocess.check_output([sys.executable, module], env=os.environ | environment, text=True).strip()

    def read_package_cache():
        return {file: file.read_bytes() for file in (module.parent / "__pycache__").iterdir()}

    assert run_kernel() == "compiled"
    original_cache = read_package_cache()
    image_environment = {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CACHE_LOCATOR_CLASSES": "sanitizer.decode.precompiled.PrecompiledCacheLocator",
    }
    assert run_kernel(**image_environment) == "loaded"
    assert [run_kernel(**image_environment, NUMBA_CPU_FEATURES=",") for _ in range(2)] == ["compiled", "loaded"]
    assert read_package_cache() == original_cache
