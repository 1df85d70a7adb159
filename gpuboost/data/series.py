"""Reads a column of a pandas, polars or Arrow frame.

narwhals has no word for a category's code, so those come from each library in its own way.
"""

from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow
from numpy.typing import NDArray

from gpuboost.data.cells import read_array, read_objects
from gpuboost.data.columns import HEAD, Column, Kind, TableError, dictionary_column, seconds


def read_pandas(series: Any) -> Column:
    pandas, dtype = get_pandas(), series.dtype
    if isinstance(dtype, np.dtype):
        return read_array(series.values)
    array = series.array
    if isinstance(dtype, pandas.CategoricalDtype):
        entries = dtype.categories.array
        return dictionary_column(
            array.codes, len(entries), partial(_pandas_entries, entries), bool(dtype.ordered)
        )
    if isinstance(array, pandas.arrays.ArrowExtensionArray):  # so are strings, if Arrow is there
        return read_arrow(array.__arrow_array__())
    if isinstance(dtype, pandas.PeriodDtype):
        return read_array(np.asarray(array.to_timestamp()))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return read_array(np.asarray(array.tz_convert(None)))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # nullable
        values = array.to_numpy(dtype.numpy_dtype, na_value=0)
        return Column(Kind.NUMBERS, values, array.isna(), is_boolean=dtype.kind == "b")
    return read_array(np.asarray(array))


def read_pandas_cell(frame: Any, at: int, dtype: Any) -> Column:
    """A column of a frame of one row. Making a series of it would take longer than all the rest."""
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return read_array(np.array([frame.iat[0, at]], dtype))
    pandas = get_pandas()
    is_unordered = type(dtype) is pandas.CategoricalDtype and not dtype.ordered
    if is_unordered or type(dtype) is pandas.StringDtype:
        cell = frame.iat[0, at]
        if type(cell) is str:
            return read_objects([cell])
        if isinstance(cell, int | np.integer):
            return read_objects([cell])._replace(is_category=True)
    return read_pandas(frame.iloc[:, at])


def _pandas_entries(entries: Any, places: NDArray[np.intp]) -> Column:
    if len(places) == 1:  # for one row, far quicker than take
        return read_objects([entries[places[0]]])
    return read_array(np.asarray(entries.take(places)))


def read_polars(series: Any) -> Column:
    polars, dtype = get_polars(), series.dtype
    is_whole = dtype.is_integer() and not type(dtype).__name__.endswith("Int128")
    if dtype.is_float() or (is_whole and not series.null_count()):
        return read_array(series.to_numpy())
    if not isinstance(dtype, (polars.String, polars.Categorical, polars.Enum)):
        return _read_plain(series)
    if len(series) <= HEAD:
        return read_objects(series.to_list())
    if dtype == polars.String:
        # The default categories are the whole process's, and would keep this text for ever.
        own = [polars.Categories.random()] if hasattr(polars, "Categories") else []
        series = series.cast(polars.Categorical(*own))
    codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    # The dictionary may be shared by the whole process, so each entry is read from a row.
    rows = np.empty(codes.max() + 2, np.intp)
    rows[codes] = np.arange(len(codes))
    return dictionary_column(
        codes, len(rows) - 1, lambda places: read_objects(series.gather(rows[places]).to_list())
    )


def read_arrow(chunked: Any) -> Column:
    types = get_pyarrow().types
    if types.is_floating(chunked.type) or (
        types.is_integer(chunked.type) and not chunked.null_count
    ):
        return read_array(chunked.to_numpy())
    is_text = types.is_string, types.is_large_string, types.is_string_view
    if any(test(chunked.type) for test in is_text):
        if len(chunked) <= HEAD:
            return read_objects(chunked.to_pylist())
        chunked = chunked.dictionary_encode()
    if not types.is_dictionary(chunked.type):
        return _read_plain(chunked)
    if len(chunked) == 1 and not chunked.type.ordered:  # far quicker than through the codes
        return read_objects(chunked.to_pylist())._replace(is_category=True)
    return _arrow_dictionary(chunked)


def _arrow_dictionary(chunked: Any) -> Column:
    """Chunks may have dictionaries of their own, which are laid end to end."""
    arrow, dictionaries, parts, first = get_pyarrow(), list[Any](), [], 0
    for chunk in chunked.chunks:
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):
            first += len(dictionaries[-1]) if dictionaries else 0
            dictionaries.append(chunk.dictionary)
        parts.append(chunk.indices.cast("int64").fill_null(-1 - first).to_numpy() + first)
    entries, codes = arrow.chunked_array(dictionaries), np.concatenate(parts)
    if arrow.types.is_string_view(entries.type):  # Arrow cannot take from these
        entries = entries.cast(arrow.large_string())
    elif arrow.types.is_binary_view(entries.type):
        entries = entries.cast(arrow.large_binary())
    if chunked.type.ordered and len(dictionaries) > 1:
        order = common_order([each.to_pylist() for each in dictionaries])
        ranks = {entry: rank for rank, entry in enumerate(order)}
        codes = np.array([*map(ranks.get, entries.to_pylist()), -1])[codes]
        entries = arrow.chunked_array([order], entries.type)
    return dictionary_column(
        codes, len(entries), lambda places: _read_plain(entries.take(places)), chunked.type.ordered
    )


def common_order(orders: list[list[Any]]) -> list[Any]:
    sorter: TopologicalSorter[Any] = TopologicalSorter({at: () for own in orders for at in own})
    for order in orders:
        for before, after in pairwise(order):
            sorter.add(after, before)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        raise TableError(f"has chunks that disagree on the order of {error.args[1][1:]}") from None


def _read_plain(native: Any) -> Column:
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype.is_nested():
        raise TableError(f"is of the nested type {dtype}, which has no one value for a row")
    if dtype.is_decimal() or dtype in (nw.Int128, nw.UInt128):
        return _read_long_numbers(series)
    if dtype.is_integer():
        return _read_integers(series)
    if dtype == nw.Boolean:
        return _read_integers(series.cast(nw.Int8))._replace(is_boolean=True)
    if dtype == nw.Time:
        ticks = _read_integers(series.cast(nw.Time).cast(nw.Int64))  # nanoseconds, by the first
        return ticks._replace(kind=Kind.TIMES, values=seconds(ticks.values, 10**9))
    if dtype.is_temporal():
        return read_array(series.to_numpy())
    return read_objects(series.to_list())


def _read_integers(series: Any) -> Column:
    if not series.null_count():
        return Column(Kind.NUMBERS, series.to_numpy())
    return Column(Kind.NUMBERS, series.fill_null(0).to_numpy(), series.is_null().to_numpy())


def _read_long_numbers(series: Any) -> Column:
    """Through text, since the libraries' direct casts do not round to the nearest float."""
    floats = series.cast(nw.String).cast(nw.Float64).to_numpy()
    if (np.abs(floats) >= 2**53).any():  # perhaps ids, which floats would merge
        return read_objects(series.to_list())
    return Column(Kind.NUMBERS, floats, unrounded=lambda: set(series.drop_nulls().to_list()))
