"""After `prepare`, a search compiles nothing, lays nothing out, and does not wait for its kernels to repay."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from scipy import sparse

import gpusim
from gpusim import CountFingerprints, Fingerprints, Metric, Vectors
from gpusim.backend import to_host
from gpusim.runtime import jit, pricing
from tests.oracle import bit_matrix, random_bits, ranking

same = np.testing.assert_array_equal

BITS = random_bits(0, 6000, 600)
REALS = np.random.default_rng(0).normal(size=(6000, 48)).astype(np.float32)


@pytest.mark.parametrize("kind", ["bits", "saved bits", "reals", "saved counts"])
def test_no_later_search_stalls(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    X = REALS if kind == "reals" else BITS
    make = {"bits": Fingerprints.from_dense, "reals": Vectors, "counts": CountFingerprints.from_dense}[kind.split()[-1]]
    library = make(X[X.sum(axis=1) < 100] if "counts" in kind else X)
    if "saved" in kind:
        library.save(tmp_path / "a.gpusim")
        library = gpusim.load(tmp_path / "a.gpusim")

    signatures = set()
    call = jit.Kernel.__call__
    monkeypatch.setattr(jit.Kernel, "__call__", lambda kernel, *given: note(kernel, given) or call(kernel, *given))

    def note(kernel, given):
        from numba import typeof

        signatures.add((kernel.python.__name__, *map(typeof, given)))

    assert library.prepare() is library
    ready, laid_out = set(signatures), set(library._prepared)
    signatures.clear()
    kinds = set(pricing._numpy_seconds)
    for queries in (X[0], X[1:40], X[:800], X[7].astype(np.float64), X[X.sum(axis=1).argsort()[3000]]):
        queries = make(np.atleast_2d(queries)) if "counts" in kind else queries
        gpusim.top_k(queries, library, k=5)
        gpusim.threshold_search(queries, library, threshold=0.9)
    assert signatures
    assert signatures - ready == set()
    assert set(library._prepared) == laid_out
    assert set(pricing._numpy_seconds) == kinds <= pricing._in_use  # no job went without a kernel


def test_results_are_unchanged(xp):
    library = Fingerprints.from_dense(xp.asarray(BITS[:200])).prepare("dice")
    same(
        to_host(gpusim.top_k(BITS[:3], library, k=4, metric="dice").indices),
        ranking(bit_matrix(BITS[:3], BITS[:200], "dice"))[:, :4],
    )


def test_any_rows_and_any_formula():
    for rows in (
        REALS[:0],
        REALS[:1],
        REALS[:9] * np.float64(1e100),
        sparse.csr_array(REALS[:9]),
        BITS[:9],
        np.ones((2, 0)),
    ):
        Vectors(rows).prepare("cosine")
    for X, metric in product((BITS[:0], BITS[:1] * 0, BITS[:9] * 3), ("cosine", "dice")):
        CountFingerprints.from_dense(X).prepare(metric)
    Vectors(sparse.csr_array(([1], ([0], [5])), shape=(3, 2**32))).prepare()
    Vectors(abs(REALS[:9])).prepare("continuous_dice")
    Fingerprints.from_dense(BITS[:9]).prepare(Metric(lambda xy, xx, yy, n: yy / xy))
    with pytest.raises(ValueError, match="library must hold only 0 and 1"):
        Vectors(REALS).prepare("modified_tanimoto")
    with pytest.raises(ValueError, match="unknown metric"):
        Vectors(REALS).prepare("euclid")


def test_single_queries_do_not_disturb_each_other(monkeypatch):
    """Threads share one library, with different k, metrics and densities."""
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    library, random = Fingerprints.from_dense(BITS[:1500]), np.random.default_rng(1)
    metrics = ["tanimoto", gpusim.Tversky(0.75, 0.25), gpusim.Tversky(0.25, 1)]
    expected = {metric: bit_matrix(BITS[-60:], BITS[:1500], metric) for metric in metrics}
    asked = [(row, random.choice([3, 3, 3, 40]), metrics[row // 20]) for row in range(60)] * 4
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda ask: gpusim.top_k(BITS[ask[0] - 60], library, k=ask[1], metric=ask[2]), asked))
    for (row, k, metric), (indices, scores) in zip(asked, answers, strict=True):
        same(indices, ranking(expected[metric][row : row + 1])[:, :k])
        same(scores, expected[metric][row][indices])
