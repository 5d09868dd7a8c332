"""Tests for discovering YOLO datasets and reading their `data.yaml`."""

import re

import pytest

from sanitizer import UsageError
from tests.support.datasets import BOX, write_file
from tests.support.layouts import Plan, add_label_paths, create_layout

FILES = add_label_paths("images/train/a.jpg", "images/val/b.jpg")
SAMPLES = ["train images/train/a.jpg", "val images/val/b.jpg"]
SPLITS = "train: images/train\nval: images/val\n"
NAMES = "names: [cat, dog]\n"
ROBOFLOW = add_label_paths("train/images/a_jpg.rf.0f.jpg", "valid/images/b_jpg.rf.1e.jpg")


@pytest.fixture
def plan_yolo(tmp_path):
    """Return a function that plans `files` in `work/pets`, with `config` as its `data.yaml`."""

    def create_plan(config, *files, **settings):
        config = config.replace("ROOT", str(tmp_path / "work/pets")) if isinstance(config, str) else config
        return Plan(create_layout(tmp_path / "work/pets", *(files or [FILES]), {"data.yaml": config}), **settings)

    return create_plan


@pytest.mark.parametrize(
    "config",
    [
        SPLITS + NAMES,
        "path: .\n" + SPLITS + NAMES,
        "path:\n" + SPLITS + NAMES,
        "path: ROOT/\n" + SPLITS + NAMES,
        "path: ../pets\n" + SPLITS + NAMES,
        "train: ./images/train/\nval: ./images/val/\n" + NAMES,
        "train: ROOT/images/train\nval: ROOT/images/val\n" + NAMES,
        "train: [images/train]\nval:\n  - images/val\n  -\ntest:\n" + NAMES,
        "train: images\\train\nval: '.\\images\\val'\n" + NAMES,
        "train: images/train\nvalidation: images/val\n" + NAMES,
        "Train: images/train\nValid: images/val\nNames: [cat, dog]",
        "train:\timages/train\t# tabs\nval: images/val\t\n" + NAMES,
        "train: old\n" + SPLITS + NAMES,
        "base: &base {train: images/train, val: old}\n<<: *base\nval: images/val\n" + NAMES,
        '{"train": "images/train", "val": "images/val", "names": ["cat", "dog"]}',
        "---\n" + SPLITS + "names: !!python/tuple [cat, dog]\n...\n",
        ("\ufeff" + SPLITS + NAMES).replace("\n", "\r\n"),
        (SPLITS + NAMES).encode("utf-16"),
        ("# café\n" + SPLITS + NAMES).encode("cp1252"),
    ],
)
def test_data_yaml_syntax_variants_give_same_dataset(plan_yolo, config):
    plan = plan_yolo(config)
    assert (plan.format, plan.samples, plan.classes, plan.finding_rules) == (
        "yolo",
        SAMPLES,
        {0: "cat", 1: "dog"},
        set(),
    )


@pytest.mark.parametrize(
    "config",
    [
        "path: /content/drive/MyDrive/pets\n" + SPLITS,
        "path: ../datasets/another-name\n" + SPLITS,
        "path: D:\\data\\pets\n" + SPLITS,
        'path: "D:\\new\\train"\n' + SPLITS,
        "path: \\\\server\\share\\pets\n" + SPLITS,
        ("path: C:\\Données\\pets\n" + SPLITS).encode("cp1252"),
        "train: /home/dev/pets/images/train\nval: /home/dev/pets/images/val\n",
        "train: C:\\training\\pets\\images\\train\nval: C:\\training\\pets\\images\\val\n",
        "train: datasets/pets/images/train\nval: datasets/pets/images/val\n",
        "path: /stale\ntrain: ROOT/images/train\nval: images/val\n",
    ],
)
def test_stale_paths_are_relocated_and_reported(plan_yolo, config):
    plan = plan_yolo(config)
    assert (plan.samples, plan.finding_rules) == (SAMPLES, {"path-relocated"})


def test_copied_dataset_resolves_to_itself_not_to_sibling_original(plan_yolo, tmp_path):
    create_layout(tmp_path / "work/original", add_label_paths("images/train/other.jpg", "images/val/other.jpg"))
    assert plan_yolo("path: /gone/original\n" + SPLITS).samples == SAMPLES


@pytest.mark.parametrize(
    ("config", "data_directory", "expected_rules"),
    [
        ("path: sets/pets\n" + SPLITS, "project/sets/pets", set()),
        ("path: pets\n" + SPLITS, "project/datasets/pets", set()),
        ("path: ../datasets/pets\n" + SPLITS, "datasets/pets", set()),
        (SPLITS, "project", {"path-relocated"}),
    ],
)
def test_data_yaml_outside_dataset_resolves_against_working_directory(
    tmp_path, monkeypatch, config, data_directory, expected_rules
):
    create_layout(tmp_path / data_directory, FILES)
    path = write_file(tmp_path / "project/cfg/sets/pets.yaml", config)
    monkeypatch.chdir(tmp_path / "project")
    plan = Plan(path)
    assert (plan.samples, plan.finding_rules) == (SAMPLES, expected_rules)


@pytest.mark.parametrize(
    ("prefix", "relocation_rules"), [("../", set()), ("", set()), ("/content/pets-3/", {"path-relocated"})]
)
def test_roboflow_path_variants_resolve_and_missing_split_is_reported(plan_yolo, prefix, relocation_rules):
    splits = "".join(
        f"{key}: {prefix}{name}/images\n" for key, name in [("train",) * 2, ("val", "valid"), ("test",) * 2]
    )
    plan = plan_yolo(
        splits + "nc: 2\nnames: ['cat', 'dog']\nroboflow:\n  version: 3\n", ROBOFLOW, "README.roboflow.txt"
    )
    assert plan.samples == ["train train/images/a_jpg.rf.0f.jpg", "val valid/images/b_jpg.rf.1e.jpg"]
    assert plan.finding_rules == {"config-mismatch", *relocation_rules}


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("names:\n  0: cat\n  1: dog", ["cat", "dog"]),
        ("names:\n  '1': dog\n  '0': cat\nnc: '2'", ["cat", "dog"]),
        ("names:\n- cat\n- dog\nnc: 2.0", ["cat", "dog"]),
        ("names:\n- 0: cat\n- 1: dog", ["cat", "dog"]),
        ("names: cat, dog", ["cat", "dog"]),
        ("names: pets.names", ["cat", "dog"]),
        ("names: [no, on, 007, 1e3, null, 1:30, 猫]", ["no", "on", "007", "1e3", "null", "1:30", "猫"]),
        ("nc: 2", ["0", "1"]),
    ],
)
def test_names_syntax_variants_give_expected_classes(plan_yolo, names, classes):
    assert plan_yolo(SPLITS + names, FILES, {"pets.names": "cat\ndog\n"}).classes == dict(enumerate(classes))


@pytest.mark.parametrize(
    ("config", "message_part"),
    [
        ("train: images/train\nvall: images/val\n", "`vall:`"),
        (SPLITS + "test2017: images/test\n", "`test2017:`"),
        (SPLITS + "test: images/test\n", "`test: images/test`, which is not in"),
        (SPLITS + "test: images/empty\n", "`test: images/empty`, which holds no images"),
        (SPLITS + "test: empty.txt\n", "`test: empty.txt`, which holds no images"),
        (SPLITS + "names: {1: cat, 2: dog}\n", "counts from 0"),
    ],
)
def test_unusable_data_yaml_entry_is_reported(plan_yolo, config, message_part):
    plan = plan_yolo(config, FILES, "images/empty/", {"empty.txt": "\n"})
    assert plan.finding_rules == {"config-mismatch"}
    assert message_part in plan.finding_text


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "names no `train`"),
        ("- train\n", "names no `train`"),
        ("train: images/gone\n", "`train: images/gone`, which is not in"),
        ("train: images/train\nval: valid/images\n", "`val: valid/images`, which is not in"),
        ('train: "images\\train"\n', "single quotes"),
        ('train: "C:\\data"\n', "line 1 .*single quotes"),
        ("train: {a: b}\n", "must be a path"),
        ('train: "\\ud800"\n', "must be a path"),
        (SPLITS + "names:\n\t- cat\n", "line 4 .*spaces, not tabs"),
        ("path:\u00a0.\n" + SPLITS, "no-break"),
        (SPLITS + "nc: 3\n" + NAMES, "`nc: 3` but 2 names"),
        (SPLITS + "nc: many\n", "an integer.*'many'"),
        (SPLITS + "nc: 99999999999\n", "under a million"),
        (SPLITS + "names:\n  0:cat\n  1:dog\n", "space after each"),
        (SPLITS + "names: {cat: 0}\n", "each key of `names`"),
        (SPLITS + "names: [[cat, dog]]\n", "must be text"),
        (SPLITS + "names: gone.names\n", "no such file"),
        ((SPLITS + "names: [café]").encode("cp1252"), "save it as UTF-8"),
        (SPLITS + "kpt_shape: [17]\n", "kpt_shape"),
        (b"\x89PNG\r\n\x1a\n\0", "not YAML text"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 99}]\n" for n in range(9)),
            "expands to over",
            id="aliases",
        ),
        pytest.param("#" * (5 << 20), "too large", id="large"),
    ],
)
def test_invalid_data_yaml_error_names_the_cause(plan_yolo, config, cause):
    with pytest.raises(UsageError, match=cause):
        plan_yolo(config)


def test_download_is_not_run_and_caches_are_not_loaded(plan_yolo, tmp_path):
    marker_path = tmp_path / "trace"
    pickle = f"cos\nmkdir\n(V{marker_path}\ntR."
    config = SPLITS + f"download: mkdir {marker_path}\nx: !!python/object/apply:os.mkdir [{marker_path}]\n"
    assert plan_yolo(config, FILES, {"labels/train.cache": pickle}).samples == SAMPLES
    assert not marker_path.exists()


def test_split_may_mix_image_lists_and_directories(plan_yolo):
    lists = {"lists/train.txt": "../images/train/a.jpg\n./gone.jpg\n", "val.txt": "./images/val/b.jpg\n"}
    plan = plan_yolo("train: [lists/train.txt, more]\nval: val.txt\n", FILES, lists, "more/c.jpg", "more/c.txt")
    assert plan.samples == [SAMPLES[0], "train lists/gone.jpg missing", "train more/c.jpg", SAMPLES[1]]


@pytest.mark.parametrize(
    ("files", "samples"),
    [
        (FILES, SAMPLES),
        (add_label_paths("images/a.jpg"), ["None images/a.jpg"]),
        (add_label_paths("images/train/day/1/a.png"), ["train images/train/day/1/a.png"]),
        (
            add_label_paths("train/images/a.jpg", "extra/images/b.jpg"),
            ["None extra/images/b.jpg", "train train/images/a.jpg"],
        ),
        (FILES | {"labels/train.cache": "", "hyp.yaml": "lr0: [", "big.yml": "#" * (5 << 20)}, SAMPLES),
        ({"images/a.jpg": None, "labels/": None}, ["None images/a.jpg unlabeled"]),
    ],
)
def test_directory_without_data_yaml_is_detected(tmp_path, files, samples):
    plan = Plan(create_layout(tmp_path, files, {"classes.txt": "cat\ndog\n"}))
    assert (plan.format, plan.samples, plan.classes) == ("yolo", samples, {0: "cat", 1: "dog"})


def test_data_yaml_may_have_any_name_but_must_be_unique(tmp_path):
    create_layout(tmp_path, FILES, {"pets.yml": SPLITS + NAMES, "args.yaml": "val: true\n"})
    assert Plan(tmp_path).classes == {0: "cat", 1: "dog"}
    write_file(tmp_path / "other.yaml", SPLITS + NAMES)
    with pytest.raises(UsageError, match=r"several.*other\.yaml.*pets\.yml"):
        Plan(tmp_path)


def test_ambiguous_format_error_names_both_formats(plan_yolo):
    with pytest.raises(UsageError, match=r"yolo \(data.yaml\) and darknet \(obj.data\)"):
        plan_yolo(SPLITS, FILES, {"obj.data": "classes = 2\n"})


@pytest.mark.parametrize("images", ["disk", "disk/images"])
@pytest.mark.parametrize("has_data_yaml", [True, False])
def test_images_setting_pairs_labels_with_separate_image_directory(tmp_path, images, has_data_yaml):
    create_layout(tmp_path / "disk", "images/train/a.jpg", "images/val/b.jpg")
    create_layout(
        tmp_path / "pets", "labels/train/a.txt", "labels/val/b.txt", {"data.yaml": SPLITS} if has_data_yaml else {}
    )
    plan = Plan(tmp_path / "pets", format="yolo", images=tmp_path / images)
    assert [(row["split"], row["image"], row["label"]) for row in plan.rows] == [
        (split, f"{tmp_path}/disk/images/{split}/{stem}.jpg", f"{tmp_path}/pets/labels/{split}/{stem}.txt")
        for split, stem in [("train", "a"), ("val", "b")]
    ]
    with pytest.raises(UsageError, match=r"--images names .*gone"):
        Plan(tmp_path / "pets", format="yolo", images=tmp_path / "gone")


def test_ancestor_named_images_does_not_hide_labels_beside_images(tmp_path):
    root = create_layout(tmp_path / "images/pets", "train/a.jpg", "train/a.txt", {"data.yaml": "train: train\n"})
    assert Plan(root).samples == ["train train/a.jpg"]


def test_run_gives_pixel_boxes_and_class_names(yolo, check):
    result = check(yolo.config)
    assert result.get_boxes("healthy.jpg") == [BOX]
    row = result.get_sample("healthy_val.jpg")
    assert (row["key"], row["split"]) == ("images/val/healthy_val.jpg", "val")
    assert result.summary["classes"] == {"0": "a", "1": "b", "2": "c"}


@pytest.mark.parametrize("names", ["\n  0: NULL\n  1:\n", "\n- NULL\n-\n", "[NULL, '']", "[NULL, ' ']"])
def test_unnamed_class_is_named_by_its_id(plan_yolo, names):
    plan = plan_yolo(f"{SPLITS}names: {names}")
    assert (plan.classes, plan.finding_rules) == ({0: "NULL", 1: "1"}, {"config-mismatch"})
    assert "data.yaml has no name for class 1," in plan.finding_text


@pytest.mark.parametrize("names", ["", "names: null\n", "names: classes.txt\n"])
def test_empty_class_file_is_reported(plan_yolo, names):
    plan = plan_yolo(SPLITS + names, FILES, {"classes.txt": ""})
    assert (plan.classes, plan.finding_rules) == (None, {"config-mismatch"})
    assert "classes.txt holds no class names" in plan.finding_text


@pytest.mark.parametrize("copy", ["cfg/pets", "pets"])
def test_missing_path_is_not_replaced_by_directory_of_same_name(tmp_path, copy):
    create_layout(tmp_path / copy, FILES)
    config = write_file(tmp_path / "cfg/data.yaml", f"path: /unmounted/pets\n{SPLITS}")
    with pytest.raises(UsageError, match=f"does not exist.* --images {tmp_path / copy} "):
        Plan(config)
    assert Plan(config, images=tmp_path / copy).samples == SAMPLES


def test_trainer_keys_are_kept_with_their_types(plan_yolo):
    keys = "channels: 10\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\nkpt_oks_sigmas: [0.1, 0.2]\nkpt_names: {0: [l, r]}\n"
    expected = {"channels": 10, "flip_idx": [1, 0], "kpt_oks_sigmas": [0.1, 0.2], "kpt_names": {"0": ["l", "r"]}}
    assert plan_yolo(SPLITS + NAMES + keys).dataset.extras == expected


@pytest.mark.parametrize(
    ("indices", "message_part"),
    [("[0, 2, 1]", ""), ("[1, 2, 3]", "once"), ("[1, 0]", "once"), ("[0, 1, 1]", "once"), ("[1, 2, 0]", "in pairs")],
)
def test_flip_idx_is_reported_unless_it_swaps_existing_keypoints(plan_yolo, indices, message_part):
    plan = plan_yolo(f"{SPLITS}kpt_shape: [3, 3]\nflip_idx: {indices}\n")
    assert (plan.finding_rules, message_part in plan.finding_text) == (
        {"config-mismatch"} if message_part else set(),
        True,
    )


@pytest.mark.parametrize(
    ("points", "expected"),
    [("0.4 0.3 2 0.6 0.3 1", ["2"]), ("0.4 0.3 2", ["1"]), ("0.4 0.3 0.2 0.6 0.3 0.1", [])],
)
def test_poses_without_kpt_shape_are_reported(check, yolo, points, expected):
    for path in yolo.root.glob("labels/*/*.txt"):
        write_file(path, f"0 0.5 0.5 0.25 0.5 {points}\n")
    assert re.findall(r"kpt_shape: \[(\d+), 3\]", str(check(yolo.config).summary["dataset_findings"])) == expected


@pytest.mark.parametrize(("names", "expected"), [("dog\ncat\n", {"classes-differ"}), ("Cat\n", set())])
def test_conflicting_class_list_among_labels_is_reported(plan_yolo, names, expected):
    unrelated = {"old/classes.txt": "fox\n"}
    assert plan_yolo(SPLITS + NAMES, FILES, {"labels/val/classes.txt": names}, unrelated).finding_rules == expected


def test_empty_directory_among_those_of_a_split_is_reported(yolo):
    write_file(yolo.config, "train: [images/train, images/extra]\nval: images/val\nnames: [a, b, c]\n")
    (yolo.root / "images/extra").mkdir()
    assert Plan(yolo.root).finding_rules == {"config-mismatch"}
    yolo.add("other.jpg", split="extra")
    assert Plan(yolo.root).finding_rules == set()
