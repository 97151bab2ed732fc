"""Searches that rule out groups of rows by their unions and sketches find the same hits."""

import numpy as np
import pytest

import gpusim
from gpusim import Fingerprints, Tversky
from gpusim.accelerators.cpu import groups
from gpusim.runtime.threads import thread_limit
from tests.neighbors.test_saved import HUMP, scores_of
from tests.neighbors.test_where import check_hits, masks, searching

same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def _always_grouped(monkeypatch):
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    monkeypatch.setattr(groups, "MIN_ROWS", 1)
    monkeypatch.setattr(groups, "REPAYING_QUERIES", 1)


def families(n_rows, width, seed=0):
    """Sparse rows in families of near copies, with equal rows, empty ones, and some that have most bits set."""
    random = np.random.default_rng(seed)
    parents = random.random((n_rows // 20 + 1, width)) < np.minimum(0.05, 30 / width)
    rows = parents[random.integers(len(parents), size=n_rows)]
    rows ^= random.random(rows.shape) < random.choice([0, 2, 8], (n_rows, 1)) / max(width, 400)
    rows[3::997], rows[5::1999] = False, random.random(width) < 0.9
    return rows


def tanimoto(X, Y):
    xy = (X.astype(np.float32) @ Y.T.astype(np.float32)).astype(float)
    return xy / np.maximum(X.sum(axis=1)[:, None] + Y.sum(axis=1) - xy, 1)


def has_groups(library):
    return library.prepared("planes", groups.Searchable).laid_out[2] is not None


@pytest.mark.parametrize("shape", [(9001, 1100), (4096, 64), (4100, 30), (77, 2048)])
def test_queries_in_a_library(shape):
    Y = families(*shape)
    X, library = Y[:40] ^ (np.arange(shape[1]) == 7), Fingerprints.from_dense(Y)
    expected = tanimoto(X, Y)
    for mask, threshold in zip(masks(len(Y)), (0.5, 0.2, 0.1, 0.5, 0.7), strict=True):
        check_hits(searching(X, library), expected, mask, threshold=threshold, ks=(1, 15, 600))
    assert has_groups(library)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_set_against_itself(threads):
    Y = families(8500, 600)
    library, sample = Fingerprints.from_dense(Y), np.arange(0, len(Y), 17)
    expected = tanimoto(Y[sample], Y)
    expected[np.arange(len(sample)), sample] = -1
    order = np.argsort(-expected, axis=1, kind="stable")
    with thread_limit(threads):
        same(gpusim.top_k(library, k=15).indices[sample], order[:, :15])
        found = gpusim.threshold_search(library, threshold=0.65)
    for row, ranked, scores in zip(sample, order, expected, strict=True):
        same(found[row][0], ranked[scores[ranked] >= 0.65])
    assert has_groups(library)


@pytest.mark.parametrize("metric", [Tversky(0.9, 0.1), HUMP])
def test_other_formulas(metric):
    Y = families(4500, 200)
    expected = scores_of(Y[:8], Y, metric)
    hits = gpusim.top_k(Y[:8], library := Fingerprints.from_dense(Y), k=30, metric=metric)
    np.testing.assert_allclose(hits.scores, -np.sort(-expected)[:, :30], atol=1e-12)
    assert has_groups(library)


def test_groups_wait_for_enough_queries_and_only_sparse_rows_get_them(monkeypatch):
    monkeypatch.setattr(groups, "REPAYING_QUERIES", 10)
    Y = families(600, 200)
    sparse, dense = Fingerprints.from_dense(Y), Fingerprints.from_dense(~Y)
    for expected in (False, True):
        for library in (sparse, dense):
            gpusim.top_k(Y[:6], library, k=1)
        assert (has_groups(sparse), has_groups(dense)) == (expected, False)
    same(gpusim.maxmin(sparse, k=40, first=range(30)), gpusim.maxmin(sparse[:], k=40, first=range(30)))


def test_an_entry_has_room_for_every_query_of_a_task():
    from gpusim.accelerators.cpu import search, sieve

    assert search.MAX_TASK_QUERIES << sieve.QUERY_SHIFT < 1 << sieve.LIMIT_SHIFT
