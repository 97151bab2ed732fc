"""Columns and ids stay with their rows, in memory and saved, and come out with the hits."""

import pickle
from decimal import Decimal

import dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpusim
import gpusim.distributed
from gpusim import CountFingerprints, Fingerprints, Vectors
from gpusim.data.ids import IdSet
from gpusim.fingerprints.planes import MappedFingerprints

N_ROWS = 1100
MAKERS = {
    "bits": lambda X, **ids: Fingerprints.from_dense(X > 0, **ids),
    "counts": CountFingerprints.from_dense,
    "reals": lambda X, **ids: Vectors(X / 2, **ids),
    "reals of 0 and 1": lambda X, **ids: Vectors((X > 0) * 1.0, **ids),
}
NAMES = np.array([f"M{row}" for row in range(N_ROWS)], object)
TABLE = {"price": np.arange(N_ROWS) / 4, "note": np.array([f"é{row}" * (row % 3) for row in range(N_ROWS)], object)}
kinds = pytest.mark.parametrize("kind", MAKERS)


def catalogue(kind, xp=np):
    random = np.random.default_rng(0)
    X = random.integers(1, 9, (N_ROWS, 40)) * (random.random((N_ROWS, 40)) < 0.3)
    return MAKERS[kind](xp.asarray(X), ids=NAMES).with_columns({**TABLE, "price": xp.asarray(TABLE["price"])})


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr("gpusim.io.saved.writing.SEGMENT_ROWS", 512)
    monkeypatch.setattr("gpusim.io.saved.values.IDS_AT_ONCE", 200)
    monkeypatch.setattr("gpusim.io.saved.values.HASHES_AT_ONCE", 300)

    def save(rows):
        rows.save(tmp_path / "a.gpusim")
        return gpusim.load(tmp_path / "a.gpusim")

    return save


def assert_has_rows(rows, expected):
    assert list(rows.ids) == NAMES[expected].tolist()
    assert {name: list(values) for name, values in rows.columns.items()} == {
        name: list(values[expected]) for name, values in TABLE.items()
    }


def assert_table(found, query_ids):
    """The table against the result's own arrays, and again after pickling."""
    indices, scores = (np.array(array.ravel().tolist()) for array in (found.indices, found.scores))
    sizes = np.diff(found.indptr.tolist()) if hasattr(found, "indptr") else found.indices.shape[1]
    expected = {"query": np.repeat(query_ids, sizes), "hit": NAMES[indices], "similarity": scores}
    expected |= {name: values[indices] for name, values in TABLE.items()}
    for result in found, pickle.loads(pickle.dumps(found)):
        table = [(name, list(values)) for name, values in result.to_dict().items()]
        assert table == [(name, list(values)) for name, values in expected.items()]


@kinds
@pytest.mark.parametrize("is_saved", [False, True])
def test_any_chain_of_indices_keeps_rows_ids_and_columns_together(kind, is_saved, saved):
    random, whole = np.random.default_rng(1), saved(catalogue(kind)) if is_saved else catalogue(kind)
    for _ in range(12):
        rows, expected = whole, np.arange(N_ROWS)
        for _ in range(3):
            n = len(rows)
            keys = [slice(512, None), slice(None, None, -2), random.random(n) < 0.7, random.integers(-n, n or 1, n)]
            key = keys[random.integers(4)]
            rows, expected = rows[key], expected[key]
        assert_has_rows(rows, expected)
        assert_has_rows(pickle.loads(pickle.dumps(rows)), expected)
        assert_has_rows(rows.concatenate([rows, whole[-1]]), [*expected, -1])
    assert_has_rows(next(iter(whole)), [0])


@kinds
def test_columns_stay_on_the_host_and_come_out_with_hits(kind, xp, saved):
    library = catalogue(kind, xp)
    assert_has_rows(library.to("cpu").to(library.device)[xp.asarray([5, 2])], [5, 2])
    assert_has_rows(saved(library), slice(None))
    assert library.rows_of(["M7", "M0"]).tolist() == [7, 0]
    assert_table(gpusim.top_k(library[3:5], library, k=4), NAMES[3:5])
    assert_table(gpusim.threshold_search(library[:40], threshold=0.3), NAMES[:40])


@kinds
@pytest.mark.parametrize("metric", ["tanimoto", "cosine"])
def test_a_view_with_other_columns_does_not_get_those_of_an_earlier_search(kind, metric):
    library = catalogue(kind).with_columns({"price": np.zeros(N_ROWS)})
    gpusim.top_k(library[0], library, k=1, metric=metric)
    assert_table(gpusim.top_k(library[9], library.with_columns(TABLE), k=3, metric=metric), ["M9"])
    assert not library.columns["price"].any()


@kinds
def test_hits_of_saved_libraries_and_of_partitions(kind, saved, tmp_path):
    library = catalogue(kind)
    queries, mapped = library[[700, 3]], saved(library)
    parts = [dask.delayed(library[part]) for part in (slice(30), slice(30, 30), slice(30, None))]
    assert_table(gpusim.top_k(queries, mapped, k=80), ["M700", "M3"])
    for source in parts, tmp_path / "a.gpusim":
        assert_table(gpusim.distributed.top_k(queries, source, k=5), ["M700", "M3"])
        assert_table(gpusim.distributed.threshold_search(queries, source, threshold=0.4), ["M700", "M3"])
    few = [dask.delayed(library[part]) for part in (slice(30), slice(30, 30), slice(30, 70))]
    assert_table(gpusim.distributed.threshold_search(few, threshold=0.3), NAMES[:70])
    assert_table(gpusim.distributed.top_k(few, k=2), NAMES[:70])


def test_hits_of_a_library_that_does_not_fit(saved, monkeypatch):
    mapped = saved(catalogue("bits"))
    monkeypatch.setattr(MappedFingerprints, "is_in_parts", property(lambda rows: len(rows) > 512))
    assert_table(gpusim.top_k(mapped, mapped, k=2), NAMES)


def test_frames_take_the_table():
    library = Vectors([[1, 0], [1, 1]]).with_columns({"hit": ["x", "y"], "n": [1, None]})
    table = gpusim.top_k([[1, 0]], library, k=2).to_dict()
    assert pd.DataFrame(table).to_csv(index=False).split() == [
        "query,hit,similarity,hit_1,n",
        "0,0,1.0,x,1.0",
        "0,1,0.5,y,",
    ]
    assert pl.DataFrame(table).dtypes == [pl.Int64, pl.Int64, pl.Float64, pl.String, pl.Float64]
    assert pd.DataFrame(gpusim.threshold_search([[0, 1]], library, threshold=1).to_dict()).shape == (0, 5)


@pytest.mark.parametrize(
    "frame", [dict, pd.DataFrame, lambda d: pd.DataFrame(d).convert_dtypes(), pl.DataFrame, pa.table]
)
def test_columns_from_frames(frame, saved):
    given = {"n": [1, 2], "gaps": [None, 3], "text": ["007", None], "flag": [True, False], "cost": [Decimal("1.5")] * 2}
    rows = Vectors([[1], [2]]).with_columns(frame(given))
    for columns in rows.columns, saved(rows).columns:
        assert columns == {"n": [1, 2], "gaps": [np.nan, 3], "text": ["007", ""], "flag": [1, 0], "cost": [1.5, 1.5]}
        assert [values.dtype for values in columns.values()] == [np.int64, np.float64, object, bool, np.float64]


def test_columns_are_copies_that_cannot_change():
    given = np.array([1, 2])
    rows = Vectors([[1], [2]]).with_columns({"a": given, "b": pd.Categorical(["x", None])})
    given[0] = 5
    assert rows.columns == Vectors(rows).columns == {"a": [1, 2], "b": ["x", ""]}
    assert list(rows.with_columns({"a": None}).columns) == ["b"]
    with pytest.raises(ValueError, match="read-only"):
        rows.columns["a"][0] = 5
    with pytest.raises(KeyError, match=r"^no column is named 'c'; the rows have 'a', 'b'"):
        rows.columns["c"]
    with pytest.raises(TypeError, match=r"pass dict\(rows.columns\)"):
        pd.DataFrame(rows.columns)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [1]}, "'a' has 1 entries for 2 rows"),
        ({"a": np.eye(2)}, r"shape \(2, 2\)"),
        ({"a": "xy"}, "one value for each row"),
        ({"a": [1, "x"]}, "not int and str"),
        ({"a": [2**63, 1]}, "too long for int64"),
        ({"a": [2**53 + 1, None]}, "too long for float64"),
        (pl.DataFrame({"a": [2**53 + 1, None]}), "too long for float64"),
        (pd.DataFrame({"a": [1, 2]}, index=["y", "x"]), "ids in another order"),
        ({"a": np.array([1, 2], "M8[D]")}, "numbers or text"),
        ({"a": None}, "no column is named 'a'"),
        ({0: [1, 2]}, "name must be a string"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), "2 columns are named 'a'"),
        ([1, 2], "a mapping"),
    ],
)
def test_bad_columns(columns, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        Vectors([[1], [2]], ids="xy").with_columns(columns)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({}, "one has 'a', and another has no columns"),
        ({"b": [1]}, "one has 'a', and another has 'b'"),
        ({"a": ["x"]}, "'a' holds numbers in one part and text in another"),
        ({"a": [0.5]}, "whole numbers too long"),
    ],
)
def test_parts_whose_columns_differ(other, message, tmp_path):
    parts = [Vectors([[2]]).with_columns(columns) for columns in ({"a": [2**60 + 1]}, other)]
    for join in (
        Vectors.concatenate,
        lambda parts: gpusim.io.write_library(tmp_path / "a.gpusim", parts),
        lambda parts: gpusim.distributed.top_k([[1]], list(map(dask.delayed, parts)), k=2),
    ):
        with pytest.raises(ValueError, match=message):
            join(parts)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("name", [int, str, lambda number: "é" * (number % 700)])
def test_rows_of(name, is_saved, saved):
    random = np.random.default_rng(2)
    ids = [name(number) for number in random.integers(2000, size=N_ROWS).tolist()]
    whole = Vectors(np.ones((N_ROWS, 1)), ids=ids)
    whole = saved(whole) if is_saved else whole
    for part in slice(None), slice(333, 1001), slice(None, None, -1):
        rows, own = whole[part], ids[part]
        single = [one for one in own if own.count(one) == 1]
        for wanted in [], single[:1] + single[-2:], random.permutation(single), pl.Series(single[:2] * 2):
            assert rows.rows_of(wanted).tolist() == [own.index(one) for one in wanted]
        assert rows.rows_of(single[5]).tolist() == [own.index(single[5])]
        repeated = max(own, key=own.count)
        with pytest.raises(ValueError, match=f"{own.count(repeated)} rows have the id {repeated!r}"):
            rows.rows_of([single[0], repeated])
        with pytest.raises(ValueError, match="no row has the id 'absent', or 1 more"):
            rows.rows_of([single[0], "absent", -1])


def test_rows_of_needs_ids():
    with pytest.raises(ValueError, match="have no ids"):
        Vectors([[1]]).rows_of([0])
    with pytest.raises(ValueError, match="no row has the id 5; the ids are like '5'"):
        Vectors([[1]], ids=["5"]).rows_of([5])


def test_a_set_of_ids_against_a_list(monkeypatch):
    monkeypatch.setattr("gpusim.data.ids.IDS_AT_ONCE", 7)
    pool = [-1, -2, 0, 2**61 - 1, "0", "a", "", (1, 2), *range(1, 9)]  # the first two pairs have equal hashes
    random = np.random.default_rng(0)
    for _ in range(50):
        wanted, ids = ([pool[at] for at in random.integers(len(pool), size=random.integers(most))] for most in (9, 40))
        rows, positions = IdSet(wanted).rows_in(ids)
        assert rows.tolist() == [row for row, name in enumerate(ids) if name in wanted]
        assert [wanted[at] for at in positions] == [ids[row] for row in rows]
        assert len(set(positions)) == len(set(ids) & set(wanted))
