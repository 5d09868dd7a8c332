import sys
from pathlib import Path

import pytest

import sanitizer
from sanitizer.cli.rules import show_rules
from sanitizer.cli.why import explain_file
from sanitizer.errors import UsageError
from sanitizer.schemas import PUBLISHED
from tests.support.datasets import RunResult, write_file
from tests.support.images import create_jpeg
from tests.support.plugins import TOO_WIDE

NO_GATES = {"gates.max_quarantined": 1, "gates.max_split_quarantined": 1}


def test_rule_has_gates_commands_and_decisions(check, yolo, tmp_path, capsys, caplog):
    yolo.add("wide.jpg", create_jpeg("wide", size=(1001, 600)))
    yolo.add("limit.jpg", create_jpeg("limit", size=(1000, 600)))
    source = (
        TOO_WIDE.replace("px wide", "px [/wide] <b>").replace("1000", "limit").replace("samples)", "samples, limit=0)")
    )
    plugin = write_file(tmp_path / "checks.py", source)
    settings = NO_GATES | {"gates.max_findings.too-wide": 0, "parameters.too-wide.limit": "1000"}
    result = check(yolo.root, plugins=plugin, settings=settings)
    out = str(result.out)
    assert result.summary["actions"] == {"too-wide": {"quarantine": 1}}
    assert [failure["gate"] for failure in result.summary["failed_gates"]] == ["max_findings.too-wide"]
    assert "px [/wide] &lt;b&gt;" in Path(result.run.path("report")).read_text()
    explain_file(out, "wide.jpg")
    show_rules("too-wide", out=out)
    assert capsys.readouterr().out.count("The image is over 1,000 px [/wide] <b>.") == 2

    assert sanitizer.keep(out, "wide.jpg").added[0].rules == ("too-wide",)
    with pytest.raises(UsageError, match=r"not loaded: too-wide from .*checks\.py"):
        sanitizer.rerun(out)
    assert sanitizer.rerun(out, plugins=plugin)["counts"]["images_decoded"] == 0
    assert RunResult(out).get_sample("wide.jpg")["warnings"] == ["too-wide"]
    assert RunResult(out).get_rules("limit.jpg") == set()

    assert sanitizer.run(yolo.root, out, plugins=plugin, settings={"parameters.too-wide.limit": 1000})["passed"]
    (failure,) = check(yolo.root, out).summary["failed_gates"]
    assert "custom rule too-wide is no longer applied" in failure["message"]
    assert check(yolo.root, out, accept_changes=True).summary["passed"]  # decisions.csv still names the rule
    assert caplog.text.count("custom rule 'too-wide'") == 1


def test_edited_rule_or_its_data_applies_without_decoding(check, yolo, tmp_path):
    blocklist = write_file(tmp_path / "blocklist.txt", "")
    source = TOO_WIDE.replace(
        'pc.greater(samples["width"], 1000)',
        f'[key in open("{blocklist}").read() for key in samples["key"].to_pylist()]',
    )
    plugin = write_file(tmp_path / "checks.py", source)
    out = check(yolo.root, plugins=plugin).out
    blocklist.write_text("images/train/healthy.jpg")
    counts = check(yolo.root, out, plugins=plugin).counts
    assert (counts["quarantined"], counts["images_decoded"]) == (1, 0)
    plugin.write_text(TOO_WIDE)
    result = check(yolo.root, out, plugins=plugin)
    assert (result.counts["quarantined"], result.counts["images_decoded"]) == (0, 0)
    assert result.summary["changes"]["cleared_by_settings"] == 1


def test_rule_sees_manifest_rows_and_failure_commits_nothing(check, yolo, tmp_path, monkeypatch):
    yolo.add("corrupt.jpg", b"no image")
    yolo.add("tiny.jpg", label="1 0.5 0.5 0.002 0.002\n")
    seen_path = tmp_path / "seen.txt"

    @sanitizer.rule("spy")
    def record_rows(samples):
        assert samples.schema == PUBLISHED["manifest"]
        with seen_path.open("a") as file:
            file.writelines(f"{row}\n" for row in samples.to_pylist())
        return [None] * len(samples)

    settings = {"class_map": {"b": "renamed"}, "rules.box-tiny": "warn"}
    result = check(yolo.root, plugins=[record_rows], settings=settings)
    assert sorted(seen_path.read_text().splitlines()) == sorted(map(str, result.tables["manifest"]))
    assert result.get_sample("tiny.jpg")["warnings"]

    failing = sanitizer.rule("failing")(lambda samples: 1 / 0)
    with pytest.raises(UsageError, match=r"rule 'failing' failed .* ZeroDivisionError"):
        check(yolo.root, result.out, plugins=[failing])
    assert sanitizer.load(result.out).run_id == result.run.run_id

    monkeypatch.setattr(sys.modules["__main__"], "record_rows", record_rows, raising=False)
    with pytest.warns(UserWarning, match=r"pass plugins=\[record_rows\]"), pytest.raises(UsageError):
        sanitizer.run(tmp_path / "absent", result.out)


@sanitizer.reader("shelf", suffix=".shelf")
def read_shelf(document):
    for image, name, *values in (line.rstrip("\n").split("|") for line in document):
        if len(values) > 4:
            yield sanitizer.Record(image, [sanitizer.Polygon(name, [values[:2], values[2:4], values[4:]])])
        elif values:
            yield sanitizer.Record(image, [sanitizer.Box(name, *values)])
        else:
            yield sanitizer.Record(image, classes=[name])


def test_reader_records_become_samples(check, tmp_path):
    root = tmp_path / "shelves"
    for name in "abcd":
        write_file(root / f"images/{name}.jpg", create_jpeg(name))
    rows = ["a.jpg|can|10|20|110|140", "b.jpg|can|10|x|110|140", "a.jpg|bag|5|5|90|5|90|80", "gone.jpg|can|1|1|50|50"]
    text = "\r\n".join([*rows, "c.jpg|can|10|20|110|140"])
    document = write_file(root / "train.shelf", text.encode("utf-16"))
    result = check(root, plugins=read_shelf)
    assert (result.summary["format"], result.summary["classes"]) == ("shelf", {"0": "bag", "1": "can"})
    assert result.get_boxes("a.jpg") == [(1, 10, 20, 110, 140), (0, 5, 5, 90, 80)]
    assert result.get_sample("a.jpg")["split"] == "train"
    assert "label-malformed" in result.get_rules("b.jpg")
    assert result.get_rules("gone.jpg") == {"image-missing"}
    assert [group["example"] for group in result.summary["unread_files"]] == ["d.jpg"]
    with pytest.raises(UsageError, match="not loaded: shelf from read_shelf"):
        sanitizer.rerun(result.out)

    document.write_text("a.jpg|cat\nb.jpg|dog\nc.jpg|cat\n")
    result = check(document, result.out, plugins=read_shelf)
    assert (result.get_sample("b.jpg")["class_name"], result.counts["images_decoded"]) == ("dog", 0)

    document.write_text("a.jpg|can|1|2\n")
    with pytest.raises(UsageError, match=r"reader 'shelf' on .*train.shelf failed at .*line \d+: TypeError"):
        check(root, plugins=read_shelf)
    with pytest.raises(UsageError, match=r"must yield sanitizer\.Record, not str"):
        check(root, plugins=sanitizer.reader("lines", suffix=".shelf")(lambda document: document))
