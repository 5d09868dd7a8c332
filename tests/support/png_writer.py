"""Builds PNG files from (type, body) chunks."""

import struct
import zlib

from sanitizer.decode.png import BIT_DEPTHS, PALETTE, SAMPLES_PER_PIXEL
from sanitizer.decode.png_chunks import SIGNATURE
from sanitizer.decode.png_rows import ADAM7_PASSES, SINGLE_PASS


def assemble_png(chunks):
    """Return the file, with correct lengths and checksums."""
    return SIGNATURE + b"".join(
        len(body).to_bytes(4) + chunk_type + body + zlib.crc32(chunk_type + body).to_bytes(4)
        for chunk_type, body in chunks
    )


def create_header_chunk(width, height, depth=8, color_type=0, is_interlaced=False):
    return b"IHDR", struct.pack(">IIBBxxB", width, height, depth, color_type, is_interlaced)


def create_random_chunks(rng, width, height):
    """Return the chunks of a PNG with random color type, depth, interlacing and filters; and its filtered rows."""
    color_type = rng.choice(list(BIT_DEPTHS))
    is_interlaced = rng.random() < 0.4
    depth = rng.choice(BIT_DEPTHS[color_type])
    values = rng.randbytes(rng.choice([3, 12, 200]))
    zero_weight = rng.choice([0, 0, 30]) * len(values)  # the filtered rows of a mask are nearly all zeros
    rows = b""
    for left, top, x_step, y_step in ADAM7_PASSES if is_interlaced else SINGLE_PASS:
        row_size = (len(range(left, width, x_step)) * SAMPLES_PER_PIXEL[color_type] * depth + 7) // 8
        for _ in range(top, height if row_size else 0, y_step):
            row = rng.choices([0, *values], [zero_weight] + [1] * len(values), k=row_size)
            rows += bytes([rng.randrange(5), *row])
    header = create_header_chunk(width, height, depth, color_type, is_interlaced)
    palette = [(b"PLTE", rng.randbytes(3 << depth))] if color_type == PALETTE else []
    return [header, *palette, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")], rows
