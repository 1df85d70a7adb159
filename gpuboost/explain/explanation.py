"""SHAP values in the form that the shap package plots."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from shap import Explanation

from gpuboost.data.columns import Column, Kind
from gpuboost.data.schema import Schema
from gpuboost.data.sources import open_table
from gpuboost.explain.wording import column_keys, column_text, time_text

_TIMES = Kind.DATES, Kind.TIMES, Kind.DURATIONS


def explanation_of(
    values: NDArray[np.float64],
    bases: NDArray[np.float64],
    given: Any,
    matrix: NDArray[Any],
    schema: Schema,
    output_names: list[str],
) -> Any:
    """``bases`` is [N, outputs], and ``matrix`` is the table ``given`` as numbers."""
    n_outputs, keys = bases.shape[1], column_keys(schema)
    data, shown = _for_display(given, matrix, schema)
    return Explanation(
        values,
        base_values=bases[:, 0] if n_outputs == 1 else bases,
        data=data,
        display_data=shown,
        feature_names=[key if isinstance(key, str) else column_text(key) for key in keys],
        output_names=output_names if n_outputs > 1 else None,
    )


def _for_display(given: Any, matrix: NDArray[Any], schema: Schema) -> tuple[Any, Any]:
    """Positions on an axis, and the user's own values, as text where they are no numbers."""
    source = open_table(given)
    coded = {*schema.recoded, *np.flatnonzero(np.isin(schema.kinds, _TIMES)).tolist()}
    if source.block is None or source.labels is not None:  # an array of numbers stays one
        coded |= {at for at in range(schema.n_columns) if source.read(at).is_boolean}
    if not coded:
        return matrix, None
    data, shown = matrix.astype(np.float64), matrix.astype(object)
    for at in coded:
        shown[:, at] = _as_text(source.read(at))
        _place_blanks(data[:, at], shown[:, at])
    return data, shown


def _place_blanks(positions: NDArray[np.float64], texts: NDArray[Any]) -> None:
    """Put blanks and unseen levels below the rest: shap gives each text a tick, even at NaN."""
    is_blank = np.isnan(positions)
    known = np.zeros(1) if is_blank.all() else np.unique(positions[~is_blank])
    step = np.ptp(known) / min(len(known) - 1, 20) if len(known) > 1 else 1.0
    positions[is_blank] = known[0] - step * (1 + np.unique_inverse(texts[is_blank]).inverse_indices)


def _as_text(column: Column) -> NDArray[Any]:
    is_present, texts = ~column.missing_values(), np.full(len(column.values), "missing", object)
    values = column.values[is_present]
    if column.kind in _TIMES:
        texts[is_present] = [time_text(column.kind, value) for value in values.tolist()]
    elif column.is_boolean:
        texts[is_present] = [str(bool(value)) for value in values]
    elif values.dtype.kind == "f":
        texts[is_present] = [str(value).removesuffix(".0") for value in values]
    else:  # matplotlib would take "$10 to $20" for a formula
        texts[is_present] = [str(value).replace("$", r"\$") for value in values.tolist()]
    return column.by_row(texts)
