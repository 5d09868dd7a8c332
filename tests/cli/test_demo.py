import shlex

from tests.support.datasets import RunResult, write_file


def test_demo_passes_finds_its_defects_and_prints_a_repeatable_command(main, tmp_path):
    completed = main("demo", tmp_path / "my demo")
    result = RunResult(tmp_path / "my demo/out")
    assert completed.returncode == 0
    assert {"image-corrupt", "not-an-image", "box-out-of-bounds", "label-nonstandard"} <= result.summary["rules"].keys()
    assert result.get_rules("cut_short.jpg") == {"image-corrupt"}
    repeated = main(*shlex.split(completed.stdout.splitlines()[0].partition("Now: sanitizer ")[2]))
    assert repeated.returncode == 0
    assert "(0 images decoded" in repeated.stdout


def test_demo_does_not_overwrite_existing_dataset(main, tmp_path):
    existing_config = write_file(tmp_path / "dataset/data.yaml", "train: mine\n")
    assert main("demo", tmp_path).returncode == 2
    assert existing_config.read_text() == "train: mine\n"
