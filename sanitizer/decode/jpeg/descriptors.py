"""The descriptor table of a batch: one int64 row with all that either device needs to validate one JPEG's scan.

Offsets are relative to the memory that holds the batch's files.
"""

import numpy as np
from numpy.typing import NDArray

Descriptors = NDArray[np.int64]

(
    FILE_OFFSET,
    FILE_END,
    SCAN_OFFSET,
    WIDTH,
    HEIGHT,
    COMPONENT_COUNT,
    HAS_METADATA,  # 1 if `header.read_header` must examine an application segment
    IS_MIRRORED,  # this and the next two are the image's entry in `orientation.ORIENTATION_TRANSFORMS`
    IS_FLIPPED,
    IS_TRANSPOSED,
    BLOCK_PATTERN,  # PATTERN_BITS for each block of an MCU, first block lowest: 1 + the index of its table pair
    BLOCKS_PER_MCU,
    LUMA_COLUMNS,  # luma blocks in one row of an MCU
    LUMA_ROWS,
    MCU_COLUMNS,
    MCU_ROWS,
    MCUS_PER_INTERVAL,
    INTERVAL_COUNT,
    DC_QUANTIZER,
    PAIR_COUNT,
    TABLE_OFFSETS,  # the first of 2 * MAX_PAIRS columns: the DC and the AC definition of each table pair
) = range(21)
MAX_PAIRS = 3
COLUMN_COUNT = TABLE_OFFSETS + 2 * MAX_PAIRS
PATTERN_BITS = 2
BLOCK_SIDE = 8
