"""Frames and columns of each library give the same arrays."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpusim.data import frames

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
LISTS = pa.array(ROWS.tolist(), pa.list_(pa.float32()))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_gives_its_columns(frame):
    table = frame({"x": [1, 2, 3], "y": [4, 5, 6]})
    assert [np.asarray(column).tolist() for column in frames.columns(table)] == [[1, 2, 3], [4, 5, 6]]
    assert frames.to_numpy(table).tolist() == [[1, 4], [2, 5], [3, 6]]
    assert frames.series(table) is None


def test_column_names_may_repeat():
    assert len(frames.columns(pd.DataFrame([[1, 2]], columns=["x", "x"]))) == 2


@pytest.mark.parametrize(
    "column",
    [
        LISTS,
        pa.chunked_array([LISTS[:1], LISTS[1:]]),
        pa.concat_arrays([LISTS, LISTS])[4:],
        LISTS.cast(pa.list_(pa.float32(), 3)),
        pa.table({"embedding": LISTS}),
        pl.Series(LISTS),
        pl.Series(ROWS),
        pl.DataFrame({"embedding": ROWS}),
        pd.Series(pd.arrays.ArrowExtensionArray(LISTS)),
    ],
)
def test_a_column_of_lists_gives_rows(column):
    np.testing.assert_array_equal(frames.to_numpy(column), ROWS, strict=True)


@pytest.mark.parametrize("column", [pa.array, pl.Series])
def test_ragged_and_missing_lists_stay_objects(column):
    assert [row.tolist() for row in frames.to_numpy(column([[1], [2, 3, 4]]))] == [[1], [2, 3, 4]]
    assert frames.to_numpy(column([[1, 2], None])).tolist() == [[1, 2], None]


def test_other_values_import_nothing():
    code = "import sys, gpusim.data.frames as f; assert f.to_numpy([1]) == [1] and 'narwhals' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
