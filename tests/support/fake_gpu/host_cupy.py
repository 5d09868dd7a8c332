"""A fake of the CuPy API that `decode.gpu.cuda` uses. Kernels are the real generated text, compiled for the host.

A stream defers its operations until it is synchronized, so a missing wait is detected, and nvJPEG runs ahead of them
as it does on the H100. Environment variables named FAKE_GPU_... inject errors.
"""

import ctypes
import hashlib
import itertools
import os
import subprocess
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np
import simplejpeg

from sanitizer.decode.gpu import nvjpeg

UNINITIALIZED = 0xA5
MAX_ARGUMENTS = 10

_streams = {}
_current = threading.local()
_pinned_addresses = set()


class DeviceArray:
    def __init__(self, values):
        self._values = values
        self.size = values.size
        self.nbytes = values.nbytes
        self.dtype = values.dtype
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __getitem__(self, key):
        return DeviceArray(self._values[key])

    def reshape(self, *shape):
        return DeviceArray(self._values.reshape(*shape))

    def get(self):
        return self._values.copy()


class Stream:
    def __init__(self, non_blocking):
        self._operations = []
        self.ptr = id(self)
        _streams[self.ptr] = self

    def __enter__(self):
        _current.stream = self

    def __exit__(self, *exception):
        del _current.stream

    def synchronize(self):
        if self._operations:
            time.sleep(float(os.environ.get("FAKE_GPU_DELAY_SECONDS", 0)))
        while self._operations:
            self._operations.pop(0)()


class RawModule:
    def __init__(self, code):
        if os.environ.get("FAKE_GPU_WRONG_KERNEL"):
            code = code.replace("+ 128ll", "+ 127ll")
        source = Path(__file__).with_name("launcher.h").read_text() + code
        options = os.environ.get("FAKE_GPU_COMPILER_OPTIONS", "-O2")
        target = Path(os.environ["FAKE_GPU_DIRECTORY"], hashlib.sha256((source + options).encode()).hexdigest())
        if not target.exists():
            partial_target = f"{target}.{os.getpid()}"
            command = ["c++", *options.split(), "-fno-strict-aliasing", "-shared", "-fPIC", "-xc++", "-"]
            subprocess.run([*command, "-o", partial_target], input=source, text=True, check=True)
            os.replace(partial_target, target)
        self._library = ctypes.CDLL(str(target))
        self._seeds = itertools.count(1)

    def get_function(self, name):
        return partial(self._launch_kernel, getattr(self._library, name))

    def _launch_kernel(self, kernel, grid, block, arguments, stream):
        assert grid[0] > 0
        assert all(type(argument) in (int, DeviceArray) for argument in arguments)
        values = (ctypes.c_long * MAX_ARGUMENTS)(
            *(value if type(value) is int else value.data.ptr for value in arguments)
        )
        seed = -1 if os.environ.get("FAKE_GPU_DESCENDING_ORDER") else next(self._seeds)
        sizes = map(ctypes.c_long, (*grid, *block, seed))
        launch = partial(self._library.launch_kernel, kernel, *sizes, values)
        launch.arguments = arguments  # keeps the arrays allocated until the kernel has run
        stream._operations.append(launch)


class Device:
    @property
    def pci_bus_id(self):
        return f"0000:0{os.environ.get('CUDA_VISIBLE_DEVICES', '0')[-1]}:00.0"


def _allocate_host_array(size, dtype):
    return np.full(size * np.dtype(dtype).itemsize, UNINITIALIZED, np.uint8).view(dtype)


def _allocate_device_array(size, dtype):
    if size * np.dtype(dtype).itemsize > int(os.environ.get("FAKE_GPU_MAX_ARRAY_BYTES", 1 << 40)):
        raise real_cupy.cuda.memory.OutOfMemoryError(size, 0)
    return DeviceArray(_allocate_host_array(size, dtype))


def _copy_memory(target, source, size, kind, stream):
    _streams[stream]._operations.append(partial(ctypes.memmove, target, source, size))


def _set_memory(target, value, size, stream):
    _streams[stream]._operations.append(partial(ctypes.memset, target, value, size))


def _register_memory(address, size, flags):
    assert address not in _pinned_addresses
    if os.environ.get("FAKE_GPU_CANNOT_PIN"):
        raise real_cupy.cuda.runtime.CUDARuntimeError(2)
    _pinned_addresses.add(address)


def _scan_array(array, operation):
    _current.stream._operations.append(partial(np.cumsum, array._values, dtype=array.dtype, out=array._values))


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
def _write_pixels(data, size, target, pitch, channel_count):
    try:
        pixels = simplejpeg.decode_jpeg(ctypes.string_at(data, size), "GRAY" if channel_count == 1 else "RGB")
    except ValueError:
        return  # with a success status, as nvJPEG reports for a truncated file
    if os.environ.get("FAKE_GPU_WRONG_PIXELS"):
        pixels = ~pixels
    for index, row in enumerate(pixels):
        ctypes.memmove(target + index * pitch, row.tobytes(), row.size)


runtime = SimpleNamespace(
    CUDARuntimeError=real_cupy.cuda.runtime.CUDARuntimeError,
    memcpyDefault=real_cupy.cuda.runtime.memcpyDefault,
    memcpyAsync=_copy_memory,
    memsetAsync=_set_memory,
    hostRegister=_register_memory,
    hostUnregister=_pinned_addresses.remove,
)
cupy = SimpleNamespace(
    empty=_allocate_device_array,
    get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
    RawModule=RawModule,
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        runtime=runtime,
    ),
)
cupyx = SimpleNamespace(empty_pinned=_allocate_host_array)
cub = SimpleNamespace(device_scan=_scan_array, CUPY_CUB_CUMSUM=None)


def install_fake_cupy(module, set_attribute):
    set_attribute(module, "cupy", cupy)
    set_attribute(module, "cupyx", cupyx)
    set_attribute(module, "cub", cub)
    nvjpeg._load_library().fake_gpu_set_decoder(_write_pixels)
