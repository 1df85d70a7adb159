"""Levels are numbered and matched by value, whatever holds them."""

import enum
import pickle
import tracemalloc
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from .holders import LONG, TEXT_HOLDERS, Reader, frame, objects

TEAS = ["sencha", None, "assam", "nan", "", "sencha", "Ürgüp", "a\0b", "a\0c"]
TEA_LEVELS = ["", "a\0b", "a\0c", "assam", "nan", "sencha", "Ürgüp"]
TEA_NUMBERS = [5, nan, 3, 4, 0, 5, 6, 1, 2]
SIZES = ["small", "medium", "large", "vast"]
each_holder = pytest.mark.parametrize("hold", TEXT_HOLDERS.values(), ids=TEXT_HOLDERS)


def ordered_arrow(places, entries):
    return pa.DictionaryArray.from_arrays(pa.array(places, pa.int8()), entries, ordered=True)


@each_holder
@pytest.mark.parametrize("times", [1, LONG])
def test_levels_are_the_sorted_values_that_occur(hold, times):
    keep = slice(7 if hold is TEXT_HOLDERS["pandas category"] else None)  # it stops at a NUL
    cells = TEAS[keep] * times
    read, levels = Reader(frame(hold(cells))), [each for each in TEA_LEVELS if each in cells]
    assert read.levels == [levels]
    assert read.model.is_categorical_.tolist() == [True]
    assert_array_equal(read.matrix[:, 0], [nan if c is None else levels.index(c) for c in cells])


@each_holder
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["sencha"], [5]),
        (["mate"], [nan]),
        ([None], [nan]),
        ([None] * LONG, [nan] * LONG),
        (["Ürgüp", "mate", None, "assam", "Assam"], [6, nan, nan, 3, nan]),
        (["nan", "mate", None, ""] * LONG, [4, nan, nan, 0] * LONG),
    ],
    ids=["one", "one new", "one blank", "blanks", "few", "many"],
)
def test_later_rows_match_by_value_and_new_levels_are_missing(hold, cells, expected):
    assert_array_equal(Reader(frame(objects(TEAS)))(frame(hold(cells)))[:, 0], expected)


@each_holder
def test_a_slice_has_only_its_own_levels(hold):
    table = frame(hold(["oolong", "assam"] + ["sencha", "mate"] * LONG))
    assert Reader(table[2:]).levels == [["mate", "sencha"]]
    assert Reader(table[1:3]).levels == [["assam", "sencha"]]


@pytest.mark.parametrize(
    "blank",
    [None, nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), Decimal("NaN")],
    ids=repr,
)
def test_every_spelling_of_a_blank_is_missing_and_its_text_is_not(blank):
    read = Reader(frame(objects([blank, str(blank), "~", blank])))
    assert_array_equal(read.matrix[:, 0], [nan, 0, 1, nan])
    assert_array_equal(Reader(frame(objects([blank, 2.5]))).matrix[:, 0], [nan, 2.5])


@pytest.mark.parametrize("times", [1, LONG])
@pytest.mark.parametrize(
    "later",
    [
        pd.Series([30, 10, None, 11]),
        pd.Series([30, 10, None, 11], dtype="UInt8"),
        pd.Series([30, 10, None, 10.5], dtype="float32"),
        pd.Series([30, 10, None, 11], dtype="category"),
        objects([30.0, Decimal(10), None, -np.inf]),
        pl.Series([30, 10, None, 2**40]),
        pa.array([30, 10, None, 11]).dictionary_encode(),
    ],
    ids=lambda column: type(column).__module__.split(".")[0],
)
def test_numbers_match_across_types(later, times):
    read = Reader(frame([20, 10, 30] * times), categorical_features=["x"])
    table = frame(later)
    rows = np.tile(np.arange(4), times)
    assert read.levels == [[10, 20, 30]]
    table = table[rows] if isinstance(table, pl.DataFrame) else table.take(rows)
    assert_array_equal(read(table)[:, 0], [2, 0, nan, nan] * times)


@pytest.mark.parametrize(
    "hold",
    [
        objects,
        lambda cells: pd.array(cells, "Int64"),
        lambda cells: pd.array(cells, "UInt64"),
        pl.Series,
        lambda cells: pl.Series(cells, dtype=pl.Int128),
        lambda cells: pa.array(cells, pa.decimal128(38)),
    ],
)
def test_ids_too_long_for_a_float_stay_apart(hold):
    ids = [2**62 + 1, 2**62, None, 2**62 + 2] * LONG
    read = Reader(frame(hold(ids)), categorical_features=[0])
    assert_array_equal(read.matrix[:, 0], [1, 0, nan, 2] * LONG)
    assert_array_equal(read(frame(np.array([2**62 + 2, 2**64 - 1], np.uint64)))[:, 0], [2, nan])


def test_a_marked_column_of_a_list_or_an_array_is_recoded_in_a_copy():
    rows = [[2**62 + 1, 0.5], [2**62, 1.5]]
    assert_array_equal(Reader(rows, categorical_features=[0]).matrix, [[1, 0.5], [0, 1.5]])
    X = np.array([[7.5, -0.0], [np.inf, 0.0], [nan, -4]])
    X.flags.writeable = False
    read = Reader(X, categorical_features=[True, True])
    assert_array_equal(read.matrix, [[0, 1], [1, 1], [nan, 0]])
    assert_array_equal(read(X[::-1]), read.matrix[::-1])


def test_a_column_of_numbers_may_come_back_as_a_categorical():
    assert_array_equal(Reader(frame([1.5, 9]))(frame(pd.Categorical([9, None]))), [[9], [nan]])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["vast", "small", None, "large"], SIZES, ordered=True),
        ordered_arrow([3, 0, None, 2], SIZES),
        pa.chunked_array(
            [ordered_arrow([1, 0], SIZES[::3]), ordered_arrow([None, 2], SIZES)],
        ),
    ],
    ids=["pandas", "arrow", "chunks"],
)
def test_ordered_categories_are_places_in_the_training_order(column):
    read = Reader(frame(column))
    assert_array_equal(read.matrix[:, 0], [3, 0, nan, 2])
    assert (read.levels, read.model.is_categorical_.tolist()) == ([SIZES], [False])
    backwards = pd.Categorical(["medium", "vast", "tiny"], [*SIZES[::-1], "tiny"], ordered=True)
    for later in (backwards, pl.Series(list(backwards))):
        assert_array_equal(read(frame(later))[:, 0], [1, 3, nan])
    marked = Reader(frame(column), categorical_features=["x"])
    assert marked.levels == [["large", "small", "vast"]]
    assert marked.model.is_categorical_.all()


def test_chunks_must_agree_on_an_order():
    chunks = [ordered_arrow([0], SIZES), ordered_arrow([0], SIZES[::-1])]
    with pytest.raises(ValueError, match="'x' of X has chunks that disagree"):
        Reader(frame(pa.chunked_array(chunks)))


def test_ordered_numbers_and_intervals_keep_their_order():
    ranks = Reader(frame(pd.Categorical([1, 3], [3, 2, 1], ordered=True)))
    assert_array_equal(ranks(frame([1.0, 2.0, 3.0]))[:, 0], [2, 1, 0])
    ages = Reader(frame(pd.cut([5, 50, 150], [0, 9, 100, 200])))
    assert_array_equal(ages.matrix[:, 0], [0, 1, 2])
    assert_array_equal(ages(frame(pd.cut([120, 10], [9.0, 100.0, 200.0])))[:, 0], [2, 1])


def test_enum_members_and_uuids_are_levels():
    suits, words = enum.Enum("Suit", "SPADE CLUB"), enum.Enum("Word", {"A": "z"}, type=str)
    rows = [[suits.SPADE, uuid.UUID(int=2), words.A], [suits.CLUB, uuid.UUID(int=1), "y"]]
    assert_array_equal(Reader(rows).matrix, [[1, 1, 1], [0, 0, 0]])


def test_marked_dates_are_reported_as_dates():
    days = np.array(["2031-05-02", "1960-01-01"], "M8[D]")
    assert_array_equal(
        Reader(frame(days), categorical_features=[0]).model.categories_[0], days[::-1]
    )


@each_holder
def test_unknown_levels_can_be_refused(hold):
    read = Reader(frame(objects(TEAS)), unknown_categories="error")
    assert_array_equal(read(frame(hold(["assam", None])))[:, 0], [3, nan])
    with pytest.raises(ValueError, match="Column 'x' of X holds the level 'mate'"):
        read(frame(hold(["assam", None] * LONG + ["mate"])))


def test_only_an_unknown_level_that_a_row_holds_is_refused():
    read = Reader(frame(pd.Categorical(SIZES[:2], ordered=True)), unknown_categories="error")
    later = frame(pd.Categorical(["small", "vast"], SIZES, ordered=True))
    assert_array_equal(read(later[:1]), [[1]])
    with pytest.raises(ValueError, match="'vast'"):
        read(later)
    read.model.set_params(unknown_categories="missing")
    assert_array_equal(read(later), [[1], [nan]])


@pytest.mark.parametrize(
    "marks", [["b"], [1], (1,), {"b"}, np.array([False, True, False]), pd.Index(["b"]), ["b", 1]]
)
def test_columns_are_marked_by_name_position_or_mask(marks):
    table = pd.DataFrame({"a": [5, 6], "b": [8, 7], "c": ["p", "q"]})
    read = Reader(table, categorical_features=marks)
    assert read.model.is_categorical_.tolist() == [False, True, True]
    assert read.levels == [None, [7, 8], ["p", "q"]]


@pytest.mark.parametrize("marks", [None, "from_dtype", []])
def test_types_alone_decide_by_default(marks):
    assert Reader([[1, "p"]], categorical_features=marks).levels == [None, ["p"]]


@pytest.mark.parametrize(
    ("X", "marks", "message"),
    [
        (frame([1]), ["y", 1], r"lists \[1, 'y'\]"),
        ([[1]], ["x"], "no names"),
        ([[1]], [True, False], "mask of 2, but X has 1"),
    ],
)
def test_marks_that_name_no_column_are_refused(X, marks, message):
    with pytest.raises(ValueError, match=f"^categorical_features .*{message}"):
        Reader(X, categorical_features=marks)


def test_one_long_level_among_many_takes_only_its_own_memory():
    table = [[f"id{at}"] for at in range(20_000)] + [["x" * 100_000]]
    tracemalloc.start()
    read = Reader(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(read.matrix[:, 0])) == len(table)
    assert peak < 10e6  # at a fixed width it would be 8e9


def test_reading_leaves_the_schema_as_it_was_pickled():
    read = pickle.loads(pickle.dumps(Reader(frame(objects(TEAS)))))
    before = pickle.dumps(read.model)
    assert_array_equal(read(frame(objects(TEAS)))[:, 0], TEA_NUMBERS)
    assert pickle.dumps(read.model) == before


def test_reading_text_adds_nothing_to_the_categories_that_polars_shares():
    kept = pl.Series(["kept"], dtype=pl.Categorical)
    before = kept.dtype.categories.to_series().to_list()
    ids = [f"order {number:04}" for number in range(1000)]
    assert Reader(pl.DataFrame({"x": ids})).levels == [ids]
    assert kept.dtype.categories.to_series().to_list() == before


CLOSE_DECIMALS = [Decimal("0.1"), Decimal("0.1000000000000000000001")]
CLOSE_INSTANTS = np.datetime64("2030-01-01", "ns") + np.arange(2)


@pytest.mark.parametrize(
    "column",
    [
        objects([2**70 + 1, 2**70 + 2]),
        objects([2**63 + 1, 2**63 + 2, -1] * LONG),
        objects([2**53, 2**53 + 1, 0.5]),
        objects(CLOSE_DECIMALS),
        pl.Series([2**70 + 1, None], dtype=pl.Int128),
        pa.array(CLOSE_DECIMALS),
        pa.array(CLOSE_DECIMALS).dictionary_encode(),
        pd.Categorical([2**70 + 1, 2**70 + 2], ordered=True),
        CLOSE_INSTANTS,
        pd.Categorical(pd.DatetimeIndex(CLOSE_INSTANTS, tz="UTC")),
    ],
)
def test_levels_that_would_merge_are_refused(column):
    with pytest.raises(ValueError, match=r"^Column 'x' of X .*cannot keep apart"):
        Reader(frame(column), categorical_features=[0])


def test_a_later_id_is_not_rounded_to_a_level():
    read = Reader([[2**70], [Decimal("0.1")]], categorical_features=[0])
    assert_array_equal(read([[2**70], [0.1], [2**71]])[:, 0], [1, 0, nan])
    with pytest.raises(ValueError, match="cannot keep apart"):
        read([[2**70 + 1]])


def test_a_masked_value_merges_with_nothing():
    X = np.ma.array(CLOSE_INSTANTS, mask=[False, True])[:, None]
    assert_array_equal(Reader(X, categorical_features=[0]).matrix[:, 0], [0, nan])
