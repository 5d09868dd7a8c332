"""The functions that `Sandbox` calls in its child process."""

import mmap
import pkgutil
import resource
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from sanitizer.child_process import Result
from sanitizer.decode.memory_admission import enable_admission
from sanitizer.decode.slots import Span
from sanitizer.decode.staging import StagedBatch
from sanitizer.model import DecodeOptions, ImageFacts


class Decoder(Protocol):
    """What the child constructs from `DecodeOptions`. `CpuDecoder` documents the methods."""

    def run_self_test(self, thorough: bool) -> None: ...

    def inspect_batch(self, memory: memoryview, spans: Sequence[Span]) -> list[ImageFacts]: ...

    def stage_batch(self, memory: memoryview, spans: Sequence[Span]) -> StagedBatch: ...

    def take_scan_seconds(self) -> float: ...


# All are set by `initialize_decoder`.
_decoder: Decoder
_memory: memoryview
_options: DecodeOptions


def initialize_decoder(decoder_name: str, options: DecodeOptions, file_descriptor: int, thorough: bool) -> None:
    """Map the shared memory, construct the decoder `module:class`, limit this process's memory, and self-test."""
    global _decoder, _memory, _options
    _options = options
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would contain the user's images
    _memory = memoryview(mmap.mmap(file_descriptor, 0, access=mmap.ACCESS_READ))
    _decoder = pkgutil.resolve_name(decoder_name)(options)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    soft_limit = options.memory_bytes if hard_limit == resource.RLIM_INFINITY else min(options.memory_bytes, hard_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))
    _decoder.run_self_test(thorough)


def call_with_admission(function: Callable[..., Result], *arguments: Any) -> Result:
    with enable_admission(_options.memory_bytes):
        return function(*arguments)


def inspect_batch(spans: Sequence[Span]) -> list[ImageFacts]:
    return _decoder.inspect_batch(_memory, spans)


def stage_batch(spans: Sequence[Span]) -> StagedBatch:
    return _decoder.stage_batch(_memory, spans)


def take_scan_seconds() -> float:
    return _decoder.take_scan_seconds()


def apply_function(function_name: str, items: Sequence[tuple[Span, Any]]) -> list[Any]:
    function = pkgutil.resolve_name(function_name)
    return [function(_memory[offset : offset + size], argument) for (offset, size), argument in items]
