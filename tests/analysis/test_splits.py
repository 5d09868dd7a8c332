import pytest

from sanitizer.analysis.splits import is_evaluation, is_training


@pytest.mark.parametrize(
    ("role", "splits"),
    [
        ((True, False), ["train", "Training", "train2017", "trainval", "instances_train", "minitrain"]),
        ((False, True), ["val", "valid", "test-dev", "minival", "Eval", "holdout", "constrained_test"]),
        ((False, False), ["extra", "unlabeled2017", "latest", "fold1"]),
    ],
)
def test_split_role_is_inferred_from_name(role, splits):
    assert {(is_training(split), is_evaluation(split)) for split in splits} == {role}
