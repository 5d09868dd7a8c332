"""For each codec: false quarantines among healthy files, and how many photos with 4 kB zeroed are caught.

Fails if a healthy file is quarantined. Scientific TIFFs count as under `--config scientific`.

    python -m benchmarks.codec_accuracy --count 1000 --photos DIR
"""

import argparse
import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from sanitizer.decode.cpu import CpuDecoder
from sanitizer.model import DecodeOptions
from tests.support.codec_samples import DISK_BLOCK_BYTES, ENCODERS, IMAGE_KINDS, create_image_of_kind, zero_block

SIZE_RANGES = ((16, 130), (130, 400), (400, 700))
HEADER_BYTES = 1024


def create_files(codec: str, count: int, seed: int, photos: Sequence[Path] = ()) -> Iterator[tuple[str, bytes]]:
    """Yield the image kind and the bytes of `count` healthy files."""
    for index in range(count):
        rng = random.Random(f"{seed} {codec} {index}")
        kind = IMAGE_KINDS[index % len(IMAGE_KINDS)]
        size_range = rng.choice(SIZE_RANGES)
        size = rng.randint(*size_range), rng.randint(*size_range)
        photo = Image.open(rng.choice(photos)).convert("RGB") if photos else None
        yield kind, ENCODERS[codec](create_image_of_kind(kind, rng, size, photo), rng)


def find_quarantine_reason(decoder: CpuDecoder, codec: str, data: bytes) -> str | None:
    (facts,) = decoder.inspect_batch(memoryview(data), [(0, len(data))])
    if facts.defect or facts.stray_bytes:
        return f"{facts.defect or 'suspect'}: {facts.detail}"
    return facts.tifffile_error if codec == "TIFF, scientific" else facts.loader_refusal


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000, help="healthy files of each codec")
    parser.add_argument("--codecs", nargs="+", choices=ENCODERS, default=list(ENCODERS))
    parser.add_argument("--photos", type=Path, help="a directory of JPEGs; without it the photos are synthetic")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    photos = sorted(options.photos.rglob("*.jpg")) if options.photos else []
    decoder = CpuDecoder(DecodeOptions())
    rng = random.Random(options.seed)
    total_false_count = 0
    print("| Codec | Healthy files | Quarantined | Photos with 4 kB zeroed | Quarantined |\n|---|---|---|---|---|")
    for codec in options.codecs:
        false_count = damaged_count = caught_count = 0
        for index, (kind, data) in enumerate(create_files(codec, options.count, options.seed, photos)):
            if reason := find_quarantine_reason(decoder, codec, data):
                print(f"{codec}, file {index} ({kind}): {reason}", file=sys.stderr)
                false_count += 1
            elif kind == "photo" and len(data) > DISK_BLOCK_BYTES + 2 * HEADER_BYTES:
                damaged = zero_block(data, rng.randrange(HEADER_BYTES, len(data) - DISK_BLOCK_BYTES))
                damaged_count += damaged != data
                caught_count += bool(find_quarantine_reason(decoder, codec, damaged))
        print(f"| {codec} | {options.count:,} | {false_count} | {damaged_count} | {caught_count} |", flush=True)
        total_false_count += false_count
    return int(total_false_count > 0)


if __name__ == "__main__":
    sys.exit(main())
