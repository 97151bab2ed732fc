import numpy as np
import pytest
from rdkit.SimDivFilters.rdSimDivPickers import LeaderPicker, MaxMinPicker

from gpusim import CountFingerprints, Metric, leader, maxmin
from gpusim.backend import to_host
from gpusim.neighbors import pickers
from tests.oracle import bit_matrix, molecules, random_bits


def plain_maxmin(scores, picks, threshold=np.inf):
    while len(picks) < len(scores):
        nearest = scores[picks].max(axis=0)
        nearest[picks] = np.inf
        if nearest.min() >= threshold:
            break
        picks = [*picks, int(nearest.argmin())]
    return picks


def plain_leader(scores, threshold, first=()):
    picks = list(first)
    for row, similar in enumerate(scores >= threshold):
        if row not in picks and not similar[picks].any():
            picks.append(row)
    return picks


@pytest.mark.parametrize("kind", ["morgan", "maccs", "path"])
def test_equal_rdkit_on_molecules(kernels, kind):
    fps, picker = molecules(kind, 1200), MaxMinPicker()
    assert maxmin(fps, k=150, first=[5, 900]).tolist() == list(picker.LazyBitVectorPick(fps, len(fps), 150, [5, 900]))
    for seed in (0, 42, 2**31 - 1):
        assert maxmin(fps, k=4, seed=seed).tolist() == list(picker.LazyBitVectorPick(fps, len(fps), 4, seed=seed))
    for threshold in (0.35, 0.7):
        expected = LeaderPicker().LazyBitVectorPick(fps, len(fps), 1 - threshold + 1e-9)
        assert leader(fps, threshold=threshold).tolist() == list(expected)


@pytest.fixture(params=["a few", "a collection"])
def first_as(request, monkeypatch):
    monkeypatch.setattr(pickers, "MIN_COLLECTION", 1 if request.param == "a collection" else 10**6)


@pytest.mark.parametrize("threshold", [0.2, 0.5])
def test_adding_to_a_collection_equals_rdkit(kernels, first_as, threshold):
    fps, distance = molecules("morgan", 1200), 1 - threshold + 1e-9
    owned = np.random.default_rng(0).permutation(1200)[:300].tolist()
    expected = LeaderPicker().LazyBitVectorPick(fps, len(fps), distance, firstPicks=owned)
    assert leader(fps, threshold=threshold, first=owned).tolist() == list(expected)
    pick = MaxMinPicker().LazyBitVectorPickWithThreshold
    for k in (310, None):
        expected, _ = pick(fps, len(fps), k or len(fps), distance, owned)
        assert maxmin(fps, k=k, threshold=threshold, first=owned).tolist() == list(expected)
    assert maxmin(fps, threshold=threshold, seed=3).tolist() == list(pick(fps, len(fps), len(fps), distance, seed=3)[0])


def test_collections_and_thresholds_with_ties(engine, first_as):
    X = random_bits(0, 300, 20)
    scores, given = bit_matrix(X, X, "tanimoto"), engine.asarray(X)
    for first, threshold in (([7], 0.5), (range(250, 20, -3), 0.6), (range(299), 1), (range(300), 1), ([9, 2], 0)):
        found = maxmin(given, threshold=threshold, first=first), leader(given, threshold=threshold, first=first)
        assert to_host(found[0]).tolist() == plain_maxmin(scores, list(first), threshold)
        assert to_host(found[1]).tolist() == plain_leader(scores, threshold, first)


def test_a_collection_of_real_vectors(first_as):
    from sklearn.metrics.pairwise import cosine_similarity

    X = np.random.default_rng(1).normal(size=(400, 6))
    scores, options = cosine_similarity(X), {"threshold": 0.8, "first": range(30), "metric": "cosine"}
    assert maxmin(X, **options).tolist() == plain_maxmin(scores, list(range(30)), 0.8)
    assert leader(X, **options).tolist() == plain_leader(scores, 0.8, range(30))


def test_scores_below_zero_and_over_one(kernels, first_as):
    X = random_bits(0, 300, 20).astype(int)
    sizes, metric = X.sum(axis=1), Metric(lambda xy, xx, yy, n: 3 * xy - xx - yy)
    scores = (3 * X @ X.T - sizes - sizes[:, None]).astype(float)
    for threshold in (-2, 4):
        options = {"threshold": threshold, "first": [5, 1, 9], "metric": metric}
        assert maxmin(X, **options).tolist() == plain_maxmin(scores, [5, 1, 9], threshold)
        assert leader(X, **options).tolist() == plain_leader(scores, threshold, [5, 1, 9])


def test_a_collection_of_counts(kernels, first_as):
    X = np.random.default_rng(0).integers(0, 4, (200, 12))
    scores = np.minimum(X[:, None], X).sum(axis=2) / np.maximum(X[:, None], X).sum(axis=2)
    counts, options = CountFingerprints.from_dense(X), {"threshold": 0.65, "first": range(20)}
    assert maxmin(counts, **options).tolist() == plain_maxmin(scores, list(range(20)), 0.65)
    assert leader(counts, **options).tolist() == plain_leader(scores, 0.65, range(20))


def test_a_pick_on_the_cutoff_is_not_made():
    X = np.arange(10) < np.array([[10], [3]])
    assert maxmin(X, threshold=1 - 0.7, first=0).tolist() == leader(X, threshold=1 - 0.7, first=0).tolist() == [0]


@pytest.mark.parametrize("picker", [leader, maxmin])
def test_progress_with_a_collection(first_as, picker):
    done = []
    picker(random_bits(0, 600, 64), threshold=0.5, first=range(100), progress=done.append)
    assert done == sorted(done)
    assert done[0] < 1 == done[-1]


def test_maxmin_needs_somewhere_to_stop():
    with pytest.raises(TypeError, match="needs k, threshold or both"):
        maxmin(np.eye(3))


@pytest.mark.parametrize("metric", ["tanimoto", "modified_tanimoto"])
def test_duplicates_and_empty_rows(engine, metric):
    X = random_bits(0, 300, 20)
    scores, given = bit_matrix(X, X, metric), engine.asarray(X)
    picks = maxmin(given, k=1000, first=7, metric=metric)
    assert isinstance(picks, engine.ndarray)
    assert to_host(picks).tolist() == plain_maxmin(scores, [7])
    for threshold in (0, 0.5, 1):
        assert to_host(leader(given, threshold=threshold, metric=metric)).tolist() == plain_leader(scores, threshold)


def test_real_vectors(engine):
    from sklearn.metrics.pairwise import cosine_similarity

    random = np.random.default_rng(1)
    distinct, rows = random.normal(size=(150, 6)).astype(np.float32), random.integers(150, size=400)
    scores = cosine_similarity(distinct.astype(float))
    np.fill_diagonal(scores, 1)
    scores, X = scores[rows][:, rows], engine.asarray(distinct[rows])
    assert to_host(maxmin(X, k=400, first=[3], metric="cosine")).tolist() == plain_maxmin(scores, [3])
    for threshold in (0.6, 1):
        assert to_host(leader(X, threshold=threshold, metric="cosine")).tolist() == plain_leader(scores, threshold)


def test_nothing_to_pick(engine):
    none = engine.zeros((0, 3))
    assert maxmin(none, k=3).shape == leader(none, threshold=0.5).shape == maxmin(engine.eye(3), k=0).shape == (0,)


def test_the_first_pick_is_random_without_a_seed():
    assert len({int(maxmin(np.eye(50), k=1)[0]) for _ in range(12)}) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"first": [-1]}, "first holds -1"),
        ({"first": [3]}, "first holds 3"),
        ({"first": [1, 1]}, "twice"),
        ({"first": [0, 1, 2]}, "k is 2"),
        ({"first": [0.5]}, "row index"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_maxmin_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        maxmin(np.eye(3), k=2, **arguments)


def test_errors_name_the_users_row():
    X = np.random.default_rng(3).random((500, 3))
    X[321, 1] = np.nan
    for call in (lambda: leader(X, threshold=0.99), lambda: maxmin(X, k=2, first=0)):
        with pytest.raises(ValueError, match="X has NaN or infinity in row 321"):
            call()
