"""How many damaged copies of real photos the decoder detects, compared with `jpeginfo -c`.

Exits 1 if it quarantines an undamaged photo, or has no finding for a file that jpeginfo rejects.

    python -m benchmarks.damage --photos DIR
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.jpeg.header import read_header
from sanitizer.decode.jpeg.markers import END_MARKER
from sanitizer.model import DecodeOptions

PAGE_BYTES = 4096
DAMAGES: dict[str, Callable[[bytes, int, random.Random], bytes]] = {
    "none": lambda data, offset, rng: data,
    "cut short": lambda data, offset, rng: data[:offset],
    "cut, end marker added": lambda data, offset, rng: data[:offset] + END_MARKER,
    "tail zeroed": lambda data, offset, rng: data[:offset].ljust(len(data), b"\0"),
    "4 kB zeroed": lambda data, offset, rng: _overwrite_bytes(data, offset, bytes(PAGE_BYTES)),
    "4 kB lost": lambda data, offset, rng: data[:offset] + data[offset + PAGE_BYTES :],
    "512 random bytes": lambda data, offset, rng: _overwrite_bytes(data, offset, rng.randbytes(512)),
    "one bit flipped": lambda data, offset, rng: _overwrite_bytes(
        data, offset, bytes([data[offset] ^ 1 << rng.randrange(8)])
    ),
}
COLUMNS = ("files", "jpeginfo -c", "quarantined", "warned", "only jpeginfo")


def _overwrite_bytes(data: bytes, offset: int, patch: bytes) -> bytes:
    return (data[:offset] + patch + data[offset + len(patch) :])[: len(data)]


def transcode_jpeg(photo: Path, *options: str) -> bytes:
    """Re-encode `photo` losslessly with the jpegtran `options`."""
    return subprocess.run(["jpegtran", *options, photo], capture_output=True, check=True).stdout


def run_jpeginfo(files: list[bytes]) -> list[bool]:
    """Return, for each file, whether `jpeginfo -c` reports a warning or an error."""
    with tempfile.TemporaryDirectory() as directory:
        for index, data in enumerate(files):
            Path(directory, str(index)).write_bytes(data)
        commands = (["jpeginfo", "-c", f"{directory}/{index}"] for index in range(len(files)))
        return [subprocess.run(command, capture_output=True).stdout.split()[-1:] != [b"OK"] for command in commands]


def compare_with_jpeginfo(photos: list[bytes], damage: str, rng: random.Random) -> Counter[str]:
    decoder = CpuDecoder(DecodeOptions())
    counts = Counter[str]()
    offsets = [rng.randrange(read_header(memoryview(data)).scan_offset, data.rindex(END_MARKER)) for data in photos]
    files = [DAMAGES[damage](data, offset, rng) for data, offset in zip(photos, offsets, strict=True)]
    for data, is_rejected in zip(files, run_jpeginfo(files), strict=True):
        facts = decoder.inspect_image(memoryview(data))
        quarantined = bool(facts.defect or facts.stray_bytes)
        warned = not quarantined and bool(facts.nonconformity)
        missed = is_rejected and not quarantined and not warned
        counts.update(dict(zip(COLUMNS, map(int, (True, is_rejected, quarantined, warned, missed)), strict=True)))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, nargs="+", required=True, help="directories of valid JPEGs")
    parser.add_argument("--count", type=int, default=200, help="photos to take")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    paths = sorted(path for directory in options.photos for path in directory.rglob("*.jpg"))
    paths = rng.sample(paths, min(options.count, len(paths)))
    variants = {
        "as found": [path.read_bytes() for path in paths],
        "restart markers": [transcode_jpeg(path, "-restart", "1") for path in paths],
        "progressive": [transcode_jpeg(path, "-progressive") for path in paths],
    }
    print("| Photos | Damage |", " | ".join(COLUMNS), "|\n" + "|---" * (2 + len(COLUMNS)) + "|")
    failures = 0
    for variant, photos in variants.items():
        for damage in DAMAGES:
            counts = compare_with_jpeginfo(photos, damage, rng)
            print(f"| {variant} | {damage} |", " | ".join(str(counts[column]) for column in COLUMNS), "|", flush=True)
            failures += counts["only jpeginfo"] + (counts["quarantined"] if damage == "none" else 0)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
