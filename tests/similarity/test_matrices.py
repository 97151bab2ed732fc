import traceback
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import gpusim
from gpusim import Fingerprints, Tversky, gemm, pairwise_distance, pairwise_similarity
from gpusim.backend import to_host
from gpusim.metrics import METRICS, NamedMetric
from tests.oracle import BIT_METRICS, REAL_METRICS, bit_distances, bit_matrix, exact_matrix, molecules, random_bits

same = np.testing.assert_array_equal


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(gemm, "HOST_TILE", 7)
    monkeypatch.setattr(gemm, "DEVICE_TILE", 7)


@pytest.fixture(autouse=True)
def planes_for_small_matrices(monkeypatch):
    """Or the cpu engine would use popcount for nearly every test. Thin matrices still do."""
    monkeypatch.setattr("gpusim.accelerators.cpu.tiles.FEW_BITS", 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mirroring_touches_only_its_tile(dtype):
    from gpusim.accelerators.cpu.steps import mirror

    random = np.random.default_rng(0)
    for _ in range(300):
        rows, columns = (slice(*sorted(random.integers(71, size=2).tolist())) for _ in range(2))
        out, chosen = random.random((70, 70), dtype), np.zeros((70, 70), bool)
        chosen[rows, columns] = True
        expected = np.where(np.triu(chosen, 1).T, out.T, out)
        mirror(out, rows, columns)
        same(out, expected)


def test_the_suite_covers_every_metric():
    with_tests_of_their_own = {"continuous_dice", "jaccard", "dot", "euclidean"}
    missing = set(METRICS) - with_tests_of_their_own - set(BIT_METRICS)
    assert not missing, "list it in BIT_METRICS of tests/oracle.py, and define it in exact_score and bit_matrix there"


@pytest.mark.parametrize("page", ["conventions", "cli"])
def test_the_manual_lists_every_metric(page):
    text = (Path(__file__).parents[2] / f"docs/{page}.md").read_text(encoding="utf-8").replace('"', "")
    assert [name for name in METRICS if f"`{name}`" not in text] == []


def test_a_misspelt_fact_of_a_named_metric_is_refused():
    with pytest.raises(TypeError, match="symetric is not an attribute"):
        NamedMetric("dice", METRICS["dice"].formula, symetric=False)


@pytest.mark.parametrize("metric", BIT_METRICS, ids=str)
def test_the_float_oracle_matches_fractions(metric):
    X = random_bits(0, 14, 40)
    np.testing.assert_allclose(bit_matrix(X, X, metric), exact_matrix(X, X, metric), atol=3e-16)


@pytest.mark.parametrize("metric", BIT_METRICS, ids=str)
def test_bit_scores_are_exact(engine, metric):
    X, Y = random_bits(1, 70, 167), random_bits(2, 600, 167)
    result = pairwise_similarity(engine.asarray(X), engine.asarray(Y), metric=metric)
    assert isinstance(result, engine.ndarray)
    same(to_host(pairwise_similarity(engine.asarray(X[:3]), Y, metric=metric)), bit_matrix(X[:3], Y, metric))
    same(to_host(result), bit_matrix(X, Y, metric), strict=True)
    same(to_host(gpusim.pairwise_similarity_bit(engine.asarray(X), metric)), bit_matrix(X, X, metric))


@pytest.mark.parametrize("metric", ["tanimoto", "cosine"])
def test_float32_is_the_rounded_value(engine, metric):
    X = random_bits(3, 90, 400)
    expected = bit_matrix(X, X, metric).astype(np.float32)
    same(to_host(pairwise_similarity(engine.asarray(X), metric=metric, dtype=np.float32)), expected, strict=True)
    same(to_host(pairwise_similarity(engine.asarray(X.astype(np.float16)), metric=metric)), expected, strict=True)


@pytest.mark.parametrize(
    ("n_x", "n_y", "n_bits"),
    [
        (1, 1, 1),
        (2, 513, 63),
        (513, 2, 64),
        (40, 512, 65),
        (33, 47, 881),
        (40, 70, 2048),
        (35, 35, 9000),
        (3, 4, 70_000),
    ],
)
def test_ragged_shapes_and_large_counts(engine, n_x, n_y, n_bits):
    X, Y = np.split(random_bits(n_bits, n_x + n_y, n_bits), [n_x])
    same(to_host(pairwise_similarity(engine.asarray(X), engine.asarray(Y))), bit_matrix(X, Y, "tanimoto"))


@pytest.mark.parametrize("n_set", [222, 223, 224, 239, 240, 241, 255, 256, 257, 4063, 4064, 4095, 4096])
def test_counts_at_the_limits_of_a_counter(kernels, n_set):
    X = np.tile(np.arange(8200) < n_set, (40, 1))
    assert (pairwise_similarity(X, X) == 1).all()
    assert (pairwise_similarity(~X, np.ones_like(X)) == (8200 - n_set) / 8200).all()


@pytest.mark.parametrize("n_bits", [128, 2048])
def test_large_matrices_on_several_threads(kernels, n_bits, monkeypatch):
    from gpusim.accelerators.cpu import tiles

    monkeypatch.setattr(tiles, "PANEL_BYTES", 1 << 18)
    monkeypatch.setenv("GPUSIM_NUM_THREADS", "3")
    X = random_bits(4, 2101, n_bits)
    expected = bit_matrix(X, X, "tanimoto")
    same(pairwise_similarity(X), expected)
    same(pairwise_similarity(X[:70], X), expected[:70])
    same(pairwise_distance(X, condensed=True), squareform(bit_distances(X), checks=False))


@pytest.mark.parametrize("kind", ["morgan", "maccs", "path", "unfolded"])
def test_equals_rdkit(kernels, kind):
    from rdkit import DataStructs

    fps = molecules(kind, 300)
    same(pairwise_similarity(fps), [DataStructs.BulkTanimotoSimilarity(fp, fps) for fp in fps])
    tversky = [DataStructs.BulkTverskySimilarity(fp, fps, 0.9, 0.1) for fp in fps[:20]]
    np.testing.assert_allclose(pairwise_similarity(fps[:20], fps, metric=Tversky(0.9, 0.1)), tversky, atol=1e-15)


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int8, np.uint8, np.int64])
def test_real_vectors_match_fractions(engine, small_tiles, metric, dtype):
    random = np.random.default_rng(5)
    X = random.integers(-120, 120, (17, 6)).astype(dtype)
    X = X / dtype(7) if X.dtype.kind == "f" else X * (1 << 40 if dtype is np.int64 else 1)
    X[3], X[12] = 0, X[1]
    narrow = dtype in (np.float32, np.float16)
    expected = exact_matrix(X, X, metric)
    result = to_host(pairwise_similarity(engine.asarray(X), metric=metric))
    assert result.dtype == (np.float32 if narrow else np.float64)
    np.testing.assert_allclose(result, expected, atol=1e-6 if narrow else 1e-15)
    same(result, result.T)
    same(result.diagonal(), X.any(axis=1))
    assert abs(result).max() <= 1
    wide = pairwise_similarity(engine.asarray(X[:9]), engine.asarray(X), metric=metric, dtype=np.float64)
    np.testing.assert_allclose(to_host(wide), expected[:9], atol=1e-15)


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize(("dtype", "extreme"), [(np.float64, 1e200), (np.float32, 1e30), (np.float32, 1e12)])
def test_rows_of_very_different_sizes(engine, small_tiles, metric, dtype, extreme):
    X = np.array([np.array(row) * scale for scale in (extreme, 1, 0, 1 / extreme) for row in ([3, 4], [4, 3])], dtype)
    expected, tolerance = exact_matrix(X, X, metric), 4 * np.finfo(dtype).eps
    for given in (engine.asarray(X), sparse.csr_array(X)):
        np.testing.assert_allclose(to_host(pairwise_similarity(given, metric=metric)), expected, atol=tolerance)
    against_plain = pairwise_similarity(engine.asarray(X), engine.asarray(X[2:4]), metric=metric)
    np.testing.assert_allclose(to_host(against_plain), expected[:, 2:4], atol=tolerance)


def test_continuous_dice(engine, small_tiles):
    random = np.random.default_rng(6)
    masks, maps = random.random((9, 11)) < 0.4, random.random((10, 11)) * (random.random((10, 11)) < 0.5)
    masks[0], maps[0], maps[1] = 0, 0, maps[1] * 1e-300
    for given in (maps, maps > 0):
        result = pairwise_similarity(engine.asarray(masks), engine.asarray(given), metric="continuous_dice")
        np.testing.assert_allclose(to_host(result), exact_matrix(masks, given, "continuous_dice"), atol=1e-15)


def test_long_float32_rows_keep_their_precision(engine):
    X = np.full((2, 300_000), 0.1, np.float32)
    X[1, 100_000:] = 0
    # Each sum of 4,096 terms errs by at most as many roundings, and this quotient by 5/3 + 5/3 times that.
    bound = 10 / 3 * 4096 * 2.0**-24
    assert to_host(pairwise_similarity(engine.asarray(X)))[0, 1] == pytest.approx(1 / 3, rel=bound)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).astype("Int64"),
        lambda X: pd.Series(list(X)),
        lambda X: pd.DataFrame(X).astype({0: float, 1: "UInt8"}),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(int, 0)),
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        lambda X: np.broadcast_to(X, X.shape),
        lambda X: X.astype(">i4"),
        lambda X: X.astype(np.longdouble),
    ],
)
@pytest.mark.parametrize("largest", [1, 200])
def test_ways_in(convert, largest):
    X = np.random.default_rng(7).integers(0, largest + 1, (6, 13)).astype(np.uint8)
    before, expected = X.copy(), exact_matrix(X, X, "tanimoto")
    same(pairwise_similarity(convert(X)), expected)
    same(pairwise_similarity(convert(X), X), expected)
    same(X, before)


def test_bits_against_reals(engine):
    bits, reals = random_bits(8, 5, 70), np.random.default_rng(8).random((4, 70))
    result = pairwise_similarity(Fingerprints.from_dense(engine.asarray(bits)), engine.asarray(reals))
    np.testing.assert_allclose(to_host(result), exact_matrix(bits, reals, "tanimoto"), atol=1e-15)


def test_repeated_sparse_entries_add_up():
    X = sparse.coo_array((np.array([200, 100, 0, 1], np.uint8), ([0, 0, 0, 1], [0, 0, 1, 0])), shape=(2, 2))
    assert pairwise_similarity(X, metric="dice")[0, 1] == 600 / 90001
    assert X.nnz == 4


@pytest.mark.parametrize(("metric", "largest"), [("cosine", 9), ("tanimoto", 9), ("modified_tanimoto", 1)])
def test_a_million_sparse_columns_stay_sparse(metric, largest):
    random = np.random.default_rng(9)
    columns = np.hstack([random.integers(10, 3000, (200, 30)) * 333, random.integers(10, size=(200, 5))])
    X = sparse.csr_array((np.ones(7000), columns.ravel(), np.arange(201) * 35), shape=(200, 10**6))
    X.sum_duplicates()
    X.data = random.integers(1, largest + 1, X.nnz).astype(float)
    tracemalloc.start()
    result = pairwise_similarity(X, metric=metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # the dense array is 1.6 GB
    dense = X[:3].toarray()
    expected = (
        bit_matrix(dense, dense, metric) if largest == 1 else exact_matrix(*[dense[:, dense.any(axis=0)]] * 2, metric)
    )
    np.testing.assert_allclose(result[:3, :3], expected, atol=1e-15)


def test_distances(engine):
    X = random_bits(10, 40, 100)
    expected = bit_distances(X)
    same(to_host(pairwise_distance(engine.asarray(X), engine.asarray(X))), expected)
    np.fill_diagonal(expected, 0)
    same(to_host(pairwise_distance(engine.asarray(X), dtype="float32")), expected.astype(np.float32))
    same(to_host(pairwise_distance(engine.asarray(X), condensed=True)), squareform(expected))


@pytest.mark.parametrize(("metric", "theirs"), [("jaccard", "jaccard"), ("dice", "dice")])
def test_distances_are_scipys_to_the_last_bit(engine, metric, theirs):
    X = np.tri(40, dtype=bool)
    same(to_host(pairwise_distance(engine.asarray(X), metric=metric, condensed=True)), pdist(X, theirs))


def test_condensed_reals_equal_scipy(engine, small_tiles):
    X = np.random.default_rng(11).normal(size=(23, 5))
    X[20] = X[2] * 3
    result = to_host(pairwise_distance(engine.asarray(X), metric="cosine", condensed=True))
    np.testing.assert_allclose(result, pdist(X, "cosine"), atol=1e-15)
    assert result.min() >= 0


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "memmap"])
def test_out(engine, layout, real, tmp_path):
    X = random_bits(12, 30, 70) * (np.random.default_rng(0).random((30, 70)) if real else 1)
    for Y in (X[:20], None):
        shape = (30, 30 if Y is None else 20)
        out = {
            "C": lambda shape=shape: engine.zeros(shape),
            "F": lambda shape=shape: np.zeros(shape, order="F"),
            "strided": lambda shape=shape: engine.zeros((30, 70))[:, : 2 * shape[1] : 2],
            "memmap": lambda shape=shape: np.lib.format.open_memmap(tmp_path / f"{shape}.npy", "w+", float, shape),
        }[layout]()
        assert pairwise_similarity(engine.asarray(X), Y, out=out) is out
        result = to_host(out)
        np.testing.assert_allclose(result[:4], exact_matrix(X[:4], X[: shape[1]], "tanimoto"), atol=1e-15)
    same(result, result.T)
    same(result.diagonal(), X.any(axis=1))


def test_condensed_out_may_be_strided(engine):
    X, out = random_bits(13, 9, 30), engine.zeros(72)
    pairwise_distance(engine.asarray(X), condensed=True, out=out[::2])
    same(to_host(out)[::2], squareform(bit_distances(X), checks=False))


@pytest.mark.parametrize("metric", ["modified_tanimoto", "continuous_dice", Tversky(0.75, 0.25)], ids=str)
def test_large_dense_bits_are_packed_a_block_at_a_time(kernels, metric, monkeypatch):
    monkeypatch.setattr("gpusim.similarity.MAX_PACKED_BYTES", 100)
    monkeypatch.setattr("gpusim.accelerators.cpu.tiles.PANEL_BYTES", 1)
    X = random_bits(15, 600, 100).astype(np.float32)
    expected = bit_matrix(X, X, "dice" if metric == "continuous_dice" else metric)
    same(pairwise_similarity(X, metric=metric), expected.astype(np.float32))
    same(pairwise_similarity(X[:3], X, metric=metric, dtype=float), expected[:3])
    if isinstance(metric, str):
        distances = pairwise_distance(X, metric=metric, dtype=float, condensed=True)
        np.testing.assert_allclose(distances, squareform(1 - expected, checks=False), rtol=0, atol=2e-16)
    X[-1, -1] = 2
    with pytest.raises(ValueError, match="X must hold only 0 and 1"):
        pairwise_similarity(X, metric=metric)


def test_compiled_divisions_round_as_numpys_do():
    from gpusim.accelerators.cpu.steps import apply_formula

    for n in [*range(1, 300), 881, 1021, 2048, 9999, 65_535]:
        xx, yy = np.array([0.0, n // 3, n]), np.arange(n + 1.0)
        xy, out = np.maximum(xx[:, None] + yy - n, 0), np.empty((3, n + 1))
        apply_formula(METRICS["modified_tanimoto"], xy, xx, yy, n, out)
        same(out, METRICS["modified_tanimoto"](xy, xx[:, None], yy, n))


def test_empty_input(engine):
    none, some = engine.zeros((0, 8)), engine.ones((3, 8))
    assert pairwise_similarity(none).shape == pairwise_similarity([]).shape == (0, 0)
    assert pairwise_similarity(some, none).shape == pairwise_similarity(some, []).shape == (3, 0)
    assert pairwise_distance(some[:1], condensed=True).shape == (0,)
    same(to_host(pairwise_similarity(engine.zeros((2, 0)))), np.zeros((2, 2)))
    same(to_host(pairwise_similarity(engine.zeros((2, 0)), metric="modified_tanimoto")), np.ones((2, 2)))


def test_equal_tversky_weights_are_exactly_symmetric(engine):
    result = to_host(pairwise_similarity(engine.asarray(X := random_bits(14, 50, 90)), metric=Tversky(0.3, 0.3)))
    same(result, result.T)
    np.testing.assert_allclose(result, bit_matrix(X, X, Tversky(0.3, 0.3)), atol=1e-15)


REALS = np.full((2, 2), 0.5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": [1, 0]}, ValueError, "X must be 2-D"),
        ({"X": [[1, 0], [1]]}, ValueError, "X is not a rectangular"),
        ({"Y": [[1, 0, 1]]}, ValueError, "X has 2 features and Y has 3"),
        ({"Y": [[1, 0], [np.nan, 1]]}, ValueError, "Y has NaN or infinity in row 1"),
        ({"X": np.float32([[1, np.inf]])}, ValueError, "X has NaN or infinity in row 0"),
        ({"X": sparse.csr_array([[1, 2], [0, np.nan]])}, ValueError, "X has NaN or infinity in row 1"),
        ({"X": pd.DataFrame({"a": [1, None]}, dtype="Int64")}, (TypeError, ValueError), "X (has NaN|must hold real)"),
        ({"X": np.ma.masked_equal([[1, 2]], 2)}, ValueError, "masked"),
        ({"X": [np.ma.masked_equal([1, 2], 2)]}, ValueError, "masked"),
        ({"X": [[10**400]]}, ValueError, "too large for float64"),
        ({"X": [["CCO"]]}, TypeError, "X must hold real numbers"),
        ({"metric": "hamming"}, ValueError, "unknown metric 'hamming'; use one of tanimoto"),
        ({"metric": "jaccard"}, ValueError, "X must hold only 0 and 1 for jaccard"),
        ({"metric": Tversky(1, 0)}, ValueError, "X must hold only 0 and 1 for tversky"),
        ({"dtype": int}, TypeError, "dtype must be float32 or float64"),
        ({"out": np.zeros((2, 3))}, ValueError, r"out has shape \(2, 3\)"),
        ({"out": np.zeros((2, 2)), "dtype": "f4"}, TypeError, "out is float64 but dtype is float32"),
        ({"out": np.broadcast_to(0.0, (2, 2))}, ValueError, "read-only"),
        ({"out": REALS}, ValueError, "out overlaps the input"),
        ({"X": (eye := np.eye(2)), "out": eye}, ValueError, "out overlaps the input"),
        ({"progress": "yes"}, TypeError, "progress must be"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        pairwise_similarity(**{"X": REALS, **arguments})


def test_other_refusals():
    with pytest.raises(ValueError, match="leave out Y"):
        pairwise_distance(REALS, REALS, condensed=True)
    with pytest.raises(ValueError, match="symmetric"):
        pairwise_distance([[1, 0]], metric=Tversky(1, 0), condensed=True)
    with pytest.raises(ValueError, match="beta must be finite and at least 0"):
        Tversky(1, -1)
    with pytest.raises(ValueError, match="fingerprint type 'a' and Y has 'b'"):
        pairwise_similarity(*(Fingerprints.from_dense([[1]], fp_type=name) for name in "ab"))
    with pytest.raises(ValueError, match=r"3,000,000 × 3,000,000 matrix .* out=.*top_k or threshold_search"):
        pairwise_similarity(np.ones((3_000_000, 1), bool))


@pytest.mark.slow
def test_more_entries_than_32_bits_can_index(engine):
    result = pairwise_similarity(engine.ones((46_341, 64), bool), dtype=np.float32)
    assert float(result[-1, -1]) == float(result.min()) == 1


@pytest.mark.parametrize("n_rows", [3, 2000])
def test_the_product_is_at_most_ten_calls_below_the_users(monkeypatch, n_rows):
    depths, matmul = [], np.matmul

    def counted(*arguments, **options):
        files = [frame.filename for frame in traceback.extract_stack()]
        depths.append(sum(file.startswith(gpusim.__path__[0]) for file in files))
        return matmul(*arguments, **options)

    monkeypatch.setenv("GPUSIM_ENGINE", "gemm")
    monkeypatch.setattr(np, "matmul", counted)
    gpusim.pairwise_similarity(np.full((n_rows, 4), 0.5), device="cpu")
    assert 0 < max(depths) <= 10
