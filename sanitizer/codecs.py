"""The image codecs that are recognized, with their file signatures and extensions."""

import re
from typing import NamedTuple

import xxhash


class Codec(NamedTuple):
    signature: bytes
    extensions: tuple[str, ...]


CODECS = {
    "jpeg": Codec(rb"\xff\xd8", ("jpg", "jpeg", "jpe", "jfif", "mpo")),
    "png": Codec(rb"\x89PNG|.PNG[\r\n]|\x89...\r\n\x1a\n", ("png",)),
    "bmp": Codec(rb"BM.{12}[\x0c-\x7c]\0\0\0", ("bmp",)),
    "gif": Codec(rb"GIF8[79]a", ("gif",)),
    "webp": Codec(rb"RIFF....WEBP", ("webp",)),
    "tiff": Codec(rb"II[*+]\0|MM\0[*+]", ("tif", "tiff", "dng")),
    "avif": Codec(rb"....ftyp(?:....){0,8}?avi[fs]", ("avif",)),
    "heic": Codec(rb"....ftyp(?:he[iv][cxms]|m[is]f1)", ("heic", "heif")),
    "jpeg2000": Codec(rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", ("jp2", "j2k")),
    "jpegxl": Codec(rb"\0\0\0\x0cJXL |\xff\x0a", ("jxl",)),
    "pnm": Codec(rb"P[1-7Ff]\s", ("ppm", "pgm", "pbm", "pnm", "pfm")),
}
CODEC_BY_EXTENSION = {extension: name for name, codec in CODECS.items() for extension in codec.extensions}
IMAGE_NAME_PATTERN = rf"(?i)\.({'|'.join(CODEC_BY_EXTENSION)})$"  # `is_image_name` for Arrow kernels

_SIGNATURES = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), codec.signature) for name, codec in CODECS.items()), re.DOTALL
)


def detect_codec(data: bytes | memoryview) -> str | None:
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


def is_image_name(name: str) -> bool:
    _, dot, extension = name.rpartition(".")
    return bool(dot) and extension.lower() in CODEC_BY_EXTENSION


def compute_digest(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)
