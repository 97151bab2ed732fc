import pickle
import sys
from itertools import combinations, product

import numpy as np
import pytest
from rdkit import DataStructs
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity

import gpusim
from gpusim import split
from gpusim.backend import to_host
from gpusim.neighbors.graph import Graph
from gpusim.neighbors.splits.recombine import recombine
from gpusim.neighbors.splits.separator import Problem
from gpusim.neighbors.splits.shares import most_kept
from gpusim.runtime.threads import thread_limit

from ..oracle import bit_matrix, molecules, random_bits


def check(found, similar, sizes=(0.8, 0.2)):
    """Everything that a split promises. Returns the number of rows dropped."""
    parts, dropped = list(map(to_host, found.parts)), to_host(found.dropped)
    assert sorted(np.concatenate([*parts, dropped]).tolist()) == list(range(len(similar)))
    assert all((np.diff(rows) > 0).all() for rows in (*parts, dropped))
    assert not any(similar[np.ix_(a, b)].any() for a, b in combinations(parts, 2))
    counts = np.array(list(map(len, parts)))
    assert counts.all()
    assert (abs(counts / counts.sum() - np.divide(sizes, sum(sizes))) <= 0.02).all()
    return len(dropped)


def as_rows(similar):
    """Bits that share a feature just where the graph has an edge."""
    edges = np.argwhere(np.triu(similar, 1))
    return np.hstack([np.eye(len(similar), dtype=bool), (np.arange(len(similar))[:, None, None] == edges).any(axis=2)])


def listed(found):
    return [to_host(rows).tolist() for rows in found.parts]


@pytest.fixture(scope="module")
def nci():
    vectors = molecules("morgan", 1000)
    scores = np.array([DataStructs.BulkTanimotoSimilarity(one, vectors) for one in vectors])
    return gpusim.Fingerprints.from_rdkit(vectors), scores


@pytest.mark.parametrize("sizes", [(0.8, 0.2), (0.2, 0.8), (80, 10, 10), [1] * 5, (0.99, 0.01)])
def test_molecules(nci, sizes):
    X, scores = nci
    assert np.bincount(gpusim.components(X, threshold=0.25)).max() > 0.85 * len(X)
    dropped = check(split(X, threshold=0.25, sizes=sizes), scores >= 0.25, sizes)
    assert dropped < (1 - max(sizes) / sum(sizes)) * len(X) / 2


def test_a_seed_repeats_on_every_engine_and_from_neighbors(engine, monkeypatch):
    X = np.random.default_rng(0).random((120, 40)) < 0.3
    found = split(engine.asarray(X), threshold=0.35, seed=3)
    assert all(isinstance(rows, engine.ndarray) for rows in (*found.parts, found.dropped, *found.folds[0]))
    assert check(found, bit_matrix(X, X, "tanimoto") >= 0.35)
    neighbors = gpusim.threshold_search(engine.asarray(X), threshold=0.3)
    assert listed(split(neighbors, threshold=0.35, seed=3)) == listed(found)
    monkeypatch.setenv("GPUSIM_ENGINE", "gemm")
    with thread_limit(1):
        assert listed(split(X, threshold=0.35, seed=3, device="cpu")) == listed(found)


@pytest.mark.parametrize("threshold", [0.25, 0.6])
def test_another_seed_gives_another_split(nci, threshold):
    assert len({str(listed(split(nci[0], threshold=threshold, seed=seed))) for seed in range(4)}) == 4


def test_small_components_are_dealt_out_exactly(nci):
    X, scores = nci[0][:900], nci[1][:900, :900]
    found = split(X, threshold=0.6, sizes=(7, 2, 1))
    assert check(found, scores >= 0.6, (7, 2, 1)) == 0
    assert list(map(len, found.parts)) == [630, 180, 90]


def test_counts_and_reals(xp):
    random = np.random.default_rng(0)
    counts, reals = random.poisson(0.7, (120, 10)), random.normal(size=(120, 4))
    scores = np.minimum(counts[:, None], counts).sum(axis=2) / np.maximum(counts[:, None], counts).sum(axis=2).clip(1)
    assert check(split(gpusim.CountFingerprints.from_dense(xp.asarray(counts)), threshold=0.5), scores >= 0.5) < 30
    assert check(split(xp.asarray(reals), threshold=0.85, metric="cosine"), cosine_similarity(reals) >= 0.85) < 30


def test_euclidean_and_dot(xp):
    X = np.random.default_rng(0).normal(size=(120, 3))
    assert 0 < check(split(xp.asarray(X), threshold=1.2, metric="euclidean"), cdist(X, X) <= 1.2) < 30
    assert 0 < check(split(xp.asarray(X), threshold=1.5, metric="dot"), X @ X.T >= 1.5) < 30
    with pytest.raises(ValueError, match=r"cannot be split.*Lower the threshold"):
        split(xp.asarray(X), threshold=100, metric="euclidean")


def test_it_drops_the_hub_rather_than_its_many_neighbours():
    similar = np.kron(np.eye(5), np.ones((21, 21)))[:101, :101] > 0  # five cliques
    similar[100], similar[:, 100] = True, True
    found = split(as_rows(similar), threshold=1e-6, sizes=(84, 16))
    assert found.dropped.tolist() == [100]


def test_a_grid_is_cut_across_its_narrow_side():
    x, y = np.divmod(np.arange(60 * 5), 5)
    similar = abs(x[:, None] - x) + abs(y[:, None] - y) <= 1
    assert check(split(as_rows(similar), threshold=1e-6, sizes=(1, 1)), similar, (1, 1)) == 5


@pytest.mark.parametrize("seed", range(30))
def test_small_graphs_against_every_possible_split(seed, capfd):
    random, n, sizes = np.random.default_rng(seed), 9, [(1, 1), (2, 1), (4, 1)][seed % 3]
    similar = np.triu(random.random((n, n)) < random.uniform(0.1, 0.6), 1)
    similar |= similar.T
    a, b = (np.array(list(product(range(3), repeat=n))) == part for part in (0, 1))
    is_valid = ~((a @ similar) & b).any(axis=1) & (a.sum(axis=1) * sizes[1] == b.sum(axis=1) * sizes[0])
    if most := (a | b)[is_valid].sum(axis=1).max():
        assert check(split(as_rows(similar), threshold=1e-6, sizes=sizes), similar, sizes) == n - most
    else:
        with pytest.raises(ValueError, match="too much alike"):
            split(as_rows(similar), threshold=1e-6, sizes=sizes)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(8))
def test_families_with_copies_and_empty_rows(seed, capfd):
    random = np.random.default_rng(seed)
    X = random_bits(seed, 200, 64)[random.zipf(1.1, 1200) % 200]
    sizes = random.integers(1, 6, 2 + seed % 3).tolist()
    check(split(X, threshold=0.7, sizes=sizes, seed=seed), bit_matrix(X, X, "tanimoto") >= 0.7, sizes)
    assert capfd.readouterr() == ("", "")


def test_recombining_takes_the_cheap_piece_of_each_cut():
    # A clique of 24, and four cliques of 3 that hang on 1, 4, 1 and 4 of its nodes. Each cut has a cheap and a dear
    # one.
    similar = block_diag(np.ones((24, 24)), *[np.ones((3, 3))] * 4) - np.eye(36)
    for piece, holders in zip(range(24, 36, 3), ([0], [1, 2, 3, 4], [5], [6, 7, 8, 9]), strict=True):
        similar[piece, holders] = similar[holders, piece] = 1
    matrix, cuts = csr_array(similar), np.zeros((2, 36), np.int32)
    cuts[0, 24:30] = cuts[1, 30:] = 1
    bounds = np.array([[0.78, 0.18], [0.82, 0.22]])
    parts = recombine(Problem(Graph(matrix.indptr, matrix.indices), np.ones(36, np.int64), 0, *bounds), list(cuts))
    assert np.flatnonzero(parts == 1).tolist() == [24, 25, 26, 30, 31, 32]
    assert np.flatnonzero(parts == 2).tolist() == [0, 5]


def test_equal_rows_are_dropped_for_the_shares_without_their_pairs():
    found = split(np.repeat(np.eye(2, 3), 50_000, axis=0), threshold=0.5)
    assert list(map(len, found.parts)) == [50_000, int(50_000 * 0.22 / 0.78)]
    assert [len(set(rows // 50_000)) for rows in found.parts] == [1, 1]


def test_the_most_rows_that_have_the_shares():
    random = np.random.default_rng(0)
    for _ in range(30):
        counts, shares = random.integers(0, 25, 3), random.dirichlet([3] * 3)
        every = np.indices(counts).reshape(3, -1).T + 1
        fits = every[(abs(every / every.sum(axis=1, keepdims=True) - shares) <= 0.02).all(axis=1)]
        found = most_kept(counts, shares, counts.sum())
        assert not len(fits) if found is None else found.tolist() in fits[fits.sum(1) == fits.sum(1).max()].tolist()


def test_folds(nci):
    found = pickle.loads(pickle.dumps(split(nci[0], threshold=0.3, sizes=[1] * 3)))
    kept = set(range(len(nci[0]))) - set(found.dropped)
    assert [(train.tolist(), test.tolist()) for train, test in found.folds] == [
        (sorted(kept - set(test)), test) for test in listed(found)
    ]


def test_progress(nci):
    done = []
    split(nci[0], threshold=0.25, progress=done.append)
    assert done == sorted(done)
    assert any(0.6 < share < 0.9 for share in done)
    assert done[-1] == 1


@pytest.mark.parametrize(
    ("X", "options", "error", "message"),
    [
        (np.ones((50, 8)), {}, ValueError, "cannot be split: every pair of them reaches 0.5. Raise"),
        (np.ones((100_000, 8)), {}, ValueError, "cannot be split"),
        (np.eye(50, 60), {"threshold": 0}, ValueError, "cannot be split"),
        (np.repeat(np.eye(2, 3), 30, axis=0), {"sizes": [1] * 3}, ValueError, "found no 3 parts.*too much alike"),
        (np.eye(4, 5), {}, ValueError, "4 rows, too few for 2 parts within 0.02 of the shares 0.8, 0.2"),
        (np.eye(0, 5), {}, ValueError, "0 rows, too few"),
        (np.eye(9, 10), {"sizes": 0.2}, TypeError, "two or more numbers"),
        (np.eye(9, 10), {"sizes": "80,20"}, TypeError, "two or more numbers"),
        (np.eye(9, 10), {"sizes": (1, 0)}, ValueError, "positive"),
        (np.eye(9, 10), {"sizes": (1, np.nan)}, ValueError, "positive"),
        (np.eye(9, 10), {"sizes": (0.8, 0.1)}, ValueError, "add up to 0.9"),
        (np.eye(9, 10), {"sizes": (0.8, 0.3)}, ValueError, "add up to 1.1"),
        (np.eye(9, 10), {"seed": -1}, ValueError, "seed must not be negative"),
        (np.eye(9, 10), {"metric": gpusim.Tversky(1, 0)}, ValueError, "split needs a symmetric metric"),
    ],
)
def test_errors(X, options, error, message):
    with pytest.raises(error, match=message):
        split(X, **{"threshold": 0.5, **options})


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(ImportError, match=r"gpusim\[split\]"):
        split(np.eye(9, 10), threshold=0.5)
