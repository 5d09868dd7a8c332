"""`sanitizer review` in Chromium: find samples, decide about them, and apply the decisions."""

import signal
import subprocess
import threading

import pytest

import sanitizer
from sanitizer.decisions.csv_file import read_decisions
from sanitizer.executors.local import LocalExecutor
from sanitizer.review.reruns import RerunWorker
from sanitizer.review.server import start_server
from tests.conftest import InlineWorker
from tests.report.conftest import browser as browser
from tests.support.datasets import RunResult, YoloDataset, build_command
from tests.support.images import create_jpeg
from tests.support.servers import wait_until
from tests.support.shared_run import run_inline

MARKUP = "<img src=x onerror=alert(1)>  \"'&amp;"
NOTE = f"=1+1, {MARKUP}"
MODES = ("pointer", "keyboard", "phone")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    dataset = YoloDataset(tmp_path_factory.mktemp("review") / "dataset")
    for mode in MODES:
        dataset.add(f"leaked-{mode}.jpg", create_jpeg("healthy_val.jpg"))
        dataset.add(f"{MARKUP}-{mode}.jpg")
    run_inline(dataset.root, workers=1)
    return dataset


@pytest.fixture(scope="module")
def url(dataset):
    out = str(dataset.root.parent / "out")
    worker = RerunWorker(lambda progress: sanitizer.rerun(out, progress=progress))
    threading.Thread(target=worker.serve_requests, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch, start_server(out, 0, worker) as page_url:
        patch.setattr(LocalExecutor, "start_worker", lambda self: InlineWorker())
        yield page_url


def wait_for_texts(browser, selector, expected):
    wait_until(lambda: browser.get_texts(selector) == expected, 60)


def press_keys(browser, *keys):
    for key in keys:
        browser.press_key(key)


def enter_text(browser, shortcut, text):
    browser.press_key(shortcut)
    browser.call_method("Input.insertText", text=text)
    browser.press_key("Enter")


@pytest.mark.parametrize("mode", MODES)
def test_applied_decisions_change_manifest(browser, dataset, url, mode):
    out = dataset.root.parent / "out"
    kept_name = f"leaked-{mode}.jpg"
    dropped_name = f"{MARKUP}-{mode}.jpg"
    assert [RunResult(out).get_status(name) for name in (kept_name, dropped_name)] == ["quarantined", "clean"]
    browser.open_page(f"{url}?name=absent", width=360 if mode == "phone" else 1280)
    for name, action in ((kept_name, "keep"), (dropped_name, "drop")):
        if mode == "keyboard":
            enter_text(browser, "/", name)
            wait_for_texts(browser, ".card:focus .name", [name])
            enter_text(browser, "n", NOTE)
            browser.press_key(action[0])
        else:
            browser.type_text("#filters input", name)
            wait_for_texts(browser, ".card .name", [name])
            browser.click_element(".card .select" if action == "keep" else ".card .frame")
            browser.type_text("#note", NOTE)
            browser.click_element(f"[data-action={action}]")
        wait_for_texts(browser, ".card .decision", [f"{action.title()}, pending"])
    if mode == "keyboard":
        browser.press_key("Enter")
    wait_for_texts(browser, "#decision-note", [f"Note: {NOTE}"])
    wait_until(lambda: browser.evaluate_script("document.querySelector('#sample img').naturalWidth"), 60)
    assert browser.get_texts("#apply") == ["Apply 2 decisions"]
    assert browser.evaluate_script(
        "[...document.querySelectorAll('html, main, #viewer')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    if mode == "keyboard":
        browser.press_key("r")
    else:
        browser.click_element("#apply")
    wait_for_texts(browser, ".card .chip, .card .decision", ["Drop", "quarantined"])

    result = RunResult(out)
    assert [result.get_status(name) for name in (kept_name, dropped_name)] == ["clean", "quarantined"]
    assert result.get_sample(kept_name)["decision_note"] == NOTE
    assert "\"'=1+1, <img" in (out / "decisions.csv").read_text()
    assert browser.get_errors() == []
    assert all(request.startswith(url) for request in browser.get_request_urls())


def test_back_undo_and_replaced_run(browser, dataset, url):
    output = sanitizer.load(dataset.root.parent / "out").output
    decisions = read_decisions(output)
    browser.open_page(f"{url}?split=val")
    browser.click_element("#total a")
    wait_for_texts(browser, "#total b", ["8 samples"])
    press_keys(browser, "ArrowRight", "Enter")
    wait_until(lambda: browser.get_texts("#sample h2"))
    browser.evaluate_script("history.back()")
    wait_for_texts(browser, "#viewer", [])
    press_keys(browser, "a", "d")
    wait_for_texts(browser, "#message", ["Dropped 8 samples."])
    browser.press_key("u")
    wait_for_texts(browser, "#message", ["Undone: Dropped 8 samples."])
    assert read_decisions(output) == decisions
    browser.evaluate_script("history.back()")
    wait_for_texts(browser, ".card .name", ["healthy_val.jpg"])
    assert browser.evaluate_script("document.querySelector('[name=split]').value") == "val"

    browser.evaluate_script("document.querySelector('#run').dataset.runId = 'earlier'")
    press_keys(browser, "ArrowRight", "d", "n")
    wait_for_texts(browser, "#run[data-run-id=earlier]", [])
    assert "healthy_val.jpg is not confirmed" in browser.get_texts("#run-error")[0]
    assert browser.evaluate_script("document.activeElement.id") == "note"
    assert read_decisions(output) == decisions


def test_command_shows_error_of_run_and_stops_on_signal(browser, dataset):
    command = build_command("review", dataset.root.parent / "out")
    moved = dataset.root.rename(dataset.root.with_name("moved"))
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            browser.open_page(server.stdout.readline().strip() + "?name=absent")
            browser.click_element("#apply")
            (message,) = wait_until(lambda: browser.get_texts("#run-error"))
        finally:
            server.send_signal(signal.SIGINT)
            moved.rename(dataset.root)
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == 0
    assert str(dataset.root) in message
