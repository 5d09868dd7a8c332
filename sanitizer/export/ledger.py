"""Reads and writes the ledger, the table in DEST that records which files an export wrote.

Each row has a file's path, a hash that identifies the content written to it, and the version that storage then
reported. The stored columns are `path`, `mark` and `stamp`; SQL sees them as `path`, `content_hash` and `version`.

A file belongs to the export as long as it has the recorded version. Paths are recorded with a null version before
they are written, so that an interrupted export can resume.
"""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from sanitizer.errors import UsageError
from sanitizer.schemas import TEXT
from sanitizer.storage import get_store, paths
from sanitizer.storage.output import EXPORT_RECORDS_DIRECTORY
from sanitizer.workspace import Workspace

LEDGER_PATH = f"{EXPORT_RECORDS_DIRECTORY}/files.parquet"
LEDGER_SCHEMA = pa.schema([("path", TEXT), ("mark", pa.uint64()), ("stamp", TEXT)])
# A path with an empty, `.` or `..` component could refer to a file outside DEST.
IS_SAFE_PATH = r"NOT regexp_matches(path, '(^|/)\.{0,2}(/|$)')"


def attach_ledger(workspace: Workspace, dest: str) -> None:
    """Create the view `ledger` from the ledger in `dest`. The view is empty if there is none."""
    store = get_store(dest)
    ledger_path = paths.join(dest, LEDGER_PATH)
    local_path = workspace.get_file_path("ledger", 0)
    if store.is_file(ledger_path):
        with store.open(ledger_path) as stored_file, local_path.open("wb") as local_file:
            shutil.copyfileobj(stored_file, local_file)
    else:
        pq.write_table(LEDGER_SCHEMA.empty_table(), local_path)
    try:
        is_valid = pq.read_schema(local_path).names == LEDGER_SCHEMA.names
    except pa.ArrowInvalid:
        is_valid = False
    if not is_valid:
        raise UsageError(
            f"{ledger_path} is damaged, so the files of earlier exports cannot be identified; choose another --dest"
        )
    rows = workspace.db.read_parquet(str(local_path)).filter(IS_SAFE_PATH)
    rows.project("path, mark AS content_hash, stamp AS version").create_view("ledger")


def write_ledger(workspace: Workspace, dest: str, query: str) -> None:
    """Replace the ledger in `dest` with the result of `query`, which selects `path`, `content_hash` and `version`."""
    local_path = workspace.get_file_path("ledger", 1)
    rows = workspace.db.sql(f"SELECT path, content_hash AS mark, version AS stamp FROM ({query})")
    rows.write_parquet(str(local_path), compression="zstd")
    get_store(dest).write(paths.join(dest, LEDGER_PATH), local_path)
