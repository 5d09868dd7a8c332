"""The eight EXIF orientations, which transform a stored image into the upright one."""

import numpy as np
from numpy.typing import NDArray

# For each orientation, the steps in order: mirror left to right, flip top to bottom, transpose.
ORIENTATION_TRANSFORMS = {
    1: (False, False, False),
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


def find_orientation(stored: NDArray[np.uint8], upright: NDArray[np.uint8], preferred: int = 1) -> int:
    """Return the orientation that transforms `stored` into `upright`, or 1 if none does.

    Several match a symmetric image, so `preferred` is tried first.
    """
    for orientation in (preferred, *ORIENTATION_TRANSFORMS):
        is_mirrored, is_flipped, is_transposed = ORIENTATION_TRANSFORMS[orientation]
        transformed = stored[:: -1 if is_flipped else 1, :: -1 if is_mirrored else 1]
        if np.array_equal(transformed.swapaxes(0, 1) if is_transposed else transformed, upright):
            return orientation
    return 1
