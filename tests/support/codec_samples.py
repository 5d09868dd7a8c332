"""Healthy files of every codec: photos, flat and synthetic images, written with random encoder options."""

import io

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageDraw

from tests.support.images import create_image, encode_image

IMAGE_KINDS = ("photo", "flat", "letterbox", "stripes", "patch", "checkerboard", "gradient", "drawing", "noise")
DISK_BLOCK_BYTES = 4096


def create_image_of_kind(kind, rng, size, photo=None):
    """Return an RGB image of `kind`, one of IMAGE_KINDS. `photo` replaces the synthetic photo."""
    width, height = size
    photo = photo.resize(size) if photo else create_image(rng.random(), size)
    colors = np.array([rng.choice([(0, 0, 0), (255,) * 3, (128,) * 3, tuple(rng.randbytes(3))]) for _ in "ab"], "u1")
    flat = Image.new("RGB", size, tuple(colors[0].tolist()))
    y, x = np.mgrid[:height, :width]
    period = rng.choice([1, 2, 3, 4, 8, 16])
    stripes = Image.fromarray(colors[rng.choice([x, y, y]) // period % 2])
    half = (0, height // 2, width, height) if rng.random() < 0.5 else (0, 0, width, height // 2)
    match kind:
        case "photo":
            return photo
        case "letterbox":
            flat.paste(photo.crop(half), (0, rng.choice([0, height // 4, height // 2])))
        case "stripes":
            return stripes
        case "patch":
            photo.paste(stripes.crop(half), half)
            return photo
        case "checkerboard":
            return Image.fromarray(colors[(x // period + y // period) % 2])
        case "gradient":
            return Image.fromarray(np.dstack([x // period, y // period, x + y]).astype("u1"))
        case "drawing":
            draw = ImageDraw.Draw(flat)
            for _ in range(rng.randint(1, 12)):
                left, top = rng.randrange(width), rng.randrange(height)
                draw.ellipse((left, top, left + rng.randrange(80), top + rng.randrange(80)), tuple(rng.randbytes(3)))
                draw.text((top, left), str(rng.random()))
        case "noise":
            return Image.frombytes("RGB", size, rng.randbytes(width * height * 3))
    return flat


def write_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def zero_block(data, offset, size=DISK_BLOCK_BYTES):
    return (data[:offset] + bytes(size) + data[offset + size :])[: len(data)]


def _convert_image(image, rng, *modes):
    mode = rng.choice(modes)
    converted = image.convert(mode)
    if mode == "RGBA":
        converted.putalpha(image.convert("L"))
    return converted


def _encode_jpeg(image, rng):
    options = [cv2.IMWRITE_JPEG_QUALITY, rng.randint(20, 100)]
    options += [cv2.IMWRITE_JPEG_PROGRESSIVE, rng.choice([0, 0, 1]), cv2.IMWRITE_JPEG_OPTIMIZE, rng.choice([0, 1])]
    return cv2.imencode(".jpg", np.asarray(_convert_image(image, rng, "RGB", "RGB", "L")), options)[1].tobytes()


def _encode_jpeg2000(image, rng):
    options = {
        "irreversible": rng.random() < 0.5,
        "num_resolutions": rng.choice([1, 2, 4, 4]),
        "quality_layers": rng.choice([[0], [20], [80, 40, 10]]),
        "progression": rng.choice(["LRCP", "RPCL"]),
    } | rng.choice([{}, {}, {"tile_size": (256, 256)}, {"precinct_size": (64, 64), "codeblock_size": (16, 16)}])
    image = _convert_image(image, rng, "RGB", "RGB", "L")
    if image.mode == "L" and rng.random() < 0.5:
        image = Image.fromarray(np.asarray(image).astype("u2") * rng.choice([16, 257]))
    # OpenCV cannot load a gray codestream that has no JP2 container.
    return encode_image(image, "JPEG2000", no_jp2=image.mode == "RGB" and rng.random() < 0.3, **options)


def _create_tiff_encoder(pillow_compression, tifffile_compression, modes=("RGB", "RGB", "L")):
    """Return an encoder that uses libtiff through Pillow, or tifffile, and writes one page or three."""

    def encode_tiff(image, rng):
        pages = [_convert_image(image, rng, *modes)] * rng.choice([1, 1, 3])
        if not tifffile_compression or rng.random() < 0.5:
            return encode_image(
                pages[0], "TIFF", compression=pillow_compression, save_all=True, append_images=pages[1:]
            )
        layout = rng.choice([{}, {"rowsperstrip": 16}, {"tile": (64, 64)}, {"bigtiff": True}])
        photometric = "rgb" if pages[0].mode == "RGB" else "minisblack"
        return write_tiff(np.stack(pages), compression=tifffile_compression, photometric=photometric, **layout)

    return encode_tiff


def _encode_scientific_tiff(image, rng):
    band_count = rng.choice([1, 2, 5, 13])
    sample_type = rng.choice(["u1", "u2", "i2", "i4", "f2", "f4", "f8"])
    bands = np.asarray(image)[..., np.arange(band_count) % 3].astype(sample_type)
    compressions = [None, "zlib", "lzw", "zstd", "packbits"]
    compressions += ["lerc"] * (sample_type != "f2") + ["jpeg2000"] * (sample_type in ("u1", "u2"))
    options = rng.choice([{}, {"tile": (128, 128)}]) | {"compression": rng.choice(compressions)}
    if band_count == 1:
        return write_tiff(bands[..., 0], **options)
    if rng.random() < 0.5:
        return write_tiff(np.moveaxis(bands, 2, 0), photometric="minisblack", planarconfig="separate", **options)
    return write_tiff(bands, photometric="minisblack", planarconfig="contig", **options)


ENCODERS = {
    "JPEG": _encode_jpeg,
    "PNG": lambda image, rng: encode_image(
        _convert_image(image, rng, "RGB", "RGBA", "L", "P"), "PNG", compress_level=rng.choice([0, 1, 6])
    ),
    "BMP": lambda image, rng: encode_image(_convert_image(image, rng, "RGB", "L", "P", "1"), "BMP"),
    "PNM": lambda image, rng: encode_image(_convert_image(image, rng, "RGB", "L", "1"), "PPM"),
    "GIF": lambda image, rng: encode_image(_convert_image(image, rng, "P", "L"), "GIF", interlace=rng.random() < 0.5),
    "WebP, lossy": lambda image, rng: encode_image(
        _convert_image(image, rng, "RGB", "RGB", "RGBA"), "WEBP", quality=rng.randint(30, 100), method=rng.randint(0, 4)
    ),
    "WebP, lossless": lambda image, rng: encode_image(
        _convert_image(image, rng, "RGB", "RGB", "RGBA"), "WEBP", lossless=True, quality=25, method=rng.randint(0, 3)
    ),
    "AVIF": lambda image, rng: encode_image(image, "AVIF", quality=rng.randint(40, 100), speed=10, max_threads=1),
    "JPEG 2000": _encode_jpeg2000,
    "TIFF, uncompressed": _create_tiff_encoder("raw", "none"),
    "TIFF, deflate": _create_tiff_encoder("tiff_adobe_deflate", "zlib"),
    "TIFF, LZW": _create_tiff_encoder("tiff_lzw", "lzw"),
    "TIFF, PackBits": _create_tiff_encoder("packbits", "packbits"),
    "TIFF, JPEG": _create_tiff_encoder("jpeg", "jpeg"),
    "TIFF, CCITT": lambda image, rng: encode_image(
        image.convert("1"), "TIFF", compression=rng.choice(["group3", "group4", "tiff_ccitt"])
    ),
    "TIFF, scientific": _encode_scientific_tiff,
}
