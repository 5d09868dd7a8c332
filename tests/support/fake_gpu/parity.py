"""A script that compares the kernels' facts with the CPU decoder's, with buffers of exactly the requested size."""

import json
import sys
from collections import Counter

import numpy as np

from sanitizer.decode.buffers import BufferPool
from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.gpu.cuda import Cuda
from sanitizer.decode.gpu.validator import GpuScanValidator, HostBatch
from sanitizer.decode.slots import create_spans
from sanitizer.model import DecodeOptions
from tests.support.jpeg_variants import create_valid_jpeg, mutate_jpeg

MUTANTS_PER_FILE = 7
FILES_PER_BATCH = 6


def allocate_exact_size(buffers, name, size, dtype):
    """Replace `BufferPool.get_array`, whose extra capacity would hide an overrun from AddressSanitizer."""
    buffers._arrays[name] = buffers._allocate(size, dtype)
    return buffers._arrays[name]


def stage_files(decoder, files):
    memory = np.frombuffer(bytearray(b"".join(files)), np.uint8)
    staged = decoder.stage_batch(memory.data, create_spans(0, map(len, files)))
    return memory, staged, HostBatch(staged.descriptors, memory.ctypes.data, 0, memory.size)


def compare_facts(validator, decoder, files):
    """Return whether the kernels accepted each file. An accepted file must have the facts of the per-file CPU path."""
    _memory, staged, batch = stage_files(decoder, files)
    rejected_indices = staged.apply_statistics(validator.validate_scans([batch]))
    is_accepted = [index in staged.indices and index not in rejected_indices for index in range(len(files))]
    for index in np.flatnonzero(is_accepted):
        assert staged.facts[index] == decoder.inspect_image(memoryview(files[index])), index
    return is_accepted


def main(valid_count):
    BufferPool.get_array = allocate_exact_size
    validator = GpuScanValidator(Cuda())
    decoder = CpuDecoder(DecodeOptions())
    rng = np.random.default_rng(0)
    counts = Counter()
    for first_seed in range(0, valid_count, FILES_PER_BATCH):
        seeds = range(first_seed, first_seed + FILES_PER_BATCH)
        valid = list(map(create_valid_jpeg, seeds))
        mutants = [
            mutate_jpeg(data, f"{seed} {index}")
            for seed, data in zip(seeds, valid, strict=True)
            for index in range(MUTANTS_PER_FILE)
        ]
        is_accepted = compare_facts(validator, decoder, valid + mutants)
        counts.update(valid=len(valid), valid_accepted=sum(is_accepted[: len(valid)]))
        counts.update(mutants=len(mutants), mutants_accepted=sum(is_accepted[len(valid) :]))

        # A worker that has stopped waiting may overwrite the overflow slot. No access may then be out of bounds.
        memory, _, batch = stage_files(decoder, valid)
        memory[:] = rng.integers(0, rng.choice([2, 255, 256]), memory.size)
        validator.validate_scans([batch])
    print(json.dumps(counts))


if __name__ == "__main__":
    main(int(sys.argv[1]))
