import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpuboost.cluster.parts import parts_of

from .tables import N_ROWS, SIZES, in_parts

ROWS = np.arange(N_ROWS)
MATRIX = np.column_stack([ROWS, -ROWS, 2 * ROWS])
TABLES = {
    "array": lambda: in_parts(MATRIX),
    "column chunks": lambda: da.from_array(MATRIX, chunks=(SIZES, 2)),
    "unknown sizes": lambda: da.from_array(MATRIX, chunks=(SIZES, 2))[in_parts(ROWS >= 0)],
    "frame": lambda: in_parts(pd.DataFrame(MATRIX)),
}
COLUMNS = {
    "array": lambda: in_parts(ROWS),
    "series": lambda: in_parts(pd.Series(ROWS)),
    "other chunks": lambda: da.from_array(ROWS, chunks=33),
    "other partitions": lambda: in_parts(pd.Series(ROWS), (100, 0, 100)),
    "list": ROWS.tolist,
    "series in memory": lambda: pd.Series(ROWS, index=ROWS[::-1]),
}


def computed(X, **columns):
    with dask.config.set(scheduler="sync"):
        return dask.compute(*parts_of(X, **columns))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("column", COLUMNS)
def test_parts_hold_the_same_rows_of_each_argument(table, column):
    parts = computed(TABLES[table](), y=COLUMNS[column](), sample_weight=2.0, offset=None)
    assert np.array_equal(np.concatenate([part["X"] for part in parts]), MATRIX)
    for part in parts:
        assert np.array_equal(part["y"], np.asarray(part["X"])[:, 0])
        assert (part["sample_weight"], part["offset"]) == (2.0, None)


def test_as_many_chunks_of_other_known_sizes_are_cut_again():
    parts = computed(in_parts(MATRIX), y=in_parts(ROWS, SIZES[::-1]))
    assert tuple(len(part["y"]) for part in parts) == SIZES


def test_columns_of_a_shuffled_frame_stay_together(client):
    frame = dd.from_pandas(pd.DataFrame(MATRIX, columns=["a", "b", "c"]), 7).shuffle("c")
    parts = dask.compute(*parts_of(frame[["a"]], y=frame["b"]))
    assert all(np.array_equal(part["X"]["a"], -part["y"]) for part in parts)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (in_parts(MATRIX), ROWS[1:], "200 rows, but y has 199"),
        (in_parts(MATRIX), da.from_array(ROWS[1:], 50), "200 rows, but y has 199"),
        (in_parts(MATRIX), in_parts(pd.Series(ROWS), SIZES[::-1]), r"Partition \d of X has"),
        (in_parts(ROWS), None, "got a 1D Array"),
        (in_parts(MATRIX), dask.delayed(ROWS), "y must be a Dask array"),
        (in_parts(MATRIX).map_blocks(sparse.csr_array), None, "sparse partitions"),
    ],
)
def test_what_cannot_be_matched_is_refused(X, y, message):
    with pytest.raises(ValueError, match=message):
        computed(X, y=y)
