"""The Hamming distances between fingerprints, and the values of brightness and contrast."""

from itertools import combinations

import pytest
from PIL import Image

from tests.support.images import create_image, create_jpeg, encode_image

TRANSFORMS = {
    "recompressed": lambda image: encode_image(image, quality=40),
    "halved": lambda image: encode_image(image.reduce(2)),
    "stretched": lambda image: encode_image(image.resize((501, 203))),
    "small": lambda image: encode_image(image.resize((60, 45))),
    "brightened": lambda image: encode_image(image.point(lambda level: level + 15)),
    "gray png": lambda image: encode_image(image.convert("L"), "PNG", compress_level=1),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transformed_copy_has_similar_fingerprint(inspect, transform):
    for seed in range(5):
        image = create_image(seed, (333, 267))
        assert (inspect(encode_image(image)).fingerprint ^ inspect(transform(image)).fingerprint).bit_count() <= 4


@pytest.mark.parametrize("size", [(32, 32), (160, 128)])
def test_different_images_have_distant_fingerprints(inspect, size):
    fingerprints = [inspect(create_jpeg(seed, size)).fingerprint for seed in range(20)]
    assert min((left ^ right).bit_count() for left, right in combinations(fingerprints, 2)) >= 12


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "BMP"])
@pytest.mark.parametrize("side", [32, 160])
def test_brightness_is_mean_and_contrast_is_standard_deviation(inspect, codec, side):
    image = Image.new("RGB", (side, side), (40, 40, 40))
    flat = inspect(encode_image(image, codec))
    image.paste((200, 200, 200), (0, 0, side // 2, side))
    halves = inspect(encode_image(image, codec))
    assert (flat.brightness, flat.contrast, halves.brightness, halves.contrast) == pytest.approx(
        (40, 0, 120, 80), abs=1
    )
