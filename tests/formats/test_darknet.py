"""Tests for discovering Darknet datasets."""

import pytest

from sanitizer import UsageError
from tests.support.datasets import BOX, ROW
from tests.support.images import create_jpeg
from tests.support.layouts import Plan, create_layout

FILES = {
    **dict.fromkeys(["data/obj/a.jpg", "data/obj/a.txt", "data/obj/b.jpg", "data/obj/b.txt"]),
    "data/train.txt": "data/obj/a.jpg\n",
    "data/test.txt": "data/obj/b.jpg\n",
    "data/obj.names": "cat\ndog\n",
}
CONFIG = "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\nbackup = backup/\n"
SAMPLES = ["train obj/a.jpg", "valid obj/b.jpg"]
CLASSES = {0: "cat", 1: "dog"}


@pytest.fixture
def plan_darknet(tmp_path):
    """Return a function that plans `FILES` and `extra_files` with `config` as `data/obj.data`."""

    def create_plan(config, **extra_files):
        return Plan(create_layout(tmp_path, FILES, {"data/obj.data": config}, extra_files) / "data/obj.data")

    return create_plan


@pytest.mark.parametrize(
    "config",
    [
        CONFIG,
        CONFIG.replace(" = ", "="),
        CONFIG.replace(" = ", "\t=  ").replace("\n", "  \r\n"),
        CONFIG.replace("\n", "\r"),
        CONFIG.replace("/", "\\"),
        CONFIG.replace("data/", "./"),
        CONFIG.replace("\n", " # a comment\n"),
        CONFIG.replace("data/train.txt", '"data/train.txt"').replace("valid", "Valid"),
        "\ufeff# train = old.txt\n; valid = old.txt\n" + CONFIG + "train = later.txt\ntest =\n",
        CONFIG.replace("train = data/train.txt\n", ""),
        CONFIG.replace("classes = 2\n", ""),
        CONFIG.encode("utf-16"),
    ],
)
def test_data_file_syntax_variants_give_same_dataset(plan_darknet, config):
    plan = plan_darknet(config)
    assert (plan.format, plan.samples, plan.classes, plan.finding_rules) == ("darknet", SAMPLES, CLASSES, set())


@pytest.mark.parametrize("stale_prefix", ["/home/dev/darknet/data/", "C:\\darknet\\x64\\data\\", "x64/Release/data/"])
def test_stale_paths_in_data_file_and_lists_are_relocated(plan_darknet, stale_prefix):
    plan = plan_darknet(CONFIG.replace("data/", stale_prefix), **{"data/train.txt": f"{stale_prefix}obj/a.jpg\n"})
    assert (plan.samples, plan.classes, plan.finding_rules) == (SAMPLES, CLASSES, {"path-relocated"})


@pytest.mark.parametrize(("config", "key"), [("copy/obj.data", "obj/a.jpg"), ("copy/cfg/obj.data", "../obj/a.jpg")])
def test_copied_dataset_resolves_to_itself_not_to_sibling_original(tmp_path, config, key):
    files = {config: "train = train.txt", config.replace("obj.data", "train.txt"): "/old/original/obj/a.jpg"}
    create_layout(tmp_path, files, "original/obj/a.jpg", "copy/obj/a.jpg", "copy/obj/a.txt")
    assert Plan(tmp_path / config).samples == [f"train {key}"]


def test_cvat_export_resolves_paths_without_their_data_prefix(tmp_path):
    files = {"train.txt": "data/obj_train_data/a.PNG\n", "obj.names": "cat\ndog\n"}
    files["obj.data"] = "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n"
    plan = Plan(create_layout(tmp_path, files, "obj_train_data/a.PNG", "obj_train_data/a.txt"))
    assert (plan.samples, plan.classes) == (["train obj_train_data/a.PNG"], CLASSES)


@pytest.mark.parametrize(
    ("old", "new", "message_part", "classes"),
    [
        ("test.txt", "gone.txt", "`valid = data/gone.txt`, which is not there", CLASSES),
        ("test.txt", "empty.txt", "holds no images", CLASSES),
        ("obj.names", "gone.names", "`names = data/gone.names`", {0: "0", 1: "1"}),
        ("= 2", "= 3", "3 classes but 2 names", CLASSES | {2: "2"}),
        ("= 2", "= 1", "1 classes but 2 names", {0: "cat"}),
    ],
)
def test_data_file_that_disagrees_with_files_is_reported(plan_darknet, old, new, message_part, classes):
    plan = plan_darknet(CONFIG.replace(old, new), **{"data/empty.txt": ""})
    assert (plan.finding_rules, plan.classes) == ({"config-mismatch"}, classes)
    assert message_part in plan.finding_text


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "no `key = value` lines"),
        (CONFIG.encode("utf-16-le"), "save it as UTF-8"),
        (CONFIG.replace("train.txt", "gone.txt"), "`train = data/gone.txt`, which is not there"),
        (CONFIG.replace("= 2", "= two"), "an integer.*'two'"),
    ],
)
def test_invalid_data_file_error_names_the_cause(plan_darknet, config, cause):
    with pytest.raises(UsageError, match=cause):
        plan_darknet(config)


def test_split_that_names_a_directory_lists_its_images(plan_darknet):
    assert plan_darknet("train = data/obj\n").samples == ["train obj/a.jpg", "train obj/b.jpg"]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("obj/a.b.jpg", "obj/a.b.txt"),
        ("VOC2007/JPEGImages/a.jpg", "VOC2007/labels/a.txt"),
        ("VOC2007/JPEGImages/a.jpg", "VOC2007/JPEGImages/a.txt"),
        ("images/val2014/a.jpg", "labels/val2014/a.txt"),
        ("images/a.jpg", "images/a.txt"),
        ("images/a.jpg", "labels/a.txt"),
    ],
)
def test_labels_are_found_at_each_darknet_fork_location(tmp_path, image, label):
    (row,) = Plan(create_layout(tmp_path, image, label, {"mine.list": image}) / "mine.list").rows
    assert (row["split"], row["key"], row["label"]) == ("mine", image, str(tmp_path / label))


def test_image_list_resolves_against_images_setting(tmp_path):
    create_layout(tmp_path, "disk/a.jpg", "disk/a.txt", {"set/lists/train.txt": "/old/train/a.jpg\n"})
    (row,) = Plan(tmp_path / "set/lists/train.txt", images=tmp_path / "disk").rows
    assert (row["image"], row["label"]) == (str(tmp_path / "disk/a.jpg"), str(tmp_path / "disk/a.txt"))


def test_data_file_is_found_from_its_directory_or_the_parent(plan_darknet, tmp_path):
    plan_darknet(CONFIG, **{"data/model.onnx.data": b"\0\1"})
    assert Plan(tmp_path).samples == Plan(tmp_path / "data").samples == SAMPLES


@pytest.mark.parametrize("label", [ROW, "\ufeff1,0.5,0.5,0.25,0.5", "# boxes\n" + ROW, ROW.encode("utf-16")])
def test_labels_beside_images_are_detected_among_many_backgrounds(tmp_path, label):
    backgrounds = {f"train/{index}.{extension}": "" for index in range(40) for extension in ("jpg", "txt")}
    plan = Plan(create_layout(tmp_path, backgrounds, {"train/17.txt": label, "train/_darknet.labels": "cat\ndog"}))
    assert (plan.format, plan.classes, len(plan.rows)) == ("darknet", CLASSES, 40)
    assert {row["split"] for row in plan.rows} == {"train"}


def test_image_without_label_is_quarantined(tmp_path, check):
    images = {f"data/obj/{name}.jpg": create_jpeg(name) for name in "abc"}
    create_layout(tmp_path / "set", FILES, images, {"data/obj.data": CONFIG, "data/test.txt": "data/obj/c.jpg"})
    result = check(tmp_path / "set")
    assert result.get_boxes("a.jpg") == [BOX]
    assert (result.get_status("c.jpg"), result.get_rules("c.jpg")) == ("quarantined", {"label-missing"})
    assert result.get_status("b.jpg") == "absent"


def test_empty_names_file_is_reported(plan_darknet):
    plan = plan_darknet(CONFIG, **{"data/obj.names": ""})
    assert (plan.classes, "obj.names holds no class names" in plan.finding_text) == ({0: "0", 1: "1"}, True)
