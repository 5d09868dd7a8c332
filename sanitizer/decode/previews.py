"""The functions of a sandbox that only creates previews. They run in the decoder's child process."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sanitizer.decode.reference_decoders import ORIENTATION_TAG, open_with_pillow, reserve_load_memory
from sanitizer.decode.thumbnail_types import ThumbnailRequest
from sanitizer.decode.thumbnails import MAX_DECODED_PIXELS, apply_orientation, create_thumbnail
from sanitizer.model import COLOR_FLAG, DecodeOptions


class PreviewDecoder:
    """The decoder of a sandbox that only calls `apply_function`. Unlike `CpuDecoder`, it loads no compiled kernel."""

    def __init__(self, options: DecodeOptions) -> None:
        self._options = options

    def run_self_test(self, thorough: bool) -> None:
        buffer = io.BytesIO()
        Image.new("RGB", (1, 1)).save(buffer, "JPEG")
        if not create_thumbnail(buffer.getbuffer(), ThumbnailRequest(1, self._options.max_pixels)):
            raise RuntimeError("Pillow cannot decode a JPEG that it encoded")


def read_mask_values(data: memoryview, request: ThumbnailRequest) -> NDArray[Any] | None:
    """Return the upright pixels of a mask, subsampled to `request.max_side`, or None if it cannot be decoded.

    The values are those of `masks.Histogram`: palette indices, gray levels, or `COLOR_FLAG` plus a color.
    """
    try:
        mask = open_with_pillow(data)
        if mask.width * mask.height > min(request.max_pixels, MAX_DECODED_PIXELS):
            return None
        reserve_load_memory(mask)
        mask.load()
        orientation = 1 if mask.format == "TIFF" else mask.getexif().get(ORIENTATION_TAG, 1)
        mask.thumbnail((request.max_side, request.max_side), Image.Resampling.NEAREST, reducing_gap=None)
        upright = apply_orientation(mask, orientation)
        if len(upright.getbands()) == 1:
            return np.asarray(upright).astype(np.int32)
        red, green, blue = np.moveaxis(np.asarray(upright.convert("RGB"), np.int32), 2, 0)
        return np.where((red == green) & (green == blue), red, COLOR_FLAG + (red << 16 | green << 8 | blue))
    except Exception:  # as in `create_thumbnail`
        return None
