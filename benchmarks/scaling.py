"""The driver's fraction of the CPU time, the speedup by core count, and the cost of nightly runs.

    python -m benchmarks.scaling --data DIR [--cores 1 16]

It uses the dataset of `benchmarks.scale`, and needs an otherwise idle machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.scale import CHUNK_SIZE, TINY_COUNT, build_dataset, time_find, write_chunk
from benchmarks.stage_profile import Clocks, read_clocks
from benchmarks.timing import CORE_COUNT, warm_page_cache

NEW_FRACTION = 0.01
JOB_SCRIPT = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[3])])
import sanitizer
from benchmarks.stage_profile import StagePrinter
printer = StagePrinter()
sanitizer.run(sys.argv[1], sys.argv[2], device="cpu", progress=printer)
printer.begin("")
print(time.process_time())
"""


def time_job(title: str, source: Path, out: Path, core_count: int, expected_decoded: int) -> Clocks:
    """Run a job in a new process, print its stages, and return its clocks. Exit unless it decodes as expected."""
    start = read_clocks()
    command = [sys.executable, "-c", JOB_SCRIPT, str(source), str(out), str(core_count)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    *stage_lines, driver_cpu = subprocess.check_output(command, env=environment, text=True).splitlines()
    clocks = (read_clocks() - start)._replace(driver_cpu=float(driver_cpu))
    print(f"{title}, {core_count} cores: {clocks}", *stage_lines, sep="\n", flush=True)
    decoded = json.loads((out / "summary.json").read_text())["counts"]["images_decoded"]
    if decoded != expected_decoded:
        sys.exit(f"expected {expected_decoded:,} decoded images, not {decoded:,}")
    return clocks


@contextmanager
def add_new_samples(source: Path, sample_count: int, new_count: int, is_scattered: bool) -> Iterator[None]:
    """Add `new_count` samples for the duration: in a new directory, or among the others, which changes every shard."""
    added_paths = []
    with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
        for first in range(sample_count, sample_count + new_count, CHUNK_SIZE):
            write_chunk(Path(scratch), sample_count + new_count, first)
        neighbors = sorted(source.glob("images/train/*/*00.jpg")) if is_scattered else []
        try:
            for index, image in enumerate(sorted(Path(scratch).glob("images/*/*/*"))):
                neighbor = neighbors[index % len(neighbors)] if neighbors else source / "images/train/new/new"
                name = neighbor.relative_to(source / "images").with_name(f"{neighbor.stem}-{index}")
                label = Path(scratch, "labels", *image.with_suffix(".txt").parts[-3:])
                for side, path in (("images", image), ("labels", label)):
                    destination = (source / side / name).with_suffix(path.suffix)
                    destination.parent.mkdir(exist_ok=True)
                    added_paths.append(path.rename(destination))
            yield
        finally:
            for path in added_paths:
                path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, CORE_COUNT], help="nightly runs use the last")
    parser.add_argument("--rounds", type=int, default=3, help="of the nightly runs")
    options = parser.parse_args()
    source = build_dataset(options.data, options.samples)
    new_count = int(options.samples * NEW_FRACTION)
    core_count = options.cores[-1]
    with tempfile.TemporaryDirectory(dir=options.data) as directory:
        out = Path(directory, "out")
        time_job("Compiling", build_dataset(options.data, TINY_COUNT), out, core_count, TINY_COUNT)
        warm_page_cache(source)
        first_runs = []
        for count in options.cores:
            shutil.rmtree(out)
            first_runs.append(time_job("First run", source, out, count, options.samples))
        seconds: dict[str, list[float]] = {"find": [], "unchanged": [], "one directory": [], "scattered": []}
        for _ in range(options.rounds):
            seconds["find"].append(time_find(source))
            seconds["unchanged"].append(time_job("Unchanged", source, out, core_count, 0).wall)
            for name in ("one directory", "scattered"):
                with add_new_samples(source, options.samples, new_count, name == "scattered"):
                    seconds[name].append(time_job(f"1% new, {name}", source, out, core_count, new_count).wall)
                time_job("1% removed", source, out, core_count, 0)
    for count, clocks in zip(options.cores, first_runs, strict=True):
        speedup = first_runs[0].wall / clocks.wall
        print(
            f"{count} cores: {speedup:.2f}x, and the driver has {clocks.driver_cpu / clocks.total_cpu:.1%} of the CPU"
        )
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    print(f"Unchanged: {medians['unchanged']:.2f} s, {medians['unchanged'] / medians['find']:.2f}x find")
    for name in ("one directory", "scattered"):
        print(f"1% new, {name}: adds {(medians[name] - medians['unchanged']) / first_runs[-1].wall:.1%} of a first run")


if __name__ == "__main__":
    main()
