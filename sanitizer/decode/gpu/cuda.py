"""The CuPy runtime layer: compiled kernels, pinned memory, and streams with reusable buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import cub
from numpy.typing import NDArray

from sanitizer.decode.buffers import BufferPool
from sanitizer.decode.gpu.transpile import KERNELS, Kernel, generate_source

DeviceArray = Any

THREADS_PER_BLOCK = 128
MIN_CAPACITY = 1 << 16
ERROR_MEMORY_ALLOCATION = 2


class Cuda:
    """Device 0 of this process. Running out of device or pinned memory raises `MemoryError`."""

    def __init__(self) -> None:
        self.pci_bus_id: str = cupy.cuda.Device().pci_bus_id
        module = cupy.RawModule(code=generate_source())
        self.kernels = {kernel: module.get_function(kernel.__name__) for kernel in KERNELS}

    def pin_memory(self, array: NDArray[np.uint8]) -> None:
        with _translate_allocation_errors():
            cupy.cuda.runtime.hostRegister(array.ctypes.data, array.size, 0)

    def unpin_memory(self, array: NDArray[np.uint8]) -> None:
        cupy.cuda.runtime.hostUnregister(array.ctypes.data)


class CudaStream:
    """A stream and its buffers, for one thread at a time. Only `synchronize` and `download_array` wait for the device.

    A buffer is identified by its name, and is valid until that name is requested again.
    """

    def __init__(self, cuda: Cuda) -> None:
        self._kernels = cuda.kernels
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._device_buffers = BufferPool(self._allocate_device_array, _get_capacity)
        self._pinned_buffers = BufferPool(_allocate_pinned_array, _get_capacity)
        self.handle: int = self._stream.ptr

    def get_buffer(self, name: str, size: int, dtype: type) -> DeviceArray:
        return self._device_buffers.get_array(name, size, dtype)

    def get_zeros(self, name: str, size: int, dtype: type) -> DeviceArray:
        array = self.get_buffer(name, size, dtype)
        cupy.cuda.runtime.memsetAsync(array.data.ptr, 0, array.nbytes, self.handle)
        return array

    def copy_memory(self, destination_address: int, source_address: int, size: int) -> None:
        runtime = cupy.cuda.runtime
        runtime.memcpyAsync(destination_address, source_address, size, runtime.memcpyDefault, self.handle)

    def upload_array(self, name: str, values: NDArray[Any]) -> DeviceArray:
        pinned = self._pinned_buffers.get_array(name, values.size, values.dtype.type)
        pinned[:] = values.ravel()
        array = self.get_buffer(name, values.size, values.dtype.type)
        self.copy_memory(array.data.ptr, pinned.ctypes.data, pinned.nbytes)
        return array

    def download_array(self, name: str, array: DeviceArray) -> NDArray[Any]:
        pinned = self._pinned_buffers.get_array(name, array.size, array.dtype.type)
        self.copy_memory(pinned.ctypes.data, array.data.ptr, pinned.nbytes)
        self.synchronize()
        return pinned.copy()

    def launch_kernel(self, kernel: Kernel, thread_count: int, *arguments: DeviceArray | int) -> None:
        """Queue `kernel` with `thread_count` as its first argument. CuPy passes a Python integer as a 64-bit one."""
        grid = (-(-thread_count // THREADS_PER_BLOCK),)
        self._kernels[kernel](grid, (THREADS_PER_BLOCK,), (thread_count, *arguments), stream=self._stream)

    def compute_prefix_sum(self, array: DeviceArray) -> None:
        """Compute the inclusive sum in place. Unlike `cupy.cumsum`, this needs no copy and compiles nothing."""
        with self._stream:
            cub.device_scan(array, cub.CUPY_CUB_CUMSUM)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def release_buffers(self) -> None:
        self.synchronize()
        self._device_buffers.clear()
        self._pinned_buffers.clear()
        cupy.get_default_memory_pool().free_all_blocks()

    def _allocate_device_array(self, size: int, dtype: type) -> DeviceArray:
        with self._stream:
            return cupy.empty(size, dtype)


def _get_capacity(size: int) -> int:
    """Round `size` up to a power of two, since every allocation stalls the stream."""
    return 1 << max(size - 1, MIN_CAPACITY - 1).bit_length()


def _allocate_pinned_array(size: int, dtype: type) -> NDArray[Any]:
    with _translate_allocation_errors():
        return cupyx.empty_pinned(size, dtype)


@contextmanager
def _translate_allocation_errors() -> Iterator[None]:
    """Raise `MemoryError` if pinning host memory fails. CuPy's error for device memory is one already."""
    try:
        yield
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == ERROR_MEMORY_ALLOCATION:
            raise MemoryError from error
        raise
