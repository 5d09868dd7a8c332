"""Generates JPEGs of every common kind, and damaged copies of them, for comparing the GPU with the CPU."""

import io
import random
from typing import Any

import numpy as np
from PIL import Image

KINDS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("RGB", {"subsampling": "4:2:0"}),
    ("RGB", {"subsampling": "4:2:2", "optimize": True}),
    ("RGB", {"subsampling": "4:4:4", "quality": 97}),
    ("RGB", {"restart_marker_blocks": 7}),
    ("L", {}),
)
DAMAGES = ("truncated", "truncated and closed", "zeroed", "flipped", "shortened", "lengthened")


def create_jpeg(seed: int, width: int, height: int, mode: str = "RGB", **options: Any) -> bytes:
    """Return smooth gradients with noise, which compress about as a photo does."""
    rng = np.random.default_rng(seed)
    gradients = Image.fromarray(rng.integers(30, 226, (6, 8, 3), np.uint8)).resize((width, height))
    pixels = np.asarray(gradients) + rng.normal(0, 12, (height, width, 1))
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert(mode).save(file, "JPEG", **{"quality": 90} | options)
    return file.getvalue()


def create_valid_sample(seed: int) -> bytes:
    """Return each of KINDS in turn, at sizes that end inside a block."""
    mode, options = KINDS[seed % len(KINDS)]
    return create_jpeg(seed, 129 + seed * 37 % 200, 131 + seed * 53 % 120, mode, **options)


def apply_damage(data: bytes, damage: str, seed: int) -> bytes:
    """Return `data` with one of DAMAGES, at a seeded offset in its middle half."""
    rng = random.Random(seed)
    offset = rng.randrange(len(data) // 4, len(data) * 3 // 4)
    tail = data[offset:]
    damaged_tails = {
        "truncated": b"",
        "truncated and closed": tail[-2:],
        "zeroed": bytes(64) + tail[64:],
        "flipped": bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
        "shortened": tail[40:],
        "lengthened": tail[:-2] + b"stray" + tail[-2:],
    }
    return data[:offset] + damaged_tails[damage]
