"""Times listing a flat S3 prefix at 100 ms a page, against one thread that pages through it.

    python -m benchmarks.s3_listing [--keys 1000000] [--workers 2] [--pattern padded-counter ...]

The server runs on loopback in this process, and each listing in another. One thread's time is extrapolated from
`SAMPLED_PAGE_COUNT` pages. The workers start before the clock does, and create their S3 clients after it.
"""

import argparse
import math
import time
from importlib import import_module

from sanitizer.child_process import ChildProcess
from sanitizer.codecs import compute_digest
from sanitizer.executors import open_executor, open_pool
from sanitizer.formats.catalog import Catalog
from sanitizer.progress import ProgressReporter
from sanitizer.storage import get_store
from sanitizer.workspace import open_workspace
from tests.support.listing_server import NAME_PATTERNS, start_listing_server

PREFIX = "s3://bucket/data"
PAGE_SIZE = 1000
PAGE_SECONDS = 0.1
SAMPLED_PAGE_COUNT = 20
MIN_SPEEDUP = 10
MAX_REQUEST_RATIO = 3


def time_listing(worker_count: int) -> tuple[float, float, str]:
    """Return one thread's seconds for a page, the seconds of the whole listing, and a digest of the listed names."""
    store = get_store(PREFIX)
    store.is_directory(PREFIX)
    with (
        open_workspace() as workspace,
        open_executor(None, worker_count) as executor,
        open_pool(executor, dict, ["sanitizer.formats.file_batches"]) as pool,
    ):
        started = time.perf_counter()
        store.list_directory(PREFIX, SAMPLED_PAGE_COUNT * PAGE_SIZE)
        page_seconds = (time.perf_counter() - started) / SAMPLED_PAGE_COUNT
        started = time.perf_counter()
        Catalog(workspace.db, lambda _: False, ProgressReporter(), pool).scan_directories([PREFIX], recursive=True)
        seconds = time.perf_counter() - started
        names = workspace.db.sql("SELECT name FROM files ORDER BY name").fetchall()
    return page_seconds, seconds, compute_digest("/".join(name for (name,) in names).encode())


def measure_speedup(pattern: str, key_count: int, worker_count: int) -> float:
    names = sorted(map(NAME_PATTERNS[pattern], range(key_count)))
    with start_listing_server([f"data/{name}" for name in names], delay_seconds=PAGE_SECONDS) as server:
        environment = {
            "AWS_ENDPOINT_URL": server.endpoint,
            "AWS_ENDPOINT_URL_S3": server.endpoint,
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        driver = ChildProcess(environment=environment)
        try:
            page_seconds, seconds, digest = driver.call(
                import_module("benchmarks.s3_listing").time_listing, worker_count
            )
        finally:
            driver.kill()
    page_count = math.ceil(key_count / PAGE_SIZE)
    request_count = len(server.queries) - SAMPLED_PAGE_COUNT - 1
    speedup = page_count * page_seconds / seconds
    print(
        f"{pattern}: {seconds:.1f} s and {request_count} requests, against "
        f"{page_count * page_seconds:.1f} s and {page_count} for one thread: {speedup:.1f}x"
    )
    if digest != compute_digest("/".join(names).encode()):
        raise SystemExit("the listed names differ from the server's keys")
    if request_count > MAX_REQUEST_RATIO * page_count:
        raise SystemExit(f"the listing took over {MAX_REQUEST_RATIO} times the requests of one thread")
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--pattern", nargs="+", choices=NAME_PATTERNS, default=["padded-counter", "hash"])
    arguments = parser.parse_args()
    if (
        min([measure_speedup(pattern, arguments.keys, arguments.workers) for pattern in arguments.pattern])
        < MIN_SPEEDUP
    ):
        raise SystemExit(f"a speed-up is below {MIN_SPEEDUP}x")


if __name__ == "__main__":
    main()
