"""The calls that a supervisor makes in a service's process. Importing this module loads neither CuPy nor numba."""

import ctypes
import resource
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from sanitizer.decode.gpu import GpuUnusableError, describe_error
from sanitizer.decode.gpu.protocol import ServiceConfig, ServiceStatus

if TYPE_CHECKING:
    from sanitizer.decode.gpu.service import GpuService

CU_CTX_SCHED_BLOCKING_SYNC = 4

_service: "GpuService"


def start_service(config: ServiceConfig) -> ServiceStatus:
    """Start the service of CUDA device 0, or raise `GpuUnusableError`."""
    global _service
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold the workers' images
    try:
        with ThreadPoolExecutor(1) as thread:
            context = thread.submit(_create_context)  # it waits for the driver while the imports use the core
            from sanitizer.decode.gpu.service import GpuService

            context.result()
        _service = GpuService(config)
    except Exception as error:
        raise GpuUnusableError(f"the GPU failed its self-test: {describe_error(error)}") from None
    return get_service_status()


def get_service_status() -> ServiceStatus:
    return _service.get_status()


def _create_context() -> None:
    """Create the primary context so that every wait for the device, nvJPEG's included, sleeps and does not spin.

    CuPy does not bind this flag.
    """
    driver = ctypes.CDLL("libcuda.so.1")
    calls = {
        "cuInit": (0,),
        "cuDevicePrimaryCtxSetFlags_v2": (0, CU_CTX_SCHED_BLOCKING_SYNC),
        "cuDevicePrimaryCtxRetain": (ctypes.byref(ctypes.c_void_p()), 0),
    }
    for name, arguments in calls.items():
        if status := getattr(driver, name)(*arguments):
            raise GpuUnusableError(f"{name} returned CUDA error {status}")
