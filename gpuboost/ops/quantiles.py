"""Weighted quantiles of residuals, found exactly and with no sort."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.formulas.elementary import value_of_key
from gpuboost.formulas.quantiles import key_of, rank_at, residual_of, steps_in_bag, weight_scale_for
from gpuboost.ops.dispatch import operation
from gpuboost.ops.groups import RowGroups

SIGN_BIT = -(2**63)
MAX_DIGIT_BITS = 12


@operation
def residual_quantiles(
    backend: Backend,
    y: Array,
    raw: Array,
    weights: Array | None,
    leaves: Array,
    group_of: Array,
    levels: Array,
    absolute: bool,
) -> Array:
    """Each group's least ``y - raw`` that has at least its level of the weight at or below it.

    ``raw`` and ``leaves`` are [T, N], and ``y`` is too, or [1, N]. ``weights`` [1, N] are below 2,
    and 0 outside the bag. ``group_of`` gives each label's group, which must keep to one line. With
    ``absolute``, residuals lose their signs. Returns float64[groups], with 0 for one of no weight.
    """
    xp, evaluate = backend.xp, backend.evaluate
    keys = xp.reshape(evaluate(key_of, evaluate(residual_of, y, raw, xp.asarray(+absolute))), (-1,))
    owner = group_of[xp.astype(xp.reshape(leaves, (-1,)), xp.int64)]
    if weights is None:
        steps = xp.ones_like(keys)
    else:
        steps = evaluate(
            steps_in_bag, weights[0, :], weight_scale_for(backend.shard.sum(raw.shape[1]))
        )
        steps = xp.tile(steps, (raw.shape[0],))
        keys, owner, steps = (each[steps > 0] for each in (keys, owner, steps))
    groups = RowGroups(backend, owner, levels.shape[0])
    ranks = evaluate(rank_at, groups.sum(steps), levels)
    return evaluate(value_of_key, xp.where(ranks > 0, _keys_at(groups, keys, steps, ranks), 0))


def _keys_at(groups: RowGroups, keys: Array, steps: Array, ranks: Array) -> Array:
    """A radix selection. Each turn sums the steps by the next digit, and keeps one digit's rows."""
    backend, xp, owner, n_groups = groups.backend, groups.backend.xp, groups.owner, groups.n_groups
    bits = min((backend.shard.sum(keys.shape[0]) // n_groups + 2).bit_length(), MAX_DIGIT_BITS)
    n_filled = int(xp.count_nonzero(ranks))
    for shift in range(64 - bits, -bits, -bits):
        if backend.shard.sum(keys.shape[0]) == n_filled:
            break
        digits = ((keys ^ SIGN_BIT) >> max(shift, 0)) & (2**bits - 1)
        sums = RowGroups(backend, (owner << bits) + digits, n_groups << bits).sum(steps)
        sums = xp.reshape(sums, (n_groups, 2**bits))
        is_passed = xp.astype(xp.cumulative_sum(sums, axis=1) < ranks[:, None], xp.int64)
        ranks = ranks - xp.sum(sums * is_passed, axis=1)
        (kept,) = xp.nonzero(digits == xp.sum(is_passed, axis=1)[owner])
        keys, owner, steps = keys[kept], owner[kept], steps[kept]
    return RowGroups(backend, owner, n_groups).max(keys)
