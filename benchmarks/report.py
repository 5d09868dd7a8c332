"""The fraction of a run's time that the report takes, on a first run and on an unchanged second one."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import sanitizer
from benchmarks.corpus import PHOTOS, SMALL
from sanitizer.progress import ProgressReporter


class StageTimer(ProgressReporter):
    def __init__(self) -> None:
        self.start_times: dict[str, float] = {}

    def begin(self, stage: str, total: int | None = None) -> None:
        self.start_times[stage] = time.time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a directory of real photos")
    parser.add_argument("--data", type=Path, required=True, help="where datasets are kept")
    parser.add_argument("--count", type=int, default=PHOTOS.count)
    parser.add_argument("--small", action="store_true", help="224-pixel images, for large counts")
    options = parser.parse_args()
    source = replace(SMALL if options.small else PHOTOS, count=options.count).build(options.photos, options.data)
    with tempfile.TemporaryDirectory() as out:
        for case in ("first run", "unchanged"):
            timer = StageTimer()
            started = time.time()
            page = Path(out, sanitizer.run(source, out, device="cpu", progress=timer)["outputs"]["report"]).stat()
            total = time.time() - started
            report = page.st_mtime - timer.start_times["Reporting"]
            print(f"{case}: {report:.2f} s of {total:.2f} s ({report / total:.1%}), {page.st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
