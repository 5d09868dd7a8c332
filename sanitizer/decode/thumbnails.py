"""Creating the report's thumbnails. This runs in the decoder's child process."""

import io
from typing import TYPE_CHECKING

from sanitizer.decode.orientation import ORIENTATION_TRANSFORMS
from sanitizer.decode.reference_decoders import ORIENTATION_TAG, open_with_pillow, reserve_load_memory
from sanitizer.decode.thumbnail_types import MAX_THUMBNAIL_SIDE, Thumbnail, ThumbnailRequest

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_THUMBNAIL_BYTES = 14_000  # at MAX_THUMBNAIL_SIDE; the limit is proportional to the area
QUALITIES = (78, 60, 40, 20, 5)
MAX_DECODED_PIXELS = 40_000_000  # after JPEG's reduced scale, which other codecs lack
BACKGROUND_COLOR = "#808080"  # behind transparent pixels


def create_thumbnail(data: memoryview, request: ThumbnailRequest) -> Thumbnail | None:
    """Return a thumbnail of the part that Pillow can decode, or None if there is none or the image is too large."""
    from PIL import ImageFile

    # This global must be restored: the same process validates images, and would no longer detect truncation.
    previous_setting = ImageFile.LOAD_TRUNCATED_IMAGES
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        image = open_with_pillow(data)
        if image.width * image.height > request.max_pixels:
            return None
        scale = min(request.max_side / max(image.size), 1)
        image.draft(None, (max(int(image.width * scale), 1), max(int(image.height * scale), 1)))
        if image.width * image.height > MAX_DECODED_PIXELS:
            return None
        reserve_load_memory(image)
        image.load()
        # Pillow applies the orientation of a TIFF as it loads it.
        orientation = 1 if image.format == "TIFF" else request.orientation or image.getexif().get(ORIENTATION_TAG, 1)
        max_bytes = MAX_THUMBNAIL_BYTES * request.max_side**2 // MAX_THUMBNAIL_SIDE**2
        return _encode_thumbnail(apply_orientation(_resize_to_rgb(image, request.max_side), orientation), max_bytes)
    except Exception:  # bad data raises nearly every built-in type, and already has its finding
        return None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = previous_setting


def _resize_to_rgb(image: "Image", max_side: int) -> "Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # converting would clip these to white
        image = image.convert("F")
        max_value: float = image.getextrema()[1]  # type: ignore[assignment]
        image = image.point(lambda value: value * (255 / (max_value or 1)))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((max_side, max_side), Image.Resampling.BILINEAR)
    canvas = Image.new("RGB", image.size, BACKGROUND_COLOR)  # a new image also has none of the file's metadata
    canvas.paste(image, mask=image if image.mode == "RGBA" else None)
    return canvas


def apply_orientation(image: "Image", orientation: int) -> "Image":
    from PIL.Image import Transpose

    steps = (Transpose.FLIP_LEFT_RIGHT, Transpose.FLIP_TOP_BOTTOM, Transpose.TRANSPOSE)
    for step, is_applied in zip(steps, ORIENTATION_TRANSFORMS.get(orientation, ORIENTATION_TRANSFORMS[1]), strict=True):
        if is_applied:
            image = image.transpose(step)
    return image


def _encode_thumbnail(image: "Image", max_bytes: int) -> Thumbnail | None:
    """Return `image` at the highest of QUALITIES that fits in `max_bytes`, or None if none does."""
    for quality in QUALITIES:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        if buffer.tell() <= max_bytes:
            return Thumbnail(buffer.getvalue(), *image.size)
    return None
