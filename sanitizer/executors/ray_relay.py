"""Access to OUT from a Ray worker that cannot reach it, by relaying the calls of its `Store` to the driver.

OUT may be on a disk that only the driver has, or a worker's credentials may only read the source.
"""

import io
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import ray
from ray.exceptions import RayError

from sanitizer.errors import AccessDeniedError, InfrastructureError, SanitizerError
from sanitizer.executors.ray_broker import get_broker
from sanitizer.storage import get_store, paths
from sanitizer.storage.base import Store
from sanitizer.storage.output import OutputDirectory

SERVER_THREAD_COUNT = 16
RELAYED_METHODS = ("is_file", "is_directory", "list_directory", "read", "write", "copy", "delete")

log = logging.getLogger(__name__)


class RelayServer:
    """Writes the run's probe file, and runs the requests of `RelayStore`s on `output.store`, in the driver."""

    def __init__(self, output: OutputDirectory, broker: Any, run_token: str) -> None:
        self._store = output.store
        self._root = output.root
        self._broker = broker
        self._probe_path = _get_probe_path(output.root, run_token)
        self._store.write(self._probe_path, run_token.encode())
        self._stop_signal: Future[None] = Future()
        self._first_request_lock = threading.Lock()  # never released
        self._threads = [threading.Thread(target=self._serve_requests, daemon=True) for _ in range(SERVER_THREAD_COUNT)]
        for thread in self._threads:
            thread.start()
        output.open_worker_store = partial(open_worker_store, run_token)

    def close(self) -> None:
        self._stop_signal.set_result(None)
        for thread in self._threads:
            thread.join()
        with suppress(SanitizerError):  # `sanitizer prune` deletes what remains
            self._store.delete([self._probe_path])

    def _serve_requests(self) -> None:
        with suppress(RayError, ConnectionError, _StoppedError):  # without a broker, the workers' calls fail too
            while True:
                request_id, (request,) = self._wait_for_value(self._broker.take_request.remote())
                # An error travels inside the message, because it may be that the object store is full.
                try:
                    response: Any = ray.put(self._call_store(*self._wait_for_value(request)))
                except SanitizerError as error:
                    response = error
                except Exception as error:  # it may not be picklable
                    response = InfrastructureError(f"the driver failed to relay a call: {error!r}")
                self._broker.put_response.remote(request_id, [response])

    def _call_store(self, hostname: str, method_name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._first_request_lock.acquire(blocking=False):
            log.info("A worker on %s cannot write to the output directory, so the driver relays its files.", hostname)
        check_request(self._root, method_name, arguments, keywords)
        return getattr(self._store, method_name)(*arguments, **keywords)

    def _wait_for_value(self, reference: Any) -> Any:
        future = reference.future()
        wait([future, self._stop_signal], return_when=FIRST_COMPLETED)
        if self._stop_signal.done():
            raise _StoppedError
        return future.result()


def check_request(root: str, method_name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Raise `AccessDeniedError` unless the call is one of `RELAYED_METHODS`, and all its paths are in `root`."""
    if method_name not in RELAYED_METHODS or keywords.keys() - {"limit", "digest"}:
        raise AccessDeniedError(f"the driver does not relay {method_name} with the keywords {sorted(keywords)}")
    for path in arguments[0] if method_name == "delete" else arguments:
        if isinstance(path, str | Path):
            text = str(path)
            if not paths.is_within(text, root) or ".." in text[len(root) :].split("/"):
                raise AccessDeniedError(f"the driver does not relay {method_name} for {path}, which is outside {root}")


class _StoppedError(Exception):
    """The `RelayServer` was closed."""


class RelayStore:
    """Implements `open` and the `RELAYED_METHODS` of `Store` in a worker, for the paths in OUT."""

    def __init__(self, run_token: str) -> None:
        self._run_token = run_token

    def __getattr__(self, method_name: str) -> Callable[..., Any]:
        return partial(self._call_driver, method_name)

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        yield io.BytesIO(self.read(path))

    def write(self, path: str, content: bytes | Path) -> None:
        self._call_driver("write", path, content.read_bytes() if isinstance(content, Path) else content)

    def _call_driver(self, method_name: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            request = ray.put((socket.gethostname(), method_name, arguments, keywords))
            # `ray.get` would release this task's CPU, and Ray would start another worker and decoder on it.
            (response,) = get_broker(self._run_token).send_request.remote([request]).future().result()
            if isinstance(response, SanitizerError):
                raise response
            return response.future().result()
        except RayError as error:
            raise InfrastructureError(f"cannot relay a {method_name} call to the driver: {error}") from error


@cache
def open_worker_store(run_token: str, root: str) -> Store:
    """Return the store of `root` if this process can read and rewrite the driver's probe file, or else a relay."""
    probe_path = _get_probe_path(root, run_token)
    with suppress(SanitizerError):
        store = get_store(root)
        if store.read(probe_path) == run_token.encode():
            store.write(probe_path, run_token.encode())
            return store
    return cast(Store, RelayStore(run_token))


def _get_probe_path(root: str, run_token: str) -> str:
    return paths.join(OutputDirectory(root).probes_directory, run_token)
