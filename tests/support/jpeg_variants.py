"""Seeded baseline JPEGs of every layout, valid and damaged, for comparing two ways of validating them."""

import random

import cv2
import numpy as np

from sanitizer.decode.gpu import samples
from tests.support.images import create_image, create_jpeg

SAMPLING_FACTORS = [getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}") for name in (411, 420, 422, 440, 444)]


def create_valid_jpeg(seed):
    rng = random.Random(seed)
    size = rng.randint(128, 300), rng.randint(128, 220)
    if seed % 4 == 0:
        return samples.create_valid_sample(seed // 4)
    if seed % 4 == 1:
        return create_jpeg(seed, size, orientation=rng.randint(1, 8)) + rng.choice([b"", b"trailer \xff\xd8\xff\xd9"])
    options = {
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: rng.choice(SAMPLING_FACTORS),
        cv2.IMWRITE_JPEG_QUALITY: rng.choice([5, 50, 75, 90, 95]),
        cv2.IMWRITE_JPEG_OPTIMIZE: rng.randint(0, 1),
        cv2.IMWRITE_JPEG_RST_INTERVAL: rng.choice([0, 0, 1, 3, 40, 5000]),
    }
    pixels = np.asarray(create_image(seed, size))
    pixels = rng.choice([pixels, pixels, pixels[..., 0], np.full_like(pixels, seed % 256)])
    return cv2.imencode(".jpg", pixels, [value for option in options.items() for value in option])[1].tobytes()


def mutate_jpeg(data, seed):
    """Damage the scan as storage does, change bytes of the header, or insert a marker or padding."""
    rng = random.Random(seed)
    scan_start = data.index(b"\xff\xda")
    kind = rng.randrange(4)
    if kind < 2:
        return samples.apply_damage(data, rng.choice(samples.DAMAGES), seed)
    mutant = bytearray(data)
    if kind == 2:
        offset = rng.randrange(scan_start + 14)
        mutant[offset] = rng.choice([0, 1, 0x11, 0x22, 0xFF, mutant[offset] ^ 1 << rng.randrange(8)])
    else:
        offset = rng.choice([rng.randrange(scan_start, len(data)), data.rindex(b"\xff\xd9")])
        mutant[offset:offset] = rng.choice([b"\0", b"\xff", b"\xff\0", b"\xff\xd0", b"\xff\xd3", b"\xff\xd9"])
    return bytes(mutant)
