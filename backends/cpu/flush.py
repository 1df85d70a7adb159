"""From a bundle's cells, one for each value of its byte, to the bins of its features.

A ``bundling`` is Codes.bundles, Codes.digits and Bins.offsets. A ``form`` is the words of a cell,
whether the first is packed, the statistics in a bin, and whether to add to the bins or overwrite.
"""

from typing import Any

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.translate import inline
from gpuboost.formulas import fixed_point

unpack = inline(fixed_point.unpack)


@routine
def count_cells(bundling: Any, bundle: int) -> Any:
    bundles, digits, offsets = bundling
    feature, place = digits[bundles[bundle + 1] - 1, 0], digits[bundles[bundle + 1] - 1, 1]
    return place * (offsets[feature + 1] - offsets[feature])


@routine
def flush_bundle(
    cells: Pointer, bundling: Any, bundle: int, slot: Pointer, form: Any, spare: Pointer
) -> None:
    """Sum out the highest digit, fold the cells so that they forget it, and repeat."""
    bundles, digits, offsets = bundling
    n_words, n_statistics = len(form[0]), form[2]
    for digit in range(bundles[bundle + 1] - 1, bundles[bundle] - 1, -1):
        feature, place = digits[digit, 0], digits[digit, 1]
        n_codes, sums = offsets[feature + 1] - offsets[feature], cells
        if digit > bundles[bundle]:
            sums = spare
            for code in range(n_codes):
                own = pointer(cells, code * place * n_words)
                for word in range(n_words):
                    total = 0
                    for at in range(place):
                        total += own[at * n_words + word]
                    sums[code * n_words + word] = total
                for at in range(place * n_words if code else 0):
                    cells[at] += own[at]
        write_bins(sums, n_codes, pointer(slot, offsets[feature] * n_statistics), form)


@routine
def write_bins(cells: Pointer, n_codes: int, bins: Pointer, form: Any) -> None:
    words, packed, n_statistics, adding = form
    if len(words) == 1:  # constants let the commonest case vectorise
        packed, n_statistics = True, 2
    for code in range(n_codes):
        sums, own = pointer(bins, code * n_statistics), pointer(cells, code * len(words))
        gradient, hessian = unpack(own[0]) if packed else (own[0], own[1])
        if n_statistics == 3:
            sums[2] = own[2 - packed] + (sums[2] if adding else 0)
        if adding:
            gradient, hessian = gradient + sums[0], hessian + sums[1]
        sums[0], sums[1] = gradient, hessian
