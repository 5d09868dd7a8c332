"""Controls headless Chromium through the DevTools protocol over a pipe. It opens no port and reaches only 127.0.0.1."""

import base64
import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

TIMEOUT_SECONDS = 180
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}
ERROR_EVENTS = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded", "Page.javascriptDialogOpening")


@contextmanager
def open_browser(program, profile):
    """Start the Chromium executable `program` with the user data directory `profile`, and yield a `Browser`."""
    # Chromium reads commands from file descriptor 3 and writes responses to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0
    ) as process:
        try:
            yield Browser(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Browser:
    """A DevTools session with one tab."""

    def __init__(self, process):
        self._process = process
        self._request_ids = count(1)
        self._buffer = b""
        self._session = {}
        self._events = []
        target = self.call_method("Target.createTarget", url="about:blank")
        self._session = self.call_method("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call_method(f"{domain}.enable")

    def open_page(self, path, width=1280, dark=False, scale=1):
        self.call_method(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=scale, mobile=False
        )
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call_method("Emulation.setEmulatedMedia", features=[scheme])
        self._events.clear()
        self.call_method("Page.navigate", url=path if str(path).startswith("http://") else Path(path).as_uri())
        while not self._get_events("Page.loadEventFired"):
            self._receive_message()

    def navigate_back(self):
        """Go back to the previous document, and wait until it has loaded."""
        self._events.clear()
        history = self.call_method("Page.getNavigationHistory")
        self.call_method("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])
        while not self._get_events("Page.frameNavigated"):
            self._receive_message()
        self.evaluate_script("document.readyState === 'complete' || new Promise(resolve => onload = () => resolve())")

    def evaluate_script(self, expression):
        response = self.call_method("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def get_texts(self, selector):
        """Return the text of each visible element that matches `selector`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate_script(f"{elements}.filter(e => e.checkVisibility()).map(e => e.textContent.trim())")

    def click_element(self, selector):
        """Dispatch mouse events at the element's center, so that a covered element receives no click."""
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.evaluate_script(
            f"{element}.scrollIntoView({{block: 'center'}}), {element}.getBoundingClientRect().toJSON()"
        )
        center = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for event_type in ("mousePressed", "mouseReleased"):
            self.call_method("Input.dispatchMouseEvent", type=event_type, button="left", clickCount=1, **center)

    def type_text(self, selector, text):
        self.click_element(selector)
        self.evaluate_script("document.activeElement.select()")
        self.call_method("Input.insertText", text=text)

    def press_key(self, key):
        """Press `key`, a character or a name in `KEY_CODES`, with its default action in the focused element."""
        text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
        code = KEY_CODES.get(key, 0)
        self.call_method("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code)
        self.call_method("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def capture_screenshot(self, top=0, height=None):
        """Return a PNG of the page, such as the one in docs/report.png."""
        size = self.call_method("Page.getLayoutMetrics")["cssContentSize"]
        clip = {"x": 0, "y": top, "width": size["width"], "height": height or size["height"] - top, "scale": 1}
        return base64.b64decode(
            self.call_method("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"]
        )

    def get_errors(self):
        """Return the exceptions, console output, blocked content and dialogs since the page was opened."""
        return [event for method in ERROR_EVENTS for event in self._get_events(method)]

    def get_request_urls(self):
        urls = (event["request"]["url"] for event in self._get_events("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    def call_method(self, method, **parameters):
        request_id = next(self._request_ids)
        request = {"id": request_id, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (response := self._receive_message()).get("id") != request_id:
            assert response.get("method") != "Page.javascriptDialogOpening", response
        assert "error" not in response, response
        return response["result"]

    def _get_events(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive_message(self):
        while b"\0" not in self._buffer:
            assert select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0], "Chromium timed out"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has exited"
            self._buffer += chunk
        message, _, self._buffer = self._buffer.partition(b"\0")
        self._events.append(json.loads(message))
        return self._events[-1]
