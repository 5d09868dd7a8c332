"""Large decodes wait for each other, without timing out, and are released when a decoder dies."""

import io
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
import tifffile
from PIL import Image

from sanitizer import InfrastructureError
from sanitizer.child_process import ChildProcess, ChildTimedOutError
from sanitizer.decode import memory_admission
from sanitizer.decode.sandbox import Sandbox
from sanitizer.model import DecodeOptions

GIB = 1 << 30
BUDGET_BYTES = 4 * GIB

_held_admissions = ExitStack()


def reserve_until_exit(byte_count, sleep_seconds=0):
    """In a child process, reserve `byte_count` bytes until the process exits."""
    memory_admission.get_decode_budget_bytes = lambda: BUDGET_BYTES
    _held_admissions.enter_context(memory_admission.enable_admission(64 * GIB))
    memory_admission.reserve_memory(byte_count)
    time.sleep(sleep_seconds)


def kill_decoder(data, _argument):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def start_child(tmp_path):
    with ExitStack() as stack:

        def start_and_import():
            child = ChildProcess(environment={"TMPDIR": str(tmp_path)})
            stack.callback(child.kill)
            child.call(reserve_until_exit, 0)
            return child

        yield start_and_import


@pytest.mark.parametrize("byte_count", [3 * GIB, 10 * BUDGET_BYTES], ids=["within the budget", "over the budget"])
def test_decode_waits_beyond_its_timeout_until_holders_die(start_child, byte_count):
    holders = [start_child(), start_child()]
    waiter = start_child()
    for holder in holders:
        holder.call(reserve_until_exit, BUDGET_BYTES // 2)
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(waiter.call, reserve_until_exit, byte_count, timeout=1)
        try:
            for holder in holders:
                with pytest.raises(TimeoutError):
                    call.result(0.6)
                holder.kill()
            call.result(60)
        finally:
            waiter.kill()


def test_timeout_resumes_after_admission(start_child):
    with pytest.raises(ChildTimedOutError):
        start_child().call(reserve_until_exit, GIB, 60, timeout=0.2)


@pytest.mark.parametrize("image_format", ["TIFF", "PNG", "WEBP", "JPEG2000", "multiband TIFF"])
def test_decoders_reserve_the_decoded_size_or_more(monkeypatch, image_format):
    pixels = np.zeros((200, 300, 3), np.uint8)
    buffer = io.BytesIO()
    if image_format == "multiband TIFF":
        pixels = np.zeros((200, 300, 12), np.float32)
        tifffile.imwrite(buffer, pixels, photometric="minisblack", planarconfig="contig")
    else:
        Image.fromarray(pixels).save(buffer, image_format)
    byte_counts = []
    monkeypatch.setattr(memory_admission._reservation, "reserve_bytes", byte_counts.append)
    from sanitizer.decode.cpu import CpuDecoder  # here, so that the child processes do not import numba

    assert CpuDecoder(DecodeOptions()).inspect_image(memoryview(buffer.getvalue())).defect is None
    assert byte_counts[0] >= pixels.nbytes


def test_decoder_killed_twice_is_an_infrastructure_error():
    with closing(Sandbox(DecodeOptions())) as sandbox, pytest.raises(InfrastructureError, match="lack of memory"):
        sandbox.apply_function(f"{__name__}:kill_decoder", [(sandbox.copy_images([b"large"])[0], None)])
