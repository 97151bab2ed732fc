"""`where=`: a search with a mask equals the ranking of the whole matrix, less the columns that the mask leaves out."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpusim
from gpusim import CountFingerprints, Fingerprints, Metric, Vectors
from gpusim.accelerators.file_planes import FilePlanes
from gpusim.backend import to_host
from tests.oracle import bit_matrix, random_bits

same = np.testing.assert_array_equal
N_ROWS = 1200


def masks(n_rows):
    random, rows = np.random.default_rng(0), np.arange(n_rows)
    return [random.random(n_rows) < 0.5, random.random(n_rows) < 0.01, rows >= n_rows - 3, rows < 0, rows >= 0]


def check_hits(search, expected, mask, is_self=False, threshold=0.3, ks=(1, 7)):
    """Both searches give the hits that the matrix `expected` has in the allowed columns."""
    expected = np.where(mask, expected, -np.inf)
    if is_self:
        np.fill_diagonal(expected, -np.inf)
    order = np.argsort(-expected, axis=1, kind="stable")
    ranked = np.take_along_axis(expected, order, axis=1)
    for k in ks:
        hits, n_hits = search("top_k", k=k, where=mask), min(k, max(0, mask.sum() - is_self))
        same(to_host(hits.indices), order[:, :n_hits])
        np.testing.assert_allclose(to_host(hits.scores), ranked[:, :n_hits], atol=1e-12)
    for k in (None, 3):
        found, is_hit = search("threshold_search", threshold=threshold, k=k, where=mask), ranked[:, :k] >= threshold
        same(to_host(found.indices), order[:, :k][is_hit])
        same(np.diff(to_host(found.indptr)), is_hit.sum(axis=1))


def searching(*rows, module=gpusim, **fixed):
    return lambda name, **options: getattr(module, name)(*rows, **fixed, **options)


def rows_and_scores(kind, n_rows=N_ROWS, n_queries=20):
    """Queries, a library, and their Tanimoto scores by the definition."""
    random = np.random.default_rng(1)
    if kind == "bits":
        Y = random_bits(2, n_rows, 200)
        return (
            Fingerprints.from_dense(Y[:n_queries]),
            Fingerprints.from_dense(Y),
            bit_matrix(Y[:n_queries], Y, "tanimoto"),
        )
    if kind == "counts":
        Y = random.poisson(0.7, (n_rows, 40))
        scores = np.minimum(Y[:n_queries, None], Y).sum(axis=2) / np.maximum(Y[:n_queries, None], Y).sum(axis=2)
        return CountFingerprints.from_dense(Y[:n_queries]), CountFingerprints.from_dense(Y), scores
    Y = random.random((n_rows, 40)) * (random.random((n_rows, 40)) < 0.5)
    xy, yy = Y[:n_queries] @ Y.T, (Y * Y).sum(axis=1)
    Y = Vectors(sparse.csr_array(Y) if kind == "sparse" else Y)
    return Y[:n_queries], Y, xy / (yy[:n_queries, None] + yy - xy)


@pytest.mark.parametrize("kind", ["bits", "counts", "reals", "sparse"])
def test_any_selectivity(engine, kind):
    X, Y, expected = rows_and_scores(kind, N_ROWS if engine is np else 300, 20 if engine is np else 5)
    if engine is not np and kind != "sparse":
        X, Y = X.to("cuda"), Y.to("cuda")
    for mask in masks(len(Y)):
        check_hits(searching(X, Y), expected, mask)
    check_hits(searching(X[:1], Y), expected[:1], masks(len(Y))[0], ks=[300])


def test_a_set_against_itself(engine):
    _, Y, expected = rows_and_scores("bits", 90, 90)
    for mask in masks(len(Y)):
        check_hits(searching(Y if engine is np else Y.to("cuda")), expected, mask, is_self=True, ks=(2, 200))
    with pytest.raises(ValueError, match="no library or where"):
        gpusim.butina(gpusim.threshold_search(Y, threshold=0.5, where=masks(len(Y))[0]), threshold=0.5)


def test_a_library_that_reaches_the_card_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr("gpusim.accelerators.cuda.sides.PIECE_BYTES", 128 * 32)
    X, Y, expected = rows_and_scores("bits", 300, 5)
    for mask in masks(len(Y))[:3]:
        check_hits(searching(X, Y, device="cuda"), expected, gpu.asnumpy(mask))
    hits = gpusim.top_k(X, Y, k=5, where=gpu.asarray(mask), device="cuda")
    same(np.sort(to_host(hits.indices)), [[297, 298, 299]] * 5)


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("kind", ["bits", "counts", "reals"])
def test_saved_libraries(kernels, kind, fits, tmp_path, monkeypatch):
    monkeypatch.setattr("gpusim.io.saved.writing.SEGMENT_ROWS", 512)
    monkeypatch.setattr(FilePlanes, "seconds", lambda *_: 0)
    monkeypatch.setattr("gpusim.fingerprints.planes.fits", lambda *_: fits)
    X, Y, expected = rows_and_scores(kind, n_queries=4)
    Y.save(tmp_path / "library.gpusim")
    library = gpusim.load(tmp_path / "library.gpusim")
    for mask in masks(len(Y)):
        check_hits(searching(X, library), expected, mask)
    assert kind != "bits" or not library.is_read


def test_hits_keep_their_ids_and_the_mask_is_left_alone(kernels):
    library, mask = Fingerprints.from_dense(np.tri(4), ids="abcd"), np.array([True, False, False, True])
    for where in mask, mask.tolist(), pd.Series(mask), pd.Series(mask, dtype="boolean"), np.repeat(mask, 2)[::2]:
        assert gpusim.top_k([[1, 1, 1, 0]], library, k=3, where=where).ids == [["d", "a"]]
    assert mask.flags.writeable


@pytest.mark.parametrize("offset", [0, 2], ids=["x over 0", "0 over 0"])
def test_a_row_left_out_may_have_no_finite_score(kernels, offset):
    odds = Metric(lambda xy, xx, yy, n: (xy - offset) / (xx + yy - 2 * xy))
    assert gpusim.top_k([[1, 1, 0]], np.tri(3), k=1, metric=odds, where=[True, False, True]).indices == [[2]]


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ([True, False], ValueError, "where has 2 entries, but the library has 3 rows"),
        (np.ones((1, 3), bool), ValueError, r"where has shape \(1, 3\)"),
        (True, ValueError, r"where has shape \(\)"),
        (np.arange(3), TypeError, "not int64; for row indices"),
        ([True, None, True], TypeError, "holds None"),
        (pd.Series([True, None, True], dtype="boolean"), TypeError, "True or False for each"),
        ("price<100", TypeError, "where must"),
    ],
)
def test_a_wrong_mask(where, error, message):
    with pytest.raises(error, match=message):
        gpusim.top_k(np.eye(3), np.eye(3), k=1, where=where)
    with pytest.raises(error, match=message):
        gpusim.threshold_search(np.eye(3), threshold=0.5, where=where)
