"""The B_k curve, against cutting both trees afresh at each k."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from sklearn.metrics import fowlkes_mallows_score

from gpusim import fowlkes_mallows_curve
from gpusim.clusterings import dendrograms

from .reference import host, published_variance

TREE = [[0, 1, 0.1, 2], [2, 3, 0.2, 2], [4, 5, 0.9, 4]]


def cuts_in_row_order(tree):
    """The labels at k = 2, …, n − 1."""
    labels, cuts = np.arange(len(tree) + 1), []
    for step, (left, right, _, _) in enumerate(tree[:-1]):
        labels = np.where((labels == left) | (labels == right), len(tree) + 1 + step, labels)
        cuts.append(labels.tolist())
    return cuts[::-1]


def pairs_within(labels):
    return sum(math.comb(size, 2) for size in Counter(labels).values())


def chain(order):
    """The tree that adds the leaves to one cluster in this order."""
    n, steps = len(order), np.arange(len(order) - 1)
    return np.column_stack([order[1:], np.where(steps, n + steps - 1, order[0]), steps, steps + 2])


def test_matches_cut_tree_and_scikit_learn(xp):
    points = np.random.default_rng(0).random((40, 3))
    trees = linkage(points, "single"), linkage(points, "ward")
    found = fowlkes_mallows_curve(*map(xp.asarray, trees))
    assert host(found.k, xp).tolist() == list(range(2, 40))
    expected = list(map(fowlkes_mallows_score, *(cut_tree(tree).T[-2:0:-1] for tree in trees)))
    np.testing.assert_allclose(host(found.index, xp), expected, rtol=1e-14)


@pytest.mark.parametrize("n", [3, 4, 5, 17, 150])
@pytest.mark.parametrize("methods", [("single", "complete"), ("centroid", "average"), ("ward", "ward")])
def test_ties_and_inversions_follow_the_row_order(kernels, monkeypatch, n, methods):
    monkeypatch.setattr(dendrograms, "MERGES_PER_STEP", 7)
    monkeypatch.setattr(dendrograms, "EXACT_BLOCK", 11)
    rng = np.random.default_rng(n)
    trees = [linkage(rng.integers(0, 4, (n, 3)), method) for method in methods]
    found = fowlkes_mallows_curve(*trees)
    for at, (a, b) in enumerate(zip(*map(cuts_in_row_order, trees), strict=True)):
        root = math.sqrt(pairs_within(a) * pairs_within(b))
        assert found.index[at] == pytest.approx(pairs_within(zip(a, b, strict=True)) / root, rel=1e-14)
        assert found.expected[at] == pytest.approx(root / math.comb(n, 2), rel=1e-14)
        assert found.variance[at] == float(published_variance(Counter(a).values(), Counter(b).values()))


def test_100_000_leaves_in_opposite_chains(monkeypatch):
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    n = 100_000
    found = fowlkes_mallows_curve(chain(np.arange(n)), chain(np.arange(n)[::-1]))
    size = n + 1 - found.k
    shared = np.maximum(2 * size - n, 0)
    np.testing.assert_allclose(found.index, shared * (shared - 1) / (size * (size - 1)), rtol=1e-14)
    assert found.variance[1] == float(published_variance([n - 2, 1, 1], [n - 2, 1, 1]))


def test_a_tree_against_itself_is_exactly_one():
    tree = linkage(np.random.default_rng(0).random((300, 2)), "average")
    assert set(fowlkes_mallows_curve(tree, tree).index) == {1}


@pytest.mark.parametrize("tree", [[], np.empty((0, 4)), [[0, 1, 0.5, 2]]])
def test_fewer_than_three_leaves(kernels, tree):
    found = fowlkes_mallows_curve(tree, tree)
    assert found.k.shape == found.index.shape == found.expected.shape == found.variance.shape == (0,)


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        *[(1, 0, node, "row 1 joins a cluster that is neither") for node in (-1, 5, 2.5, np.nan, np.inf)],
        (1, 0, 1, "row 0 joins a cluster that is joined twice"),
        (1, 0, 3, "row 1 joins a cluster that is joined twice"),
        (2, 3, 3, "row 2 has a size"),
        (0, 3, np.inf, "row 0 has a size"),
        (0, 2, np.nan, "row 0 has a height of NaN"),
    ],
)
def test_a_broken_linkage_is_refused(row, column, value, message):
    tree = np.array(TREE)
    tree[row, column] = value
    with pytest.raises(ValueError, match=f"linkage2 is not a SciPy linkage: {message}"):
        fowlkes_mallows_curve(TREE, tree)


def test_other_shapes_are_refused():
    with pytest.raises(ValueError, match=r"linkage1 must be the \(n − 1, 4\) matrix"):
        fowlkes_mallows_curve([0, 0, 1, 1], TREE)
    with pytest.raises(ValueError, match="linkage1 has 4 leaves and linkage2 has 2"):
        fowlkes_mallows_curve(TREE, TREE[:1])
