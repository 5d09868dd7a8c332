"""Tests for reading SageMaker Ground Truth manifests."""

import json

import pytest

from sanitizer import UsageError
from tests.support.datasets import write_file
from tests.support.images import HEIGHT, WIDTH, create_jpeg


def create_box_result(name, class_id, class_name, left=120, date="2024-01-01"):
    """Return the attribute `name` and its metadata, as a bounding-box job writes them."""
    box = {"class_id": class_id, "left": left, "top": 60, "width": 80, "height": 120}
    return {
        name: {"image_size": [{"width": WIDTH, "height": HEIGHT, "depth": 3}], "annotations": [box]},
        f"{name}-metadata": {"class-map": {str(class_id): class_name}, "creation-date": date},
    }


@pytest.fixture
def manifest(tmp_path):
    """Return the path of a manifest with a valid, an adjusted, a failed, a truncated and a non-JSON line."""
    lines = {
        "cat": create_box_result("first", 0, "cat"),
        "adjusted": create_box_result("redo", 1, "dog", left=10, date="2024-06-01")
        | create_box_result("first", 1, "dog"),
        "failed": {"first-metadata": {"failure-reason": "Annotation tasks expired"}},
        "truncated": create_box_result("first", 0, "cat"),
    }
    for name in lines:
        write_file(tmp_path / f"set/images/{name}.jpg", create_jpeg(name))
    text = "\r\n".join(json.dumps({"source-ref": f"s3://gone/in/{name}.jpg"} | line) for name, line in lines.items())
    return write_file(tmp_path / "set/output.manifest", "\ufeff" + text[:-20] + "\r\n\r\nnonsense\r\n")


def test_valid_adjusted_failed_and_truncated_lines_get_expected_results(check, manifest):
    result = check(manifest.parent, images=manifest.parent / "images")
    assert (result.summary["format"], result.summary["classes"]) == ("sagemaker", {"0": "cat", "1": "dog"})
    assert result.get_boxes("cat.jpg") == [(0, 120, 60, 200, 180)]
    assert result.get_boxes("adjusted.jpg") == [(1, 10, 60, 90, 180)]
    assert "tasks expired" in result.get_message("failed.jpg", "label-missing")
    assert result.get_message("truncated.jpg", "label-malformed").startswith("Line 4: it is not valid JSON")
    assert (result.counts["discovered"], result.counts["quarantined"]) == (5, 3)


def test_attribute_setting_selects_the_result(check, manifest):
    images = manifest.parent / "images"
    result = check(manifest, images=images, settings={"sagemaker.attribute": "first"})
    assert result.get_boxes("adjusted.jpg")[0][1] == 120
    with pytest.raises(UsageError, match="did you mean 'first'"):
        check(manifest, images=images, settings={"sagemaker.attribute": "frist"})


def test_classification_manifest_on_s3_gives_images_and_classes(check, bucket):
    bucket.put_object("in/a.jpg", create_jpeg("a"))
    lines = [
        {"source-ref": f"{bucket.uri}/in/{name}.jpg", "kind": 3, "kind-metadata": {"class-name": "owl"}}
        for name in "ab"
    ]
    bucket.put_object("job/output.manifest", "\n".join(map(json.dumps, lines)))
    result = check(f"{bucket.uri}/job/output.manifest")
    assert (result.get_sample("a.jpg")["class_id"], result.get_sample("a.jpg")["class_name"]) == (3, "owl")
    assert result.get_rules("b.jpg") == {"image-missing"}


def test_manifest_without_valid_line_is_refused(check, tmp_path):
    with pytest.raises(UsageError, match="line 1 is not valid JSON"):
        check(write_file(tmp_path / "set/x.manifest", '{\n "source-ref": "a.jpg"\n}'))


def write_manifest(root, *results):
    lines = []
    for index, result in enumerate(results):
        write_file(root / f"set/images/{index}.jpg", create_jpeg(index))
        lines.append(json.dumps({"source-ref": f"images/{index}.jpg"} | result) + "\n")
    return write_file(root / "set/train.manifest", "".join(lines))


def create_class_result(value, name):
    return {"kind": value, "kind-metadata": {"class-name": name}}


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([create_class_result(1, "b"), create_class_result(1, "a")], [(1, "b"), (0, "a")]),
        ([create_class_result(5, "a"), create_class_result(9, "a")], [(0, "a"), (0, "a")]),
        ([create_class_result(0, "b"), create_class_result(1, "a")], [(0, "b"), (1, "a")]),
        ([{"class": "3", "id": 7}, {"class": 0.0}], [(3, "3"), (0, "0")]),
    ],
)
def test_image_classes_are_numbered_by_name_only_where_ids_are_arbitrary(check, tmp_path, results, expected):
    result = check(write_manifest(tmp_path, *results))
    assert [(row["class_id"], row["class_name"]) for row in result.tables["manifest"]] == expected
    assert result.summary["passed"]


def test_box_class_with_two_names_is_refused_unless_classes_is_set(check, tmp_path):
    path = write_manifest(tmp_path, create_box_result("boxes", 0, "cat"), create_box_result("boxes", 0, "dog"))
    with pytest.raises(UsageError, match="Class 0 is called 'cat' and 'dog'"):
        check(path)
    assert check(path, settings={"classes": ["pet"]}).get_dataset_rules() == {"classes-differ"}


def test_multi_label_lines_are_checked_against_their_class_map(check, tmp_path):
    metadata = {"tags-metadata": {"class-map": {"0": "a", "8": "b"}}}
    result = check(write_manifest(tmp_path, {"tags": [8, 0]} | metadata, {"tags": [1]} | metadata))
    assert json.loads(result.get_sample("0.jpg")["image_fields"])["labels"] == [8, 0]
    assert (result.get_sample("0.jpg")["class_ids"], result.get_sample("0.jpg")["class_names"]) == ([0, 8], ["a", "b"])
    assert "label-malformed" in result.get_rules("1.jpg")


def test_mapped_multi_label_lines_lose_their_original_ids(check, tmp_path):
    path = write_manifest(tmp_path, {"tags": [8, 0], "tags-metadata": {"class-map": {"0": "a", "8": "b"}}})
    sample = check(path, settings={"class_map": {"a": None}}).get_sample("0.jpg")
    assert (sample["class_names"], sample["image_fields"]) == (["b"], None)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (["[0, 0, 1]", "[1, 1, 0]"], [[2], [0, 1]]),
        (["[0, 1]", "[1]"], [[0, 1], [1]]),
        (["[0, 1]", "[1, 0]"], [[1], [0]]),
    ],
)
def test_multi_hot_lists_are_distinguished_from_class_ids(check, tmp_path, lists, expected):
    result = check(write_manifest(tmp_path, *({"class": text} for text in lists)))
    assert [row["class_ids"] for row in result.tables["manifest"]] == expected


@pytest.mark.parametrize(
    ("ending", "fails"), [('{"source-', True), ("\0" * 64 + "\n", True), ("nonsense\n", False), ("", False)]
)
def test_manifest_with_an_unknown_number_of_lost_lines_fails(check, tmp_path, ending, fails):
    path = write_manifest(tmp_path, create_class_result(0, "a"))
    result = check(write_file(path, path.read_text() + ending), settings={"gates.max_quarantined": 1})
    assert [failure["gate"] for failure in result.summary["failed_gates"]] == ["unreadable_input"] * fails
