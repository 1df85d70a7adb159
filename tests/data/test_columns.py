"""What each type of column becomes, and which are refused."""

import datetime as dt
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from ..support import assert_same_bits
from .holders import LONG, Reader, frame, objects

UTC, TOKYO = dt.UTC, dt.timezone(dt.timedelta(hours=9))
MOMENTS = [dt.datetime(2033, 3, 7, 1, 2, 3, 457000), None, dt.datetime(1931, 9, 1, 0, 0, 0, 1000)]
IN_TOKYO = [each and each.replace(tzinfo=UTC).astimezone(TOKYO) for each in MOMENTS]
DAYS = [dt.date(1970, 1, 3), None, dt.date(1969, 12, 31)]
CLOCKS = [dt.time(0, 1, 1, 500000), None, dt.time(23)]
SPANS = [dt.timedelta(minutes=2), None, dt.timedelta(milliseconds=-1500)]
PRICES = [Decimal("1234567.891"), None, Decimal("-0.007")]

# name: the numbers, and columns that hold them
SAME = {
    "flags": (
        [1, nan, 0],
        [hold([True, None, False]) for hold in (objects, pd.array, pl.Series, pa.array)],
    ),
    "integers": (
        [-3, nan, 2**40 + 1],
        [
            *(hold([-3, None, 2**40 + 1]) for hold in (objects, pd.array, pl.Series, pa.array)),
            pd.array([-3, None, 2**40 + 1], "int64[pyarrow]"),
            pd.arrays.SparseArray([-3, nan, 2**40 + 1]),
        ],
    ),
    "floats": (
        [0.5, nan, -np.inf],
        [
            pd.array([0.5, None, -np.inf], "Float32"),
            pl.Series([0.5, None, -np.inf]),
            pa.array([0.5, None, -np.inf]).cast(pa.float16()),
            np.array([0.5, nan, -np.inf], np.longdouble),
            objects([Fraction(1, 2), None, -np.inf]),
        ],
    ),
    "decimals": ([1234567.891, nan, -0.007], [h(PRICES) for h in (objects, pl.Series, pa.array)]),
    "moments": (
        [1993770123.457, nan, -1209772799.999],
        [
            *(np.array(MOMENTS, f"M8[{unit}]") for unit in ("ms", "us", "ns")),
            *(hold(IN_TOKYO) for hold in (objects, pd.Series, pl.Series, pa.array)),
            objects(MOMENTS),
            objects(pd.Series(IN_TOKYO).tolist()),
            objects(list(np.array(MOMENTS, "M8[ns]"))),
            pl.Series(MOMENTS, dtype=pl.Datetime("ns")),
            pd.array(MOMENTS, "timestamp[ms][pyarrow]"),
        ],
    ),
    "days": (
        [172800, nan, -86400],
        [
            *(hold(DAYS) for hold in (objects, pl.Series, pa.array, pd.to_datetime)),
            pa.array(DAYS, pa.date64()),
            pd.PeriodIndex(DAYS, freq="D"),
        ],
    ),
    "times": (
        [61.5, nan, 82800],
        [objects(CLOCKS), pl.Series(CLOCKS), pa.array(CLOCKS), pa.array(CLOCKS, pa.time32("ms"))],
    ),
    "durations": (
        [120, nan, -1.5],
        [
            *(hold(SPANS) for hold in (objects, pd.Series, pl.Series, pa.array)),
            np.array(SPANS, "m8[ns]"),
            objects(list(np.array(SPANS, "m8[ms]"))),
        ],
    ),
}
KINDS = {
    "numbers": [1.5, 2.0],
    "text": ["1.5", "2"],
    "dates": DAYS[::2],
    "times": CLOCKS[::2],
    "durations": SPANS[::2],
}
BLANKS = [
    np.full(2, nan),
    objects([None, pd.NA]),
    pd.Categorical([None, None], ["unused"], ordered=True),
    pd.to_datetime([None, None]),
    pl.Series([None, None]),
    pl.Series([None, None], dtype=pl.String),
    pa.nulls(2),
    pa.nulls(2, pa.int8()),
]


@pytest.mark.parametrize("name", SAME)
def test_the_same_values_give_the_same_floats(name):
    expected, columns = SAME[name]
    first = Reader(frame(columns[0]))
    for at, column in enumerate(columns):
        read = Reader(frame(column))
        assert_array_equal(read.matrix[:, 0], expected, f"column {at}")
        assert_array_equal(first(frame(column)), first.matrix, f"column {at}")
        assert read.levels == [None]


def test_the_unit_of_a_timestamp_never_changes_its_float():
    ticks = np.random.default_rng(0).integers(-(2**42), 2**42, 5000).view("M8[ms]")
    expected = Reader(ticks[:, None]).matrix
    for unit in ("M8[us]", "M8[ns]", ">M8[us]", "M8[250us]", object):
        assert_same_bits(Reader(ticks.astype(unit)[:, None]).matrix, expected)


def test_coarse_units_and_far_dates():
    months = np.array([["1970-02"], ["9000-01"]], "M8[M]")
    assert_array_equal(Reader(months).matrix, months.astype("M8[s]").astype(np.int64))


def test_an_hour_that_the_clocks_repeat_is_two_hours():
    first = dt.datetime(2021, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
    matrix = Reader([[first], [first.replace(fold=1)]]).matrix
    assert matrix[1, 0] - matrix[0, 0] == 3600


@pytest.mark.parametrize("hold", [pl.Series, pa.array])
def test_decimals_round_to_the_nearest_float(hold):
    digits = np.random.default_rng(1).integers(0, 2**63, 500).tolist()
    decimals = [Decimal(each).scaleb(-11) for each in digits]
    assert Reader(frame(hold(decimals))).matrix[:, 0].tolist() == list(map(float, decimals))


@pytest.mark.parametrize("before", KINDS)
def test_a_change_of_kind_is_named(before):
    read = Reader(frame(objects(KINDS[before])))
    for after in KINDS.keys() - {before}:
        with pytest.raises(ValueError, match=f"'x' of X holds {after}, but it held {before}"):
            read(frame(pl.Series(KINDS[after])))


def test_an_array_of_floats_cannot_stand_for_text():
    read = Reader([[1, "p", "q"]])
    assert_array_equal(read(np.array([[4, nan, nan]])), [[4, nan, nan]])
    with pytest.raises(ValueError, match=r"Column 1 of X holds numbers.*\nColumn 2 of X"):
        read(np.zeros((1, 3)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("marks", [None, [0]])
def test_a_blank_column_fits_any_kind(kind, marks):
    full = frame(objects(KINDS[kind]))
    for blank in map(frame, BLANKS):
        assert np.isnan(Reader(full, categorical_features=marks)(blank)).all()
        read = Reader(blank, categorical_features=marks)
        assert np.isnan(read.matrix).all()
        assert read.model.is_categorical_.tolist() == [bool(marks)]
        assert np.isnan(read(full)).all() == (kind != "numbers" or bool(marks))


@pytest.mark.parametrize("hold", [np.array, objects, pd.array, pd.Categorical])
def test_a_column_that_only_starts_blank_has_a_kind(hold):
    with pytest.raises(ValueError, match="it held numbers"):
        Reader(frame(hold([nan] * LONG + [1.0])))(frame(["p"]))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (objects([[1], [2]]), "list objects"),
        (objects(["p", {"a": 1}]), "dict objects"),
        (objects([np.zeros(2), None]), "ndarray objects"),
        (objects(["p", 3]), "mixes numbers and text, such as 3 and 'p'"),
        (objects([1, DAYS[0]]), "mixes numbers and dates"),
        (objects([10**400, 1]), "too large"),
        (pd.Categorical([(1, 2), (3, 4)]), "tuple objects"),
        (np.array([1j, 2]), "Complex data"),
        (pa.array([b"\xff"]).view(pa.string()), "cannot be read .UnicodeDecodeError"),
        (pl.Series([[1], [2]]), "nested type List"),
        (pl.Series([{"a": 1}]), "nested type Struct"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "(list objects|nested)"),
        (pd.array([[1]], pd.ArrowDtype(pa.list_(pa.int8()))), "nested type List"),
    ],
)
def test_a_column_with_no_meaning_is_named(column, message):
    for read in (Reader, Reader(frame([1.0]))):
        with pytest.raises(ValueError, match=f"^Column 'x' of X .*{message}"):
            read(frame(column))


def test_a_signalling_nan_is_missing():
    blank = Decimal("sNaN")
    assert_array_equal(Reader([[blank, "p"], [Decimal(2), blank]]).matrix, [[nan, 0], [2, nan]])
