"""Detects images for which nvJPEG reports success but writes no pixels, with one thread for each image."""

from sanitizer.decode.gpu.kernels.common import BytePointer, Int64Pointer, get_thread_index
from sanitizer.decode.jit import u8

SENTINEL = 0x1CF3_08E1_35CA_02FD  # an image that really ends in these bytes counts as not decoded
SENTINEL_BYTES = 8


def write_sentinels(thread_count: int, ends: Int64Pointer, pixels: BytePointer) -> None:
    """Write SENTINEL into the last bytes of each image, which decoding must overwrite."""
    image = get_thread_index()
    if image >= thread_count:
        return
    for index in range(SENTINEL_BYTES):
        pixels[ends[image] - SENTINEL_BYTES + index] = u8(SENTINEL >> 8 * index & 255)


def check_sentinels(thread_count: int, ends: Int64Pointer, pixels: BytePointer, is_written: BytePointer) -> None:
    image = get_thread_index()
    if image >= thread_count:
        return
    is_written[image] = u8(0)
    for index in range(SENTINEL_BYTES):
        if pixels[ends[image] - SENTINEL_BYTES + index] != u8(SENTINEL >> 8 * index & 255):
            is_written[image] = u8(1)
