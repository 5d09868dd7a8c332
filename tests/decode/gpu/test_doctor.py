"""`sanitizer doctor`, with and without a GPU."""

from tests.support.datasets import run_cli


def test_doctor_tests_the_decoders_each_gpu_and_a_location(gpu, tmp_path):
    process = run_cli("doctor", tmp_path)
    assert process.returncode == 0
    assert process.stdout.count("self-test passed") == 2
    assert "model Fake" in process.stdout
    assert f"{tmp_path} can be listed" in process.stdout


def test_doctor_reports_missing_gpu_and_exits_2_on_missing_path(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    process = run_cli("doctor", tmp_path / "absent")
    assert "none is used: " in process.stdout
    assert (process.returncode, "does not exist" in process.stderr) == (2, True)
