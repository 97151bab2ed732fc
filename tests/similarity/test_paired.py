import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import distance

import gpusim
from gpusim import Fingerprints, Metric, Tversky, Vectors, paired, paired_similarity
from gpusim import pair_sums as pairs
from gpusim.backend import namespace, to_host
from gpusim.fingerprints import CountFingerprints
from tests.conftest import array_module
from tests.oracle import BIT_METRICS, REAL_METRICS, bit_matrix, exact_score, random_bits

same, close = np.testing.assert_array_equal, np.testing.assert_allclose


@pytest.fixture(params=["gemm-numpy", "cpu-numpy", "cuda-cupy"])
def engine(request, monkeypatch):
    """With tiles so small that these inputs take several, along both axes."""
    name, module = request.param.split("-")
    monkeypatch.setenv("GPUSIM_ENGINE", name)
    monkeypatch.setattr(pairs, "ARRAY_TILE", 100)
    monkeypatch.setattr(pairs, "KERNEL_TILE", 300)
    monkeypatch.setattr(paired, "PAIRS_AT_ONCE", 7)
    return array_module(module, request)


def exact(X, Y, metric):
    return [exact_score(a, b, metric) for a, b in zip(X, Y, strict=True)]


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "u1", "u2"])
def test_real_rows_match_fractions(engine, dtype):
    random = np.random.default_rng(0)
    for width in 1, 37, 333:
        X, Y = (random.integers(-1270, 1270, (2, 9, width)) / 10).astype(dtype if "f" in dtype else int).astype(dtype)
        X[3] = X[4] = Y[4] = 0
        for metric in REAL_METRICS:
            scores = paired_similarity(engine.asarray(X), engine.asarray(Y), metric=metric)
            assert (namespace(scores), scores.dtype) == (engine, "f4" if dtype in ("f2", "f4") else "f8")
            close(to_host(scores), exact(X, Y, metric), rtol=0, atol=np.finfo(scores.dtype).eps * 2)
    same(to_host(paired_similarity(engine.asarray(Y), engine.asarray(Y), metric="cosine")), Y.any(axis=1))


def test_long_rows_of_bytes_do_not_overflow(kernels):
    X = np.full((2, 70_000), 255, np.uint8)
    same(paired_similarity(X, X // 255 * 85, metric="dice"), [0.6, 0.6])


@pytest.mark.parametrize("metric", [*BIT_METRICS, "continuous_dice", Tversky(0.75, 0.25)], ids=str)
def test_bits_in_every_form(engine, metric):
    X, Y = random_bits(0, 11, 150).astype(bool), random_bits(1, 11, 150).astype(bool)
    expected = bit_matrix(X, Y, "dice" if metric == "continuous_dice" else metric)
    x, y = engine.asarray(X), engine.asarray(Y)
    for a, b in (x, y), (Fingerprints.from_dense(x), y), (sparse.csr_array(X), Vectors(y)):
        same(to_host(paired_similarity(a, b, metric=metric)), expected.diagonal())
    same(to_host(paired_similarity(x[:, None], Fingerprints.from_dense(y), metric=metric)), expected)


@pytest.mark.parametrize("form", [sparse.csr_array, Vectors, lambda X: X.astype(">f8"), np.asfortranarray, list])
def test_reals_against_other_forms(engine, form):
    X, Y = random_bits(2, 9, 140), random_bits(3, 9, 140) * np.arange(140.0)
    for metric in "cosine", "tanimoto":
        for x in form(X * 1.0), Fingerprints.from_dense(engine.asarray(X)):
            close(to_host(paired_similarity(x, form(Y), metric=metric)), exact(X, Y, metric), rtol=1e-15)


@pytest.mark.parametrize("axis", [0, -1, (2, 3), (3, 1), (0, 2, 3), None, ()])
def test_axes(engine, axis):
    random = np.random.default_rng(1)
    a, b = random.random((2, 2, 3, 11, 13))
    mask, b = a < 0.4, np.asfortranarray(b * (b > 0.3))
    with np.errstate(invalid="ignore"):
        both = (mask * b).sum(axis)
        mean = both / (mask * np.sign(b)).sum(axis)
        continuous = np.nan_to_num(2 * both / (mean * mask.sum(axis) + b.sum(axis)))
    dice = 2 * (a * b).sum(axis) / (a * a + b * b).sum(axis)
    if axis == () and engine is not np:
        pytest.skip("too many pairs for tiles this small")
    for x, metric, expected in (mask, "continuous_dice", continuous), (np.asfortranarray(a), "dice", dice):
        scores = paired_similarity(engine.asarray(x), engine.asarray(b), metric=metric, axis=axis)
        close(to_host(scores), expected, rtol=1e-14, strict=True)


def test_the_other_axes_broadcast(engine):
    X, Y = np.random.default_rng(2).normal(size=(2, 5, 8))
    expected, (x, y) = 1 - distance.cdist(X, Y, "cosine"), map(engine.asarray, (X, Y))
    close(to_host(paired_similarity(x[:, None], y, metric="cosine")), expected, atol=1e-15)
    close(to_host(paired_similarity(x, Y[2], metric="cosine")), expected[:, 2], atol=1e-15)
    assert paired_similarity(x[:0], y[0]).shape == (0,)
    same(to_host(paired_similarity(x[:, :0], y[:, :0])), np.zeros(5))


@pytest.mark.parametrize("form", [sparse.csr_array, Fingerprints.from_dense])
def test_other_axes_of_rows_that_are_not_dense(form):
    X, Y = random_bits(4, 6, 9), random_bits(5, 6, 9)
    same(paired_similarity(form(X), Y, axis=0), bit_matrix(X.T, Y.T, "tanimoto").diagonal())
    for a, b in (form(X), Y), (np.asfortranarray(X), form(Y)):
        assert paired_similarity(a, b, axis=None) == exact_score(X.ravel(), Y.ravel(), "tanimoto")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_pair_has_its_own_magnitude(engine, form):
    scales = np.array([1, 1e200, 1e-200, 0, 1e307, 2.0**-1070])[:, None]
    X, Y = (engine.asarray(rows) if form is np.asarray else form(rows) for rows in (scales * [3, 4], scales * [4, 3]))
    close(to_host(paired_similarity(X, Y)), 12 / 13 * (scales[:, 0] > 0), rtol=1e-15)
    close(to_host(paired_similarity(X, [4, 3], metric="cosine")), 0.96 * (scales[:, 0] > 0), rtol=1e-15)
    close(to_host(paired_similarity([1, 0], Y, metric="continuous_dice")), 8 / 11 * (scales[:, 0] > 0), rtol=1e-15)


def test_subnormal_float32(engine):
    X, Y = (engine.asarray(np.float32(rows) * np.float32(2**-149)) for rows in ([[3, 4]], [[4, 3]]))
    assert paired_similarity(X, Y, metric="cosine")[0] == np.float32(0.96)
    assert gpusim.continuous_dice([1, 0], Y[0]) == pytest.approx(8 / 11, rel=1e-15)
    with pytest.raises(ValueError, match="a must hold only 0 and 1"):
        gpusim.modified_tanimoto(X[0], Y[0])
    square = engine.asarray(np.float32([[4, 3], [3, 9]]) * np.float32(2**-149))
    assert gpusim.scaled_similarity_matrix(square).tolist() == [[1, 0.5], [0.5, 1]]


def test_a_formula_of_ones_own(engine):
    X, Y = np.random.default_rng(3).normal(size=(2, 9, 20)) * 100
    x, y = engine.asarray(X), engine.asarray(Y)
    squared = Metric(lambda xy, xx, yy, n: (xx + yy - 2 * xy) / n)
    close(to_host(paired_similarity(x, y, metric=squared)), ((X - Y) ** 2).mean(axis=1), rtol=1e-13)
    X, Y = random_bits(6, 9, 70), random_bits(7, 9, 70)
    scores = paired_similarity(Fingerprints.from_dense(engine.asarray(X)), Y, metric=squared)
    same(to_host(scores), (X != Y).mean(axis=1))
    with pytest.raises(ValueError, match="infinite or NaN score"):
        paired_similarity(x, y, metric=Metric(lambda xy, xx, yy, n: xy / (n - 20)))


@pytest.mark.parametrize(
    ("X", "Y", "options", "message"),
    [
        (np.ones((3, 2)), np.ones((4, 2)), {}, "do not pair up; pairwise_similarity"),
        (np.ones((3, 2)), np.ones((3, 1)), {}, "X has 2 features and Y has 1"),
        (np.ones((3, 2)), np.ones((2, 3)), {"axis": None}, "X has 3 × 2 features and Y has 2 × 3"),
        (np.ones((3, 2)), np.ones((3, 2)), {"axis": 2}, "out of bounds"),
        (np.ones((9, 2)), [[1, 1]] * 8 + [[1, np.nan]], {}, "Y has NaN or infinity in row 8"),
        ([[1, 1], [-np.inf, 1]], np.ones((2, 2)), {"metric": "cosine"}, "X has NaN or infinity in row 1"),
        (np.ones((2, 2)), [[1, 1], [0.5, 1]], {"metric": "modified_tanimoto"}, "Y must hold only 0 and 1"),
        ([[1, 1], [0.5, 1]], np.ones((2, 2)), {"metric": "continuous_dice"}, "X must hold only 0 and 1"),
        (np.ones((2, 2)), [[1, 1], [-0.5, 1]], {"metric": "continuous_dice"}, "Y has negative values"),
    ],
)
def test_bad_input(engine, X, Y, options, message):
    with pytest.raises(ValueError, match=message):
        paired_similarity(engine.asarray(X), engine.asarray(Y), **options)


def test_molecules():
    from rdkit import Chem, DataStructs
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    X, Y = ["CCO", "c1ccccc1O"], ["CCCO", "c1ccccc1N"]
    x, y = ([GetMorganGenerator(radius=2).GetFingerprint(Chem.MolFromSmiles(text)) for text in side] for side in (X, Y))
    same(paired_similarity(X, Y), list(map(DataStructs.TanimotoSimilarity, x, y)))


def test_types_must_agree():
    with pytest.raises(ValueError, match="model-a"):
        paired_similarity(Vectors([[1.0]], fp_type="model-a"), Vectors([[1.0]], fp_type="model-b"))


def test_two_volumes_are_sent_here():
    with pytest.raises(ValueError, match=r"paired_similarity .* axis=None"):
        gpusim.dice(np.ones((2, 2, 2)), np.ones((2, 2, 2)))


@pytest.mark.parametrize("folded", [True, False])
def test_counts_give_rdkits_values(engine, folded):
    from rdkit import Chem, DataStructs
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    generator = GetMorganGenerator(radius=2, fpSize=64)
    make = generator.GetCountFingerprint if folded else generator.GetSparseCountFingerprint
    smiles = ["CCCCCCCCCCCCCCCC(=O)O", "CCCCCCCCCCCCCCCCN", "", "c1ccccc1O", "c1ccccc1CCN", "C", "", "", "CCO", "CC"]
    vectors = [make(Chem.MolFromSmiles(text)) for text in smiles]
    rows = CountFingerprints.from_rdkit(vectors).to("cpu" if engine is np else "cuda")
    expected = list(map(DataStructs.TanimotoSimilarity, vectors, vectors[1:]))
    same(to_host(paired_similarity(rows[:-1], rows[1:])), expected)
    same(to_host(paired_similarity(rows[0], rows, metric="dice")), DataStructs.BulkDiceSimilarity(vectors[0], vectors))
    assert gpusim.tanimoto(*vectors[:2]) == expected[0]
    if folded:
        dense = rows.to_scipy().toarray()
        close(to_host(paired_similarity(rows[:-1], rows[1:], metric="cosine")), exact(dense[:-1], dense[1:], "cosine"))
    with pytest.raises(ValueError, match="axis=-1 only"):
        paired_similarity(rows, rows, axis=None)


def test_counts_as_a_mask_and_against_an_array():
    mask, values = CountFingerprints.from_dense([[1, 1, 0]]), CountFingerprints.from_dense([[2, 4, 3]])
    assert paired_similarity(mask, values, metric="continuous_dice").tolist() == [2 * 6 / (3 * 2 + 9)]
    for metric in ("tanimoto", "cosine"):
        with pytest.raises(TypeError, match="X holds count fingerprints, but Y does not"):
            paired_similarity(values, np.array([[2, 4, 3]]), metric=metric)
