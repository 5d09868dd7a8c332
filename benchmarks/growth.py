"""The peak memory of each process, and the growth of time, on datasets with extreme annotations or one large tar.

    python -m benchmarks.growth [CASE ...]

It fails if a process exceeds 1 GB, or if ten times the boxes take over 12x the time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.growth_datasets import (
    ARRANGEMENTS,
    BOX_IMAGE_COUNT,
    POLYGONS_PER_IMAGE,
    generate_polygons,
    write_boxes,
    write_coco,
)
from benchmarks.growth_tar import write_tar
from benchmarks.scale_memory import ResourceUsage, measure_resource_usage

MAX_MEGABYTES = 1000
MAX_TIME_RATIO = 12
POLYGON_IMAGE_COUNT = 1500
BOX_COUNT = 200_000
TAR_SAMPLE_COUNT = 500_000


def build_command(source: Path, output_directory: Path) -> list[str]:
    return [sys.executable, "-m", "sanitizer", "run", str(source), "--out", str(output_directory), "--device", "cpu"]


def run_job(name: str, source: Path, output_directory: Path, sample_count: int) -> ResourceUsage:
    """Run the whole job, and print its usage. Exit unless all `sample_count` samples are clean."""
    usage = measure_resource_usage(build_command(source, output_directory))
    print(f"{name:<44}{usage}", flush=True)
    counts = json.loads((output_directory / "summary.json").read_text())["counts"]
    if counts["clean"] != sample_count:
        raise SystemExit(f"expected {sample_count:,} clean samples, not {counts}")
    if max(usage.megabytes.values()) > MAX_MEGABYTES:
        raise SystemExit(f"a process exceeded {MAX_MEGABYTES:,} MB")
    return usage


def run_polygons(directory: Path, options: argparse.Namespace) -> None:
    image_count = round(POLYGON_IMAGE_COUNT * options.scale)
    source = write_coco(directory / "source", image_count, generate_polygons(image_count))
    name = f"{image_count * POLYGONS_PER_IMAGE:,} polygons in {source.stat().st_size / 1e6:.0f} MB of COCO"
    run_job(name, source, directory / "out", image_count)


def run_boxes(directory: Path, options: argparse.Namespace) -> None:
    for arrangement in options.arrangements:
        seconds = []
        for box_count in (round(BOX_COUNT * options.scale / 10), round(BOX_COUNT * options.scale)):
            source = write_boxes(directory / f"{arrangement}-{box_count}", arrangement, box_count)
            name = f"{box_count:,} boxes per image, {arrangement}"
            seconds.append(run_job(name, source, source.with_suffix(".out"), BOX_IMAGE_COUNT).seconds)
        print(f"10x the boxes take {seconds[1] / seconds[0]:.1f}x the time")
        if seconds[1] > MAX_TIME_RATIO * seconds[0]:
            raise SystemExit(f"the time grew by more than {MAX_TIME_RATIO}x")


def run_element(directory: Path, _options: argparse.Namespace) -> None:
    annotation = f'{{"id":1,"image_id":0,"segmentation":[[{"10.5," * 20_000_000}1]]}}'
    command = build_command(write_coco(directory / "source", 1, [annotation]), directory / "out")
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 2 or "over 64 MB" not in " ".join(result.stderr.split()):
        raise SystemExit(f"expected exit code 2 for the element's size, not {result.returncode}: {result.stderr}")
    print(f"A COCO element of 100 MB is refused in {time.perf_counter() - started:.1f} s")


def run_tar(directory: Path, options: argparse.Namespace) -> None:
    sample_count = round(TAR_SAMPLE_COUNT * options.scale)
    source = write_tar(directory / "source/train-0.tar", sample_count)
    output_directory = directory / "out"
    run_job(f"One tar of {sample_count:,} samples", source, output_directory, sample_count)
    run_job("The same tar, unchanged", source, output_directory, sample_count)
    if json.loads((output_directory / "summary.json").read_text())["counts"]["images_decoded"]:
        raise SystemExit("the second run decoded images of the unchanged tar")


CASES = {"polygons": run_polygons, "boxes": run_boxes, "element": run_element, "tar": run_tar}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="the factor on the number of annotations or samples")
    parser.add_argument("--arrangements", nargs="+", choices=ARRANGEMENTS, default=ARRANGEMENTS, help="of the boxes")
    options = parser.parse_args()
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            CASES[case](Path(directory), options)


if __name__ == "__main__":
    main()
