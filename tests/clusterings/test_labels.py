"""Label vectors of every type and layout give the table that counting them one by one gives."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gpusim import butina, compare_clusterings, confmat, fowles_mallows_index, pairwise_agreement
from gpusim.plot import similarity_heatmap

from .reference import cell_counts, host, related_labels, table_counts

A, B = related_labels(0, 6000, 40, 25)
TOP, BOTTOM = np.iinfo(np.int64).max, np.iinfo(np.int64).min
NAMES = np.array([f"größe {number}" * (1 + number % 3) for number in range(40)])
NUMERIC = {
    "bool": A > 9,
    "negative": -A,
    "gaps": A * 100,
    "scattered": A * 10**15 - 7,
    "top": TOP - A,
    "bottom": BOTTOM + A,
    "both ends": np.where(A % 2, TOP - A, BOTTOM + A),
    "int8": (A * 6 - 128).astype(np.int8),
    "uint8": (255 - A * 6).astype(np.uint8),
    "uint32": (2**32 - 1 - A).astype(np.uint32),
    "uint64": A.astype(np.uint64),
    "uint64 top": np.where(A % 2, A.astype(np.uint64), ~A.astype(np.uint64)),
    "float16": A.astype(np.float16),
    "whole floats": A * 1000.0 - 33_000,
    "fractions": (A / 7).astype(np.float32),
    "huge floats": A * 1e300,
    "signed zeros": np.where(A < 5, np.copysign(0, B - 3), A / 8),
}
HOST_ONLY = {
    "strings": NAMES[A],
    "bytes": np.char.encode(NAMES)[A],
    "variable strings": NAMES[A].astype(np.dtypes.StringDType()),
    "objects": NAMES[A].astype(object),
    "big-endian": A.astype(">i4"),
    "unaligned": np.frombuffer(b"\0" + A.tobytes(), np.int64, offset=1),
    "dates": A.astype("datetime64[D]"),
    "list": A.tolist(),
    "NumPy scalars": list(A),
    "tuple": tuple(NAMES[A].tolist()),
    "bools": (A > 9).tolist(),
    "past 64 bits": [2**70 + label for label in A.tolist()],
    "signed and unsigned": [(2**63 + label if label % 2 else -label) for label in A.tolist()],
    "integers, then floats": [0, *(A[1:] / 2).tolist()],
    "trailing NULs": ["x" + "\0" * label for label in A.tolist()],
    "decimals": [Decimal(label) / 10 for label in A.tolist()],
    "Series": pd.Series(A, index=B),
    "nullable": pd.Series(TOP - A, dtype="Int64"),
    "pandas strings": pd.Series(NAMES[A], dtype="string"),
    "categorical": pd.Series(NAMES[A], dtype="category"),
    "unused categories": pd.Categorical(A, categories=np.arange(30_000)[::-1]),
    "intervals": pd.cut(pd.Series(A), 5),
    "CategoricalIndex": pd.CategoricalIndex(A),
    "Polars": pl.Series(TOP - A),
    "Polars strings": pl.Series(NAMES[A]),
    "Polars categorical": pl.Series(NAMES[A], dtype=pl.Categorical),
    "Polars enum": pl.Series(NAMES[A], dtype=pl.Enum(NAMES[::-1])),
    "Arrow": pa.array(A),
    "Arrow strings": pa.chunked_array([NAMES[A[:9]], NAMES[A[9:]]]),
    "Arrow dictionaries": pa.chunked_array([pa.array(NAMES[part]).dictionary_encode() for part in (A[:9], A[9:])]),
}


def check_table(table, a, b):
    a = np.asarray(a) if isinstance(a, pl.Series | pa.ChunkedArray) else a
    a, b = (labels.tolist() if hasattr(labels, "tolist") else labels for labels in (a, b))
    assert table.row_labels.tolist() == sorted(set(a))
    assert table.column_labels.tolist() == sorted(set(b))
    expected = sorted(cell_counts(np.array(a, object), np.array(b, object)).items())
    assert list(table_counts(table).items()) == expected


@pytest.mark.parametrize("kind", NUMERIC)
def test_numeric_labels(xp, kind):
    labels = NUMERIC[kind]
    for a, b in ((labels, B), (B[:50], labels[:50]), (labels, labels[::-1])):
        table = compare_clusterings(xp.asarray(a), xp.asarray(b)).table
        check_table(table, a, b)
        assert (table.row_labels.dtype, table.column_labels.dtype) == (a.dtype, b.dtype)


@pytest.mark.parametrize("kind", ["top", "bottom", "int8", "uint32"])
def test_extreme_labels_in_the_kernel(kernels, kind):
    labels = NUMERIC[kind]
    check_table(compare_clusterings(labels, labels[::-1], device="cpu").table, labels, labels[::-1])


@pytest.mark.parametrize("kind", HOST_ONLY)
def test_other_labels(xp, kind):
    table = compare_clusterings(HOST_ONLY[kind], xp.asarray(B)).table
    check_table(table, HOST_ONLY[kind], B)
    assert host(table.row_sizes, xp).sum() == len(B)


def test_mixed_labels_keep_their_types_and_sort_numbers_first():
    labels = ["1", 1, 2.5, b"1", 1.0, "a", True, 2**60 + 1, 2.0**60, np.str_("a")]
    table = compare_clusterings(labels, iter([0] * 10)).table
    assert table.row_labels.tolist() == [1, 2.5, 2**60, 2**60 + 1, b"1", "1", "a"]
    assert table.row_sizes.tolist() == [3, 1, 1, 1, 1, 1, 2]


def test_a_list_of_zero_dimensional_arrays(xp):
    assert confmat(list(xp.asarray([0.5, 0.5, 2])), [0, 0, 1]).tolist() == [[2, 0], [0, 1]]


def test_renaming_changes_no_score():
    expected = compare_clusterings(A, B).scores()
    mixed = [label if label % 2 else str(label + 1) for label in A.tolist()]
    for labels in (39 - A, -A, A * 10**17, NAMES[A], mixed):
        assert compare_clusterings(labels, B).scores() == expected


@pytest.mark.parametrize("convert", [lambda a: a * 10**9, lambda a: a / 3, lambda a: a.astype("U5")])
def test_labels_that_collide_in_the_hash_table(monkeypatch, convert):
    monkeypatch.setattr("gpusim.clusterings.labels.BLOCK_BYTES", 4000)
    labels = convert(np.random.default_rng(0).integers(0, 99_999, 3000).repeat(2))
    check_table(compare_clusterings(labels[::-1], B).table, labels[::-1], B)


@pytest.mark.parametrize("stray", [-2, 11, 90, TOP, BOTTOM])
def test_a_label_that_the_sample_misses(xp, kernels, small_steps, stray):
    for side, position in ((0, 1), (1, 3001), (0, -1), (1, -1)):
        pair = [A % 10, B % 10]
        pair[side][position] = stray
        check_table(compare_clusterings(*map(xp.asarray, pair)).table, *pair)


@pytest.mark.parametrize(
    ("n", "rows", "columns", "is_sparse"),
    [(20_001, 9, 7, False), (20_001, 200, 200, False), (20_001, 900, 800, True), (90_001, 10**6, 10**6, True)],
)
def test_threads_and_blocks(xp, kernels, small_steps, n, rows, columns, is_sparse):
    a, b = related_labels(n, n, rows, columns)
    table = compare_clusterings(xp.asarray(a), xp.asarray(b)).table
    assert table.is_sparse == is_sparse
    check_table(table, a, b)


def test_inputs_are_not_changed(xp):
    for labels in related_labels(0, 20_000, 5000):
        given = xp.asarray(labels.copy())
        compare_clusterings(given, given).scores()
        np.testing.assert_array_equal(host(given, xp), labels)


def test_butina_result_stands_for_its_labels():
    clusters = butina(np.random.default_rng(0).random((60, 12)) < 0.4, threshold=0.5)
    np.testing.assert_array_equal(confmat(clusters, B[:60]), confmat(clusters.labels, B[:60]))
    assert fowles_mallows_index(clusters, clusters.groups) == 1


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, None],
        [0, 1, float("nan")],
        ["a", "b", np.float32("nan")],
        ["a", "b", float("inf")],
        np.array([0, 1, np.nan]),
        np.array([0, 1, -np.inf], np.float32),
        np.array([0, 1, "NaT"], "datetime64[D]"),
        pd.Series(["a", "b", None]),
        pd.Series(["a", "b", None], dtype="string"),
        pd.Series([0, 1, None], dtype="Int64"),
        pd.Categorical(["a", "b", None]),
        pl.Series([0, 1, None]),
        pl.Series([True, False, None]),
        pl.Series(["a", "b", None], dtype=pl.Categorical),
        pa.array(["a", "b", None]),
        pa.array([0, 1, None]).dictionary_encode(),
    ],
)
def test_missing_labels_are_refused(labels):
    with pytest.raises(ValueError, match=r"^b has a missing or infinite label .* at position 2; drop"):
        compare_clusterings([0, 0, 1], labels)


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [
        ([0, 1], ValueError, "clust1 has length 3 and clust2 has length 2"),
        ([], ValueError, "clust2 has length 0"),
        (np.zeros((3, 1), int), ValueError, r"clust2 has shape \(3, 1\)"),
        (np.zeros((3, 2, 2), int), ValueError, "clust2 has shape .* label images must be arrays of one shape"),
        (np.ma.array([0, 1, 2], mask=[0, 1, 0]), ValueError, "clust2 has masked"),
        (np.zeros(3, complex), TypeError, "clust2 has labels of type complex"),
        ([1j, 2j, 3j], TypeError, "labels of clust2 have no order"),
        ([0, 1, [2]], TypeError, "clust2 must hold labels .* not both"),
        ([0, 1, (2,)], TypeError, "clust2 must hold labels .* not both"),
        *[
            (value, TypeError, "clust2 must be a vector of labels")
            for value in ("aab", None, 3, {0, 1, 2}, {0: 1}, sparse.eye_array(3))
        ],
    ],
)
def test_bad_labels_are_refused(labels, error, message):
    with pytest.raises(error, match=message):
        confmat([0, 0, 1], labels)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_is_its_only_column(frame):
    assert confmat(frame({"x": list("aab")}), frame({"y": [0, 1, 1]})).tolist() == [[1, 1], [0, 1]]
    with pytest.raises(ValueError, match="clust1 is a data frame of 2 columns; pass the column of labels"):
        confmat(*[frame({"id": [1, 2, 3], "cluster": [0, 0, 1]})] * 2)


def test_columns_without_pyarrow(monkeypatch):
    monkeypatch.setattr("gpusim.data.frames.find_spec", lambda name: None)
    assert confmat(pl.Series(list("bba"), dtype=pl.Categorical), [0, 1, 1]).tolist() == [[0, 1], [1, 1]]


def test_a_pandas_column_of_strings_and_numbers():
    assert len(confmat(pd.Series(["1"] * 500 + [1]), [0] * 501)) == 2


KEYED = pd.Series([0, 0, 1, 1, 1], index=list("abcde"))


@pytest.mark.parametrize(
    "index",
    [
        list("abcde"),
        [0, 1, 2, 3, 4],
        pd.date_range("2020-01-01", periods=5),
        pd.MultiIndex.from_arrays([list("xxyyy"), [0, 1, 0, 1, 2]]),
        pd.CategoricalIndex(list("abcde")),
    ],
)
@pytest.mark.parametrize("rows", [[0, 2, 1, 3], [0, 2, 1, 4]])
@pytest.mark.parametrize("form", [pd.Series, pd.Series.to_frame, lambda column: column.astype("category")])
def test_unequal_pandas_indexes_are_refused(index, rows, form):
    column = KEYED.set_axis(index)
    a, b = column.iloc[[1, 0, 2, 3]], form(column.iloc[rows])
    with pytest.raises(
        ValueError, match=r'^a and b have different pandas .*a\.align\(b, join="inner", axis=0\).*b\.to_n'
    ):
        compare_clusterings(a, b)
    assert compare_clusterings(*a.align(b, join="inner", axis=0)).adjusted_rand == 1
    assert compare_clusterings(a, b.to_numpy().ravel()).adjusted_rand == -0.5


def test_the_default_index_pairs_by_position_unless_the_other_is_its_shuffle():
    a, b = KEYED[list("abcd")], KEYED[list("acbe")]
    for default in (a.reset_index(drop=True), a.set_axis([0, 1, 2, 3]), a.set_axis(pd.array(range(4), "Int64"))):
        assert compare_clusterings(default, b).adjusted_rand == -0.5
        assert compare_clusterings(b.set_axis([0, 2, 1, 9]), default).adjusted_rand == -0.5
        with pytest.raises(ValueError, match="different pandas indexes"):
            compare_clusterings(default, b.set_axis([0, 2, 1, 3]))


def test_equal_indexes_pair_whatever_their_type_or_repeats():
    a = KEYED.set_axis([7, 7, 8, 9, 9])
    assert compare_clusterings(a, a.set_axis(a.index.astype("Int64"))).adjusted_rand == 1
    with pytest.raises(ValueError, match="different pandas indexes"):
        compare_clusterings(a, a[::-1])


def test_every_function_checks_the_indexes():
    a, b = KEYED[list("abcd")], KEYED[list("acbe")]
    with pytest.raises(ValueError, match=r"^clusterings\[0\] and clusterings\[3\] have different"):
        pairwise_agreement([a, a.reset_index(drop=True), [0, 0, 1, 1], b])
    with pytest.raises(ValueError, match=r"^clust1 and clust2\[0\] have different"):
        confmat(a, [b == 0, b == 1])
    with pytest.raises(ValueError, match=r"^X and labels have different"):
        similarity_heatmap(pd.DataFrame(np.eye(4), a.index), b)


def test_the_index_of_a_column_of_clusters_is_not_of_the_items():
    a, b = pd.Series([[0, 1], [2, 3]], ["x", "y"]), pd.Series([[2, 3], [0, 1]], ["y", "x"])
    assert confmat(a, b).tolist() == [[0, 2], [2, 0]]
