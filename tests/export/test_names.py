"""The roles that an export assigns to splits."""

import pytest

from sanitizer.export.names import group_by_role


@pytest.mark.parametrize(
    ("split_names", "expected"),
    [
        (["train2017", "minival", "test-dev"], {"train": ["train2017"], "val": ["minival"], "test": ["test-dev"]}),
        (["2007_train", "2007_val", "holdout"], {"train": ["2007_train"], "val": ["2007_val"], "test": ["holdout"]}),
        (["extra", "train"], {None: ["extra"], "train": ["train"]}),
        (["carnival", "valid"], {"train": ["carnival"], "val": ["valid"]}),
    ],
)
def test_group_by_role_never_assigns_evaluation_split_to_train(split_names, expected):
    assert group_by_role(split_names) == expected
