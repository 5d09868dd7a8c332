"""The ctypes bindings, the generated CUDA source and the fake CuPy, against the real headers and libraries."""

import ctypes
import re
import subprocess

import pytest

from sanitizer.decode.gpu import nvjpeg
from sanitizer.decode.gpu.service_process import CU_CTX_SCHED_BLOCKING_SYNC
from tests.support.fake_gpu import compile_against_header, find_wheel_headers


def test_constants_and_layout_agree_with_the_header(tmp_path):
    constant_names = ("MAX_COMPONENT", "FLAGS_DEFAULT")
    bound = {
        **{f"NVJPEG_STATUS_{status.name}": status for status in nvjpeg.Status},
        **{f"NVJPEG_BACKEND_{backend.name}": backend for backend in nvjpeg.Backend},
        **{f"NVJPEG_OUTPUT_{output.name}": output for output in nvjpeg.OutputFormat},
        **{f"NVJPEG_{name}": getattr(nvjpeg, name) for name in constant_names},
        **{name: index for index, name in enumerate(("MAJOR_VERSION", "MINOR_VERSION", "PATCH_LEVEL"))},
        "sizeof(nvjpegImage_t)": ctypes.sizeof(nvjpeg.Image),
        "offsetof(nvjpegImage_t, channel)": nvjpeg.Image.channel.offset,
        "offsetof(nvjpegImage_t, pitch)": nvjpeg.Image.pitch.offset,
        "sizeof(nvjpegBackend_t)": ctypes.sizeof(ctypes.c_int),
    }
    lines = "".join(f'printf("%d\\n", (int)({name}));' for name in bound)
    (tmp_path / "print.c").write_text(f"#include <stdio.h>\n#include <nvjpeg.h>\nint main(void) {{ {lines} }}")
    compile_against_header(tmp_path / "print.c", tmp_path / "print")
    declared = map(int, subprocess.check_output([tmp_path / "print"]).split())
    assert dict(zip(bound, declared, strict=True)) == bound


def test_signatures_agree_with_the_header():
    header = re.sub(r"/\*.*?\*/|//[^\n]*", "", (find_wheel_headers() / "nvjpeg.h").read_text(), flags=re.DOTALL)

    def get_declared_type(parameter):
        if re.search(r"\*|Handle_t|State_t|Stream_t|Params_t", parameter):
            return "pointer"
        return ctypes.c_size_t if "size_t" in parameter else ctypes.c_uint if "unsigned" in parameter else ctypes.c_int

    for name, arguments in nvjpeg.SIGNATURES.items():
        (parameters,) = re.findall(rf"nvjpegStatus_t NVJPEGAPI nvjpeg{name}\s*\((.*?)\)", header, re.DOTALL)
        bound = [
            "pointer" if issubclass(argument_type, ctypes.c_void_p | ctypes._Pointer) else argument_type
            for argument_type in arguments
        ]
        assert bound == [get_declared_type(parameter) for parameter in parameters.split(",")], name


def test_wheel_library_has_every_function_and_the_minimum_version():
    find_wheel_headers()
    nvjpeg._load_library.cache_clear()
    assert nvjpeg.get_version() >= nvjpeg.MIN_VERSION


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_every_kernel_compiles(architecture):
    find_wheel_headers()
    from cupy.cuda import nvrtc

    from sanitizer.decode.gpu import transpile

    program = nvrtc.createProgram(transpile.generate_source(), "kernels.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch={architecture}"])
    cubin = nvrtc.getCUBIN(program)
    assert [kernel for kernel in transpile.KERNELS if f".text.{kernel.__name__}\0".encode() not in cubin] == []


def test_context_calls_agree_with_the_driver_header():
    header = (find_wheel_headers() / "cuda.h").read_text()
    assert int(re.search(r"CU_CTX_SCHED_BLOCKING_SYNC = (\w+)", header)[1], 16) == CU_CTX_SCHED_BLOCKING_SYNC
    assert re.search(r"#define cuDevicePrimaryCtxSetFlags +cuDevicePrimaryCtxSetFlags_v2", header)


def test_cupy_has_every_name_of_the_fake():
    find_wheel_headers()
    import cupy
    import cupy.cuda.cub
    import cupyx

    from tests.support.fake_gpu import host_cupy

    pairs = {
        cupy: host_cupy.cupy,
        cupy.cuda: host_cupy.cupy.cuda,
        cupy.cuda.cub: host_cupy.cub,
        cupy.cuda.runtime: host_cupy.runtime,
        cupy.cuda.Device: host_cupy.Device,
        cupy.cuda.Stream: host_cupy.Stream,
        cupy.ndarray: host_cupy.DeviceArray,
        cupy.RawModule: host_cupy.RawModule,
        cupyx: host_cupy.cupyx,
    }
    for real, fake in pairs.items():
        assert {name for name in vars(fake) if not name.startswith("_")} <= set(dir(real))
