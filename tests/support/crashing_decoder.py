"""A decoder that really segfaults, hangs or exhausts its memory, on files that end with one of these trailers."""

import ctypes
import os
from pathlib import Path

from sanitizer.decode.cpu import CpuDecoder

DECODER = f"{__name__}:CrashingDecoder"
SEGFAULT = b"SEGFAULT"
HANG = b"HANGHANG"
ALLOCATE = b"ALLOCATE"
CRASH_ONCE = b"ONLYONCE"
FLAG_DIRECTORY_VARIABLE = "CRASHING_DECODER_FLAGS"  # a directory of flag files that change the decoder's behavior


def get_flag_path(name):
    return Path(os.environ[FLAG_DIRECTORY_VARIABLE], name)


def trigger_segfault():
    ctypes.string_at(0)


def execute_trailer(data, _argument=None):
    trailer = bytes(data[-8:])
    if get_flag_path("fixed").exists():
        return trailer
    if trailer == SEGFAULT:
        if get_flag_path("break-self-test").exists():
            get_flag_path("self-test-crashes").touch()
        trigger_segfault()
    elif trailer == HANG:
        get_flag_path("hanging").write_text(str(os.getpid()))
        while True:
            ctypes.PyDLL(None).pause()  # native code that holds the GIL
    elif trailer == ALLOCATE:
        bytearray(64 << 30)
    elif trailer == CRASH_ONCE and not get_flag_path("has-crashed").exists():
        get_flag_path("has-crashed").touch()
        trigger_segfault()
    return trailer


class CrashingDecoder(CpuDecoder):
    def run_self_test(self, thorough):
        if get_flag_path("self-test-crashes").exists():
            trigger_segfault()
        if get_flag_path("self-test-raises").exists():
            raise ValueError("wrong fingerprint")
        super().run_self_test(thorough)

    def stage_batch(self, memory, spans):
        for offset, size in spans:
            execute_trailer(memory[offset : offset + size])
        return super().stage_batch(memory, spans)
