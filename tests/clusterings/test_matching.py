"""The best matching of clusters, against SciPy's assignment solver."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from gpusim import compare_clusterings

from .reference import related_labels


def check_matching(matching, counts):
    assert len(set(matching.rows)) == len(set(matching.columns)) == len(matching)
    np.testing.assert_array_equal(matching.counts, counts[matching.rows, matching.columns])
    assert (matching.counts > 0).all()
    assert matching.counts.sum() == counts[linear_sum_assignment(counts, maximize=True)].sum()


def test_random_tables(kernels, monkeypatch):
    monkeypatch.setattr("gpusim.clusterings.matching.EDGES_PER_STEP", 50)
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = rng.integers(1, 25, 2)
        weights = rng.integers(1, rng.choice([2, 4, 30]), shape) * (rng.random(shape) < rng.random())
        if rng.random() < 0.3:  # every row wants the same columns, which makes the paths long
            weights += np.outer(*(rng.integers(0, 6, length) for length in shape))
        a, b = (np.repeat(grid.ravel(), weights.ravel()) for grid in np.indices(shape))
        check_matching(compare_clusterings(a, b).matching, contingency_matrix(a, b))


def test_sparse_table(xp):
    a, b = related_labels(0, 2000, 700, 500)
    comparison = compare_clusterings(xp.asarray(a), xp.asarray(b))
    assert comparison.table.is_sparse
    check_matching(comparison.matching, contingency_matrix(a, b))
    assert comparison.matching.accuracy == comparison.matching.counts.sum() / 2000
    assert repr(comparison.matching).endswith("\n  …")


def test_the_largest_cell_is_not_always_chosen():
    matching = compare_clusterings(list("aaaaabb"), list("xxxyyxx")).matching
    assert list(matching) == [("a", "y", 2), ("b", "x", 2)]
    assert repr(matching) == "Matching of 2 pairs of clusters, with 57.1% of the items\n  a ↔ y: 2\n  b ↔ x: 2"


def test_noise_is_never_matched():
    matching = compare_clusterings([-1, -1, -1, 4, 4, 4], [0, 0, -1, -1, -1, 0], noise=-1).matching
    assert list(matching) == [(4, 0, 1)]
