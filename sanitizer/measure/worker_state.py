"""What a worker process keeps between shards: its decoder sandbox, and its connections to the GPU services."""

from functools import cache

from sanitizer.decode.gpu.protocol import ServiceConfig
from sanitizer.decode.router import BatchRouter
from sanitizer.decode.sandbox import Sandbox
from sanitizer.model import DecodeOptions


@cache
def get_sandbox(options: DecodeOptions) -> Sandbox:
    return Sandbox(options)


@cache
def get_router(sandbox: Sandbox, service_config: ServiceConfig | None) -> BatchRouter:
    return BatchRouter(sandbox, service_config)
