"""The driver's scratch space: the Parquet files that stages exchange, and the DuckDB connection that joins them."""

import fcntl
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import duckdb

from sanitizer.errors import InfrastructureError
from sanitizer.system_resources import get_default_worker_count, get_memory_bytes

ENGINE_BYTES_PER_THREAD = 256 << 20
MIN_ENGINE_BYTES = 500 << 20
MAX_ENGINE_THREADS = 8
LOCK_FILE_NAME = "workspace.lock"


class Workspace:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        threads = min(get_default_worker_count(), MAX_ENGINE_THREADS)
        memory = min(max(MIN_ENGINE_BYTES, threads * ENGINE_BYTES_PER_THREAD), get_memory_bytes() // 2)
        self.db = duckdb.connect(
            config={
                "threads": threads,
                "memory_limit": f"{memory}B",  # above this, DuckDB spills to `temp_directory`
                "temp_directory": str(directory / "spill"),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self.db.execute("SET enable_progress_bar = false")
        self._connections = [self.db]

    @contextmanager
    def open_cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield another connection to `db`, for a result that streams while `db` runs other queries."""
        with self.db.cursor() as cursor:
            self._connections.append(cursor)
            try:
                yield cursor
            finally:
                self._connections.remove(cursor)

    def interrupt_queries(self) -> None:
        for connection in self._connections:
            connection.interrupt()

    def get_file_path(self, table: str, index: int, extension: str = "parquet") -> Path:
        """Return the path of file `index` of the scratch table `table`, and create its directory."""
        (self.directory / table).mkdir(exist_ok=True)
        return self.directory / table / f"{index:08}.{extension}"

    def attach_table(self, table: str) -> None:
        """Make a scratch table visible to SQL under its name."""
        self.db.read_parquet(sorted(map(str, (self.directory / table).iterdir()))).create_view(table)


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    """Yield a temporary workspace, and translate its I/O and memory errors to `InfrastructureError`."""
    try:
        with _create_scratch_directory() as directory:
            workspace = Workspace(directory)
            with workspace.db, _interrupt_on_signals(workspace):
                yield workspace
    except BrokenPipeError:  # the reader of standard output closed it
        raise
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException, MemoryError) as error:
        # Stores raise errors of their own, so these come from scratch space or from starting a process.
        raise InfrastructureError(
            f"failed to write scratch files (see TMPDIR) or to start a process: {error}"
        ) from error


@contextmanager
def _interrupt_on_signals(workspace: Workspace) -> Iterator[None]:
    """If the handler of SIGINT or SIGTERM raises an exception during a query, end the query with that exception.

    DuckDB otherwise waits for the query's running tasks, and then raises a `RuntimeError` in its place.
    """
    exceptions: list[BaseException] = []

    def call_handler(handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except BaseException as exception:
            exceptions.append(exception)
            workspace.interrupt_queries()
            raise

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)) and threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, number, signal.signal(number, partial(call_handler, handler)))
        try:
            yield
        except (RuntimeError, duckdb.InterruptException):
            if exceptions:
                raise exceptions[0] from None
            raise


@contextmanager
def _create_scratch_directory() -> Iterator[Path]:
    """Yield a locked temporary directory, after deleting the unlocked ones that killed runs left behind."""
    prefix = f"sanitizer-{socket.gethostname()}-"  # on a shared disk, locks may hold for one machine only
    for lock in Path(tempfile.gettempdir()).glob(f"{prefix}{'?' * 8}/{LOCK_FILE_NAME}"):
        with suppress(OSError):
            if lock.parent.lstat().st_uid == os.getuid():
                with lock.open("a") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=prefix) as directory, Path(directory, "starting").open("w") as file:
        with suppress(OSError):  # without lock support there is no lock file, so no other run deletes the directory
            fcntl.flock(file, fcntl.LOCK_EX)
            os.rename(file.name, Path(directory, LOCK_FILE_NAME))
        yield Path(directory)
