"""The geometry of the shapes and class tags that are drawn over an image."""

import numpy as np
import pytest

from sanitizer.report.overlays import COLORS, build_figure, read_skeletons

CLASS_NAMES = {0: "person", 1: "bicycle", 2: "自転車", 3: "a class with a very long name"}
DIAMOND = [100, 20, 180, 50, 100, 80, 20, 50]


def create_box(corners, class_id=0, **shapes):
    return dict(zip(("x_min", "y_min", "x_max", "y_max"), corners, strict=True), class_id=class_id, **shapes)


def draw_boxes(boxes, flagged_boxes=(), skeletons=None):
    return build_figure(boxes, (256, 100), (256, 100), CLASS_NAMES, flagged_boxes, skeletons)


def test_every_ring_of_polygon_is_drawn_without_its_box():
    box = create_box((0, 0, 90, 90), polygon=[[0, 0, 40, 0, 0, 40], [50, 50, 90, 50, 90, 90]])
    assert draw_boxes([box]).outlines == {COLORS[0]: "M0 0 40 0 0 40ZM50 50 90 50 90 90Z"}


@pytest.mark.parametrize(
    ("corners", "polygon", "flagged", "expected"),
    [
        ((20, 20, 180, 80), DIAMOND, (20, 20, 180, 80), "M100 20 180 50 100 80 20 50Z"),
        ((0, 20, 180, 80), [*DIAMOND[:6], -20, 50], (-20, 20, 180, 80), "M100 20 180 50 100 80 -20 50Z"),
        ((20, 20, 270, 80), DIAMOND, (20, 20, 270, 80), "M100 20 180 50 100 80 20 50ZM20 20H270V80H20Z"),
        ((20, 20, 180, 80), DIAMOND, (1, 2, 30, 40), "M1 2H30V40H1Z"),
    ],
    ids=["rotated", "clipped", "box-beyond-polygon", "dropped"],
)
def test_flagged_shape_follows_its_polygon(corners, polygon, flagged, expected):
    assert draw_boxes([create_box(corners, polygon=[polygon])], [flagged]).flagged_path == expected


def test_labeled_keypoints_are_drawn_and_joined():
    skeletons = read_skeletons({"categories": {"0": {"skeleton": [[1, 2], [2, 3], [0, 9], "12", [1]]}, "1": {}}})
    figure = draw_boxes([create_box((0, 0, 50, 50), keypoints=[10, 11, 2, 20, 21, 1, 0, 0, 0])], (), skeletons)
    assert figure.outlines == {COLORS[0]: "M0 0H50V50H0ZM10 11 20 21"}
    assert (figure.visible_keypoints, figure.occluded_keypoints) == ({COLORS[0]: "M10 11h0"}, {COLORS[0]: "M20 21h0"})


@pytest.mark.parametrize("box_count", [4, 6, 80])
def test_tags_of_coincident_boxes_name_each_class_without_overlap(box_count):
    tags = draw_boxes([create_box((230, 30 + index % 3, 250, 70), index % 4) for index in range(box_count)]).tags
    assert {tag.color for tag in tags} == set(COLORS[:4])
    coverage = np.zeros((100, 256), int)
    for tag in tags:
        coverage[tag.y : tag.y + tag.height, tag.x : tag.x + tag.width] += 1
    assert np.count_nonzero(coverage) == sum(tag.width * tag.height for tag in tags)


def test_markup_of_detailed_shapes_is_bounded():
    ring = np.random.default_rng(0).uniform(0, 100, 2000).tolist()
    figure = draw_boxes([create_box((0, 0, 100, 100), polygon=[ring] * 4, keypoints=[1.5, 2.5, 2] * 500)] * 100)
    assert len(figure.outlines[COLORS[0]] + figure.visible_keypoints[COLORS[0]]) < 40_000
