import pytest

from tests.support.datasets import ROW, YoloDataset, write_file

POLYGON = "1 0.375 0.25 0.625 0.25 0.625 0.75 0.5 0.5 0.375 0.75\n"
DIAMOND = "1 0.5 0.25 0.625 0.5 0.5 0.75 0.375 0.5\n"
POSE = ROW.strip() + " 0.5 0.5 2 0 0 0\n"
BOX = (1, 120, 60, 200, 180)


def build_dataset(tmp_path, default_label, cases):
    dataset = YoloDataset(tmp_path / "set")
    for name in ("healthy.jpg", *(f"usual{index}.jpg" for index in range(8))):
        dataset.add(name, label=default_label)
    dataset.add("healthy_val.jpg", label=default_label, split="val")
    for name, (_, label) in cases.items():
        dataset.add(f"{name}.jpg", label=label)
    return dataset


def assert_rules(result, cases):
    assert {name: result.get_rules(f"{name}.jpg") for name in cases} == {
        name: rules for name, (rules, _) in cases.items()
    }


def test_invalid_polygons_are_reported(check, tmp_path):
    cases = {
        "odd": ({"label-malformed"}, POLYGON.replace("\n", " 0.5\n")),
        "line": ({"polygon-invalid"}, "1 0.1 0.1 0.2 0.2 0.3 0.3\n"),
        "bow_tie": (set(), "1 0.1 0.1 0.5 0.5 0.5 0.1 0.1 0.5\n"),
        "vertex_outside": ({"polygon-invalid", "box-out-of-bounds"}, "1 -0.2 0.1 0.5 0.1 0.5 0.5\n"),
        "overhang": ({"box-clipped"}, "1 -0.005 0.25 0.5 0.25 0.5 0.5\n"),
        "plain_box": ({"polygon-invalid"}, ROW),
        "twice": ({"box-duplicate"}, POLYGON * 2),
        "same_extent": ({"box-overlap"}, POLYGON + DIAMOND),
    }
    result = check(build_dataset(tmp_path, POLYGON, cases).root)
    assert_rules(result, cases)
    assert (result.summary["task"], result.get_boxes("healthy.jpg"), result.get_status("line.jpg")) == (
        "segment",
        [BOX],
        "quarantined",
    )
    assert result.get_sample("overhang.jpg")["boxes"][0]["polygon"] == [[0, 60, 160, 60, 160, 120]]


def test_long_rows_among_boxes_are_malformed(check, tmp_path):
    cases = {
        "mixed": ({"label-malformed"}, "0 0.1 0.1 0.1 0.1\n" + POLYGON),
        "extra": ({"label-malformed"}, "1 0.5 0.5 0.25 0.5 0.9 1\n"),
        "glued": ({"label-malformed", "polygon-invalid"}, "0 0.5 0.5 0.2 0.20 0.3 0.3 0.1 0.1"),
        "alone": (set(), POLYGON.strip() + " 0.375 0.25"),
    }
    result = check(build_dataset(tmp_path, ROW, cases).root)
    assert_rules(result, cases)
    assert (result.summary["task"], result.get_boxes("alone.jpg")) == ("detect", [BOX])
    assert check(tmp_path / "set", settings={"task": "detect"}).get_status("glued.jpg") == "clean"


def test_rotated_boxes_keep_their_corners_and_may_cross_a_tile_edge(check, tmp_path):
    cases = {
        "edge": ({"box-out-of-bounds"}, "1 0 0.25 0.125 0.5 0 0.75 -0.125 0.5\n"),
        "pixels": ({"box-out-of-bounds"}, "1 50 25 62 50 50 75 37 50\n"),
    }
    result = check(build_dataset(tmp_path, DIAMOND, cases).root)
    assert_rules(result, cases)
    (box,) = result.get_sample("edge.jpg")["boxes"]
    assert (box["rotated"], box["polygon"], box["x_min"]) == (True, [[0, 60, 40, 120, 0, 180, -40, 120]], 0)
    assert result.summary["actions"]["box-out-of-bounds"] == {"quarantine": 1, "warn": 1}
    assert (result.summary["task"], result.get_status("pixels.jpg")) == ("obb", "quarantined")


@pytest.mark.parametrize(("task", "status"), [(None, "quarantined"), ("detect", "clean")])
def test_invalid_keypoints_quarantine_only_in_pose_task(check, tmp_path, task, status):
    cases = {
        "short": ({"label-malformed"}, ROW.strip() + " 0.5 0.5 2\n"),
        "outside": ({"keypoint-invalid"}, ROW.strip() + " 0.5 0.5 2 1.2 0.5 1\n"),
        "visibility": ({"keypoint-invalid"}, ROW.strip() + " 0.5 0.5 3 0 0 0\n"),
        "on_edge": (set(), ROW.strip() + " 1 1 1 0 0 2\n"),
    }
    dataset = build_dataset(tmp_path, POSE, cases)
    write_file(dataset.config, dataset.config.read_text() + "kpt_shape: [2, 3]\n")
    result = check(dataset.root, settings={"task": task})
    assert_rules(result, cases)
    assert (result.get_status("outside.jpg"), result.get_boxes("healthy.jpg")) == (status, [BOX])
    assert "keypoint 2 of" in result.get_message("outside.jpg", "keypoint-invalid")
    assert result.get_sample("healthy.jpg")["boxes"][0]["keypoints"] == [160, 120, 2, 0, 0, 0]
