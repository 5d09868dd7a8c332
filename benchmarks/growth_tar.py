"""One WebDataset tar of many small samples, for `benchmarks.growth`."""

import tarfile
from pathlib import Path

import cv2
import numpy as np

IMAGE_SIDE = 32
CLASS_COUNT = 10


def write_tar(path: Path, sample_count: int) -> Path:
    """Write a distinct JPEG and a `.cls` member for each sample."""
    rng = np.random.default_rng(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for index in range(sample_count):
            pixels = rng.integers(256, size=(IMAGE_SIDE, IMAGE_SIDE), dtype=np.uint8)
            file.write(_encode_member(f"{index:09}.jpg", cv2.imencode(".jpg", pixels)[1].tobytes()))
            file.write(_encode_member(f"{index:09}.cls", b"%d" % (index % CLASS_COUNT)))
        file.write(bytes(2 * tarfile.BLOCKSIZE))
    return path


def _encode_member(name: str, content: bytes) -> bytes:
    """`TarInfo.tobuf` would take longer than the benchmark."""
    before_checksum = name.encode().ljust(100, b"\0") + b"0000644\0" * 3 + b"%011o\0" % len(content) + b"%011o\0" % 0
    after_checksum = tarfile.REGTYPE + bytes(100) + tarfile.POSIX_MAGIC
    checksum = sum(before_checksum + b" " * 8 + after_checksum)
    header = (before_checksum + b"%06o\0 " % checksum + after_checksum).ljust(tarfile.BLOCKSIZE, b"\0")
    return header + content + bytes(-len(content) % tarfile.BLOCKSIZE)
