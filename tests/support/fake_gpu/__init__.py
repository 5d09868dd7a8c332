"""A GPU for machines that have none: the driver and nvJPEG in C, and CuPy's memory and launches on the host."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE_DIRECTORY = Path(__file__).parent
# A file that ends in one of these suffixes triggers that behavior in the fake nvJPEG.
REJECTED = b"REFUSEME"
HARDWARE_FAILS = b"HARDFAIL"
UNWRITTEN = b"NOPIXELS"
CRASH = b"CRASHGPU"
HANG = b"HANGSGPU"
CUDA_ERROR = b"FAULTGPU"


def find_wheel_headers():
    """Return the wheels' include directory. Skip the test if the `gpu` extra or a compiler is missing."""
    directories = [Path(entry, "nvidia/cu13/include") for entry in sys.path]
    matches = [path for path in directories if (path / "nvjpeg.h").exists() and (path / "library_types.h").exists()]
    if not (matches and importlib.util.find_spec("cupy") and shutil.which("c++")):
        pytest.skip("needs the gpu extra and a C++ compiler")
    return matches[0]


def compile_against_header(source, output_path, *options):
    # Of the CUDA runtime's header, whose own includes are in another wheel, nvjpeg.h needs only this type.
    runtime = ["-D__CUDA_RUNTIME_API_H__", "-DcudaStream_t=void*", "-include", "stddef.h"]
    subprocess.run(
        ["cc", "-Werror", *runtime, "-I", find_wheel_headers(), source, "-o", output_path, *options], check=True
    )


def build_fake_gpu(directory):
    """Return the environment variables under which a new process finds the fake."""
    libraries = directory / "nvidia/cu13/lib"
    libraries.mkdir(parents=True)
    sources = {"libnvjpeg.so.13": "nvjpeg.c", "libnvidia-ml.so.1": "driver.c", "libcuda.so.1": "driver.c"}
    for library, source in sources.items():
        compile_against_header(SOURCE_DIRECTORY / source, libraries / library, "-shared", "-fPIC")
    shutil.copy(SOURCE_DIRECTORY / "hook.py", directory / "sitecustomize.py")
    return {
        "PYTHONPATH": os.pathsep.join([str(directory), os.environ["PYTHONPATH"]]),
        "LD_LIBRARY_PATH": str(libraries),
        "FAKE_GPU_DIRECTORY": str(directory),
    }
