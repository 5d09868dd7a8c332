import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tests.support.images import HEIGHT, WIDTH, create_image, create_jpeg, encode_image


def create_image_with_object(background, foreground, side):
    image = Image.new("L", (WIDTH, HEIGHT), background)
    ImageDraw.Draw(image).ellipse((100, 80, 100 + side, 80 + side), foreground)
    return encode_image(image)


def create_sharp_image(seed, size=(WIDTH, HEIGHT)):
    return create_image(seed, (16, 12)).resize(size, Image.Resampling.NEAREST)


def test_exposure_rules_report_only_images_without_content(check, yolo):
    noise = np.random.default_rng(0).normal(128, 3, (HEIGHT, WIDTH)).astype(np.uint8)
    cases = {
        "black": (encode_image(Image.new("L", (WIDTH, HEIGHT))), {"image-blank"}),
        "white": (encode_image(Image.new("L", (WIDTH, HEIGHT), 255)), {"image-blank"}),
        "sensor_noise": (encode_image(Image.fromarray(noise)), {"image-blank"}),
        "speck_in_the_sky": (create_image_with_object(140, 20, 10), set()),
        "dark": (encode_image(create_image("dark").point(lambda level: level // 10)), {"image-dark"}),
        "dim": (encode_image(create_image("dim").point(lambda level: level // 5)), set()),
        "lamp_at_night": (create_image_with_object(3, 255, 40), set()),
        "bright": (encode_image(create_image("bright").point(lambda level: 236 + level // 13)), {"image-bright"}),
        "object_on_white": (create_image_with_object(255, 60, 60), set()),
    }
    for name, (image, _) in cases.items():
        yolo.add(f"{name}.jpg", image)
    result = check(yolo.config)
    assert {name: result.get_rules(f"{name}.jpg") for name in cases} == {
        name: rules for name, (_, rules) in cases.items()
    }


def test_odd_aspect_applies_to_wide_and_tall_images(check, yolo):
    for name, size in {"wide": (510, 100), "tall": (100, 510), "panorama": (500, 100)}.items():
        yolo.add(f"{name}.jpg", create_jpeg(name, size))
    result = check(yolo.config)
    assert result.summary["rules"] == {"odd-aspect": 2}
    assert result.get_message("tall.jpg", "odd-aspect") == "At 100 by 510 px, one side is 5.1 times the other."


def test_blur_is_checked_only_with_full_decoding(check, yolo, tmp_path):
    yolo.add("blurred.jpg", encode_image(create_sharp_image("blurred").filter(ImageFilter.GaussianBlur(5))))
    yolo.add("faint.jpg", encode_image(create_sharp_image("faint").point(lambda level: 110 + level // 8)))
    yolo.add("large.jpg", encode_image(create_sharp_image("large", (2048, 1536)).filter(ImageFilter.GaussianBlur(3))))
    yolo.add("flat.jpg", encode_image(Image.new("L", (WIDTH, HEIGHT), 90)))
    portrait = create_sharp_image("portrait").filter(ImageFilter.GaussianBlur(8))
    portrait.paste(create_sharp_image("subject", (96, 72)), (100, 80))
    yolo.add("portrait.jpg", encode_image(portrait))
    full = check(yolo.config, tmp_path / "out", decode="full")
    assert full.summary["rules"] == {"image-blank": 1, "image-blurry": 1}
    assert full.get_rules("blurred.jpg") == {"image-blurry"}
    assert check(yolo.config, tmp_path / "out").summary["rules"] == {"image-blank": 1}
