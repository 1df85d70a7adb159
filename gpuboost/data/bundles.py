"""Lets features with few codes share a byte, so that one histogram update serves them all."""

from bisect import bisect_right
from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import MAX_CODES


def find_bundles(
    n_codes: NDArray[np.int64], left_out: Container[int] = ()
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """``Codes.bundles`` and ``Codes.digits``. Each bundle takes the largest features that fit."""
    waiting = sorted(
        (size, -feature) for feature, size in enumerate(n_codes.tolist()) if feature not in left_out
    )
    bundles, digits = [0], []
    while waiting:
        place = 1
        while n_fitting := bisect_right(waiting, (MAX_CODES // place, 0)):
            size, negated = waiting.pop(n_fitting - 1)
            digits.append((-negated, place))
            place *= size
        bundles.append(len(digits))
    return np.array(bundles), np.array(digits, np.int64).reshape(-1, 2)
