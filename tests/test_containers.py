"""What the three containers share, and what is particular to `Vectors` and `CountFingerprints`."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from rdkit import DataStructs
from scipy import sparse

import gpusim
from gpusim import CountFingerprints, Fingerprints, Vectors
from gpusim.backend import to_host
from tests.oracle import exact_matrix, molecules, random_bits

same = np.testing.assert_array_equal

BITS = random_bits(1, 6, 70)
COUNTS = BITS * np.arange(1, 71)
KINDS = {
    "bits": (Fingerprints.from_dense, BITS),
    "counts": (CountFingerprints.from_dense, COUNTS),
    "reals": (Vectors, COUNTS / 7),
    "sparse reals": (lambda X, **options: Vectors(sparse.coo_array(to_host(X)), **options), COUNTS / 7),
}
kinds = pytest.mark.parametrize(("make", "X"), KINDS.values(), ids=KINDS)


def dense(rows):
    return rows.to_scipy().toarray() if isinstance(rows, CountFingerprints) else np.asarray(rows)


@kinds
def test_indexing(xp, make, X):
    ids = np.array(list("abcdef"))
    rows = make(xp.asarray(X), ids=ids, fp_type="t")
    assert (len(rows), rows.shape) == (6, (6, 70))
    keys = [2, -1, slice(1, None, 2), slice(None, None, -1), slice(4, 2), slice(2, 5), [3, -6, 3], [], X[:, 0] > 0]
    for key in [*keys, ([1, 0], ...), ([1, 0], slice(None))]:
        chosen = rows[key]
        same(dense(chosen), X[key].reshape(-1, 70))
        assert type(chosen) is type(rows)
        expected = ids[key[0] if isinstance(key, tuple) else key]
        assert (chosen.ids, chosen.fp_type, chosen.device) == (np.atleast_1d(expected).tolist(), "t", rows.device)
    assert [row.ids for row in rows] == [[name] for name in "abcdef"]
    for key in (6, [6], [-7], [True], np.array([2**64 - 1])):
        with pytest.raises(IndexError):
            rows[key]
    for key in (1.5, "a", (0, 1), [[0]]):
        with pytest.raises(TypeError, match="by row"):
            rows[key]


@kinds
def test_concatenation_moving_and_pickling(xp, make, X):
    rows = make(xp.asarray(X), ids="abcdef", fp_type="t")
    joined = type(rows).concatenate([rows[3:], make(np.empty((0, 0))), rows[0].to("cpu")])
    assert joined.device == rows.device
    for result in (joined, joined.to("cpu"), pickle.loads(pickle.dumps(joined.to("cpu")))):
        same(dense(result), X[[3, 4, 5, 0]])
        assert (result.ids, result.fp_type) == (list("defa"), "t")
    if xp is not np and not rows.is_sparse:
        assert rows.to("cpu").to("cuda").device == "cuda"
    assert type(rows).concatenate([rows, make(X)]).ids is None
    with pytest.raises(ValueError, match="mix widths"):
        type(rows).concatenate([rows, make(X[:, :5])])
    with pytest.raises(ValueError, match="fingerprint type"):
        type(rows).concatenate([rows, make(X, fp_type="u")])
    with pytest.raises(TypeError, match="nothing else"):
        type(rows).concatenate([rows, Fingerprints.from_dense(BITS) if isinstance(rows, Vectors) else Vectors(X)])


@kinds
def test_a_later_change_of_the_input_is_not_seen(make, X):
    given, ids = X.copy(), list("abcdef")
    rows = make(given, ids=ids)
    given[:], ids[0] = 0, "z"
    same(dense(rows), X)
    assert rows.ids[0] == "a"
    assert rows.is_sparse or not any(array.flags.writeable for array in rows.arrays + rows[[1, 2]].arrays)


@kinds
def test_scikit_learn_splits_them(make, X):
    from sklearn.model_selection import train_test_split

    parts = train_test_split(make(X, ids=range(6)), X, random_state=0)
    for rows, expected in zip(parts[:2], parts[2:], strict=True):
        same(dense(rows), expected)
        same(X[rows.ids], expected)


@pytest.mark.parametrize("make", [Fingerprints.from_dense, Vectors])
def test_scikit_learn_fits_them(make):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_val_score

    X, y = random_bits(2, 60, 40), np.arange(60.0) % 7
    same(cross_val_score(Ridge(), make(X), y, error_score="raise"), cross_val_score(Ridge(), X, y))


def test_fingerprints_pickled_by_version_0_1_open():
    pickled = b"cgpusim.fingerprints.packed\nFingerprints\n" + pickle.dumps((np.uint64([[5]]), 3, ["a"], "t"), 0)[:-1]
    rows = pickle.loads(pickled + b"R.")
    assert (rows.to_dense().tolist(), rows.ids, rows.fp_type) == ([[1, 0, 1]], ["a"], "t")


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1"])
def test_vectors_score_as_their_array_does(dtype):
    X = np.random.default_rng(0).normal(0, 9, (30, 12)).astype(dtype)
    rows = Vectors(X, ids=range(100, 130))
    hits, plain = gpusim.top_k(X[:4], rows, k=3, metric="cosine"), gpusim.top_k(X[:4], X, k=3, metric="cosine")
    expected = np.argsort(-exact_matrix(X[:4], X, "cosine"))[:, :3]
    assert (hits.ids, hits.scores.dtype) == ((expected + 100).tolist(), plain.scores.dtype)
    same(hits.scores, plain.scores)
    same(gpusim.pairwise_similarity(rows), gpusim.pairwise_similarity(X))
    assert gpusim.cosine(rows[0], rows[1]) == gpusim.cosine(X[0], X[1])


def test_vectors_of_zeros_and_ones_are_bits():
    rows = Vectors(BITS.astype("f4"), ids="abcdef")
    scores = gpusim.pairwise_similarity(rows, metric="modified_tanimoto")
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, exact_matrix(BITS, BITS, "modified_tanimoto"), rtol=1e-6)
    assert gpusim.top_k(BITS[2], rows[2:3], k=1).ids == [["c"]]
    with pytest.raises(ValueError, match="library must hold only 0 and 1"):
        gpusim.top_k(BITS, Vectors(COUNTS), k=1, metric="modified_tanimoto")


def test_a_plain_array_is_neither_copied_nor_locked():
    X = np.random.default_rng(0).random((40_000, 128), np.float32)
    for _ in range(2):  # the first may import modules
        tracemalloc.start()
        gpusim.top_k(X[:1], X, k=1, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert X.flags.writeable


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_vectors_refuse_what_cannot_be_scored(form):
    with pytest.raises(ValueError, match="NaN or infinity in row 2"):
        Vectors(form([[1.0, 2.0], [0, 0], [0, np.inf]]))


ROWS = [[1.0, 2.0, 0.5], [0.0, 3.0, 1.0]]
FRAMES = {
    "polars lists": lambda: pl.Series(ROWS),
    "polars arrays": lambda: pl.Series(np.array(ROWS)),
    "polars frame of lists": lambda: pl.DataFrame({"embedding": ROWS}),
    "polars frame": lambda: pl.DataFrame(ROWS, orient="row"),
    "arrow lists": lambda: pa.array([[9.0], *ROWS])[1:],
    "arrow chunks": lambda: pa.chunked_array([ROWS[:1], ROWS[1:]], pa.list_(pa.float64(), 3)),
    "arrow table of lists": lambda: pa.table({"embedding": ROWS}),
    "arrow table": lambda: pa.table(dict(zip("abc", np.transpose(ROWS), strict=True))),
    "pandas lists": lambda: pd.Series(ROWS),
    "pandas frame of lists": lambda: pd.DataFrame({"embedding": ROWS}),
    "pandas with arrow": lambda: pd.Series(ROWS, dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_frames_and_columns_of_embeddings(frame):
    rows = Vectors(frame(), ids=pa.array(["a", "b"]))
    assert (np.asarray(rows).tolist(), rows.ids) == (ROWS, ["a", "b"])
    np.testing.assert_allclose(gpusim.pairwise_similarity(frame()), exact_matrix(ROWS, ROWS, "tanimoto"))


@pytest.mark.parametrize("column", [pl.Series, pa.array])
@pytest.mark.parametrize("lists", [[[1.0, 2.0], [1.0]], [[1.0, 2.0], None], [[1.0, 2.0], [1.0, None]]])
def test_columns_with_gaps_are_refused(column, lists):
    with pytest.raises(ValueError, match=r"one length|NaN"):
        gpusim.pairwise_similarity(column(lists))


def entries(rows):
    return [dict(zip(row.keys.tolist(), row.values.tolist(), strict=True)) for row in rows]


def count_vector(kind, length, counts):
    vector = getattr(DataStructs, kind)(length)
    for key, count in counts.items():
        vector[key] = count
    return vector


def test_counts_from_rdkit(monkeypatch):
    monkeypatch.setattr("gpusim.fingerprints.counted.VECTORS_AT_ONCE", 16)
    fps = molecules("counts", 50)
    rows = CountFingerprints.from_rdkit(fps)
    assert entries(rows) == [fp.GetNonzeroElements() for fp in fps]
    assert all((np.diff(row.keys.astype(object)) > 0).all() for row in rows)
    same(rows.counts, [fp.GetTotalVal() for fp in fps])
    assert [array.dtype for array in (*rows.arrays, rows.counts)] == ["i8", "u8", "u4", "i8"]
    again = CountFingerprints.from_dense(rows.to_scipy())
    assert (entries(again), again.shape) == (entries(rows), rows.shape)
    assert CountFingerprints.from_rdkit([]).shape == (0, 0)


@pytest.mark.parametrize(("kind", "bits"), [("Int", 31), ("UInt", 32), ("Long", 63), ("ULong", 64)])
def test_the_largest_keys_and_counts(kind, bits):
    counts = [{0: 2**31 - 1, 5: 2**31 - 1, 2**bits - 2: 3}, {}]
    rows = CountFingerprints.from_rdkit([count_vector(f"{kind}SparseIntVect", 2**bits - 1, row) for row in counts])
    assert (entries(rows), rows.counts.tolist()) == (counts, [2**32 + 1, 0])
    if bits == 64:
        with pytest.raises(ValueError, match="SciPy cannot index"):
            rows.to_scipy()


def test_counts_that_rdkit_has_zeroed_are_dropped():
    vector = count_vector("IntSparseIntVect", 9, {1: 1, 4: 6})
    vector -= 1
    assert entries(CountFingerprints.from_rdkit(vector)) == [{4: 5}]


def test_counts_from_arrays(xp, monkeypatch):
    monkeypatch.setattr("gpusim.fingerprints.bits.HOST_CHUNK", 150)
    repeated = sparse.coo_array((np.uint8([200, 200, 0]), ([0, 0, 1], [2, 2, 1])), shape=(2, 3))
    assert entries(CountFingerprints.from_dense(repeated)) == [{2: 400}, {}]
    for X in (COUNTS, COUNTS.astype(float)):
        rows = CountFingerprints.from_dense(xp.asarray(X))
        same(dense(rows), X)
        same(to_host(rows.counts), X.sum(axis=1))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [-1, 0.5, np.nan, np.inf, 2**32])
def test_what_is_no_count(form, value):
    with pytest.raises(ValueError, match=f"the count {value} in row 2"):
        CountFingerprints.from_dense(form([[1, 2], [0, 0], [value, 1]]))


@pytest.mark.parametrize(
    ("fps", "message"),
    [
        (lambda: [count_vector("IntSparseIntVect", 9, {1: count}) for count in (1, -2)], "count -2 in row 1"),
        (lambda: [count_vector("IntSparseIntVect", length, {}) for length in (8, 9)], r"widths of \[8, 9\]"),
        (lambda: [count_vector(kind, 8, {}) for kind in ("IntSparseIntVect", "UIntSparseIntVect")], "mixes Int"),
        (lambda: [*molecules("counts", 50), None], r"fps\[50\] is a NoneType"),
        (lambda: molecules("morgan", 50), "Fingerprints.from_rdkit takes bits"),
    ],
)
def test_bad_rdkit_counts(fps, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CountFingerprints.from_rdkit(fps())
