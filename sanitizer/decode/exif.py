"""Reading the EXIF orientation that OpenCV applies, even from malformed EXIF."""

import re
import struct
from collections.abc import Iterable
from functools import cache

import numpy as np
import simplejpeg

from sanitizer.decode import reference_decoders
from sanitizer.decode.orientation import find_orientation

SIGNATURE = b"Exif\0\0"
MAX_SEGMENT_BYTES = 65533
# An IFD entry with the orientation tag and a value from 2 to 8, in little-endian and in big-endian order.
ORIENTATION_ENTRY_PATTERNS = (
    re.compile(rb"(?s)\x12\x01.{6}[\x02-\x08]\x00"),
    re.compile(rb"(?s)\x01\x12.{6}\x00[\x02-\x08]"),
)
PROBE_PIXELS = np.array([[0, 40, 80], [120, 160, 200]], np.uint8)


def read_orientation(segments: Iterable[bytes | memoryview]) -> int:
    """Return the orientation, 1 to 8, of a JPEG with these APP1 segments.

    Parsers disagree on malformed EXIF. So if the segments might hold an orientation other than 1, OpenCV decodes a
    six-pixel probe image with the same segments, and the order of its pixels gives the result.
    """
    segments = [segment[:MAX_SEGMENT_BYTES] for segment in segments]
    if not any(pattern.search(segment) for segment in segments for pattern in ORIENTATION_ENTRY_PATTERNS):
        return 1
    app1_segments = b"".join(struct.pack(">HH", 0xFFE1, len(segment) + 2) + segment for segment in segments)
    pixels = reference_decoders.load_with_opencv(b"\xff\xd8" + app1_segments + _encode_probe()[2:])
    if pixels is None:
        return 1
    rounded_levels = (pixels[..., 0] + 20) // 40 * 40  # removes the error of JPEG compression
    return find_orientation(PROBE_PIXELS, rounded_levels)


@cache
def _encode_probe() -> bytes:
    return bytes(
        simplejpeg.encode_jpeg(PROBE_PIXELS[..., None], quality=100, colorspace="gray", colorsubsampling="gray")
    )
