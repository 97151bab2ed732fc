"""Every score against exact arithmetic and scikit-learn, and at its limits."""

import math
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from sklearn import metrics

from gpusim import compare_clusterings, fowles_mallows_index
from gpusim.clusterings import SCORES, Comparison, Table
from gpusim.clusterings.table import Margin

from .reference import cell_counts, exact_scores, published_variance, related_labels

SKLEARN = ["fowlkes_mallows", "rand", "adjusted_rand", "mutual_info", "normalized_mutual_info"]
SKLEARN += ["adjusted_mutual_info", "homogeneity", "completeness", "v_measure"]
BEST_IS_ONE = [name for name in SCORES if name not in ("mutual_info", "variation_of_information")]
BEST_IS_ONE = [name for name in BEST_IS_ONE if not name.startswith("fowlkes_mallows_")]


def comparison_of(counts):
    """The comparison of a table with more items than a test could list."""
    counts = np.array(counts)
    rows, columns = (Margin(np.arange(counts.shape[1 - axis]), counts.sum(axis)) for axis in (1, 0))
    return Comparison(Table(rows, columns, int(counts.sum()), counts))


def test_small_random_clusterings_match_exact_arithmetic(xp):
    rng = np.random.default_rng(0)
    for seed in range(150):
        n = int(rng.choice([1, 2, 3, 4, 5, 8, 30, 120]))
        a, b = related_labels(seed, n, *rng.choice([1, 2, 3, 7, 50, 1000], 2))
        found = compare_clusterings(xp.asarray(a), xp.asarray(b)).scores()
        assert found == pytest.approx(exact_scores(cell_counts(a, b)), rel=1e-12, abs=1e-13), (a, b)
        assert {type(value) for value in found.values()} == {float}


@pytest.mark.parametrize(("n", "rows", "columns"), [(20_000, 3, 2), (20_000, 40, 60), (3000, 900, 500)])
def test_scores_match_scikit_learn(xp, n, rows, columns):
    a, b = related_labels(n, n, rows, columns)
    comparison = compare_clusterings(xp.asarray(a), xp.asarray(b))
    for name in SKLEARN:
        assert getattr(comparison, name) == pytest.approx(getattr(metrics, f"{name}_score")(a, b), rel=1e-9)
    (neither, only_b), (only_a, both) = metrics.pair_confusion_matrix(a, b) // 2
    assert comparison.pair_counts == (both, only_a, only_b, neither)


def test_chance_correction_of_large_clusters_loses_no_tail(monkeypatch):
    monkeypatch.setattr("gpusim.clusterings.scores.PAIRS_PER_TASK", 2)
    counts = [[500, 90, 3], [200, 410, 0], [7, 30, 60]]
    cells = {(row, column): m for row, line in enumerate(counts) for column, m in enumerate(line) if m}
    assert comparison_of(counts).scores() == pytest.approx(exact_scores(cells), rel=1e-13, abs=0)


def test_nearly_all_singletons_keep_their_precision():
    a, b = np.arange(300_000), np.arange(300_000)
    a[1], a[3], b[1] = 0, 2, 0
    # The cells' sum of m·log(m) is 2·log(2) for each pair in both, so the score is the adjusted Rand index.
    chance = Fraction(2, math.comb(len(a), 2))
    expected = float((1 - chance) / (Fraction(3, 2) - chance))
    assert compare_clusterings(a, b).adjusted_mutual_info == pytest.approx(expected, rel=1e-14, abs=0)


def test_nearly_one_cluster_keeps_its_precision():
    # One outlier on each side: they coincide with chance 1/n, which gives 1, and the mean must be 0.
    n = 10**8
    assert comparison_of([[n - 2, 1], [1, 0]]).adjusted_mutual_info == pytest.approx(-1 / (n - 1), abs=1e-15)


def test_pair_counts_do_not_overflow(xp):
    items = xp.arange(200_000, dtype=np.int32)
    comparison = compare_clusterings(items // 100_000, items // 50_000)
    assert comparison.fowlkes_mallows == pytest.approx(math.sqrt(49999 / 99999), rel=1e-15, abs=0)
    assert comparison.adjusted_rand == 199996 / 399995


def test_pair_counts_are_exact_past_64_bits():
    m = 10**10 + 1
    comparison = comparison_of([[m, m, 0], [0, 0, m]])
    assert comparison.pair_counts == (3 * math.comb(m, 2), m * m, 0, 2 * m * m)
    assert comparison.fowlkes_mallows_variance == float(published_variance([2 * m, m], [m, m, m]))


@pytest.mark.parametrize(
    "labels", [[], [5], [5, 5], [0] * 9, range(9), range(30_000), related_labels(0, 999, 70)[0]], ids=len
)
def test_equal_partitions_score_exactly_one(xp, labels):
    labels = xp.asarray(np.array(labels, np.int64))
    scores = compare_clusterings(labels, 7 - 3 * labels).scores()
    assert {name: scores[name] for name in BEST_IS_ONE} == dict.fromkeys(BEST_IS_ONE, 1.0)
    assert scores["variation_of_information"] == 0


@pytest.mark.parametrize("n", [2, 10, 50_000])
def test_singletons_against_pairs(xp, n):
    comparison = compare_clusterings(xp.arange(n), xp.arange(n) // 2)
    assert comparison.fowlkes_mallows == comparison.adjusted_mutual_info == comparison.adjusted_rand == 0
    assert comparison.completeness == 1


def test_chance_moments_are_those_of_all_permutations():
    a, b = [0, 0, 0, 1, 1, 1, 2], [0, 0, 0, 0, 1, 1, 2]
    comparison = compare_clusterings(a, b)
    assert comparison.fowlkes_mallows_expected == pytest.approx(math.sqrt(168) / 42, rel=1e-15, abs=0)
    assert comparison.fowlkes_mallows_variance == 16 / 735
    shuffled = [compare_clusterings(a, order) for order in set(permutations(b))]
    indices = [other.fowlkes_mallows for other in shuffled]
    assert (np.mean(indices), np.var(indices)) == pytest.approx((math.sqrt(168) / 42, 16 / 735))
    for name in ("adjusted_fowlkes_mallows", "adjusted_rand", "adjusted_mutual_info"):
        assert np.mean([getattr(other, name) for other in shuffled]) == pytest.approx(0, abs=1e-14)


def test_swapping_the_sides_changes_no_bit():
    for seed in range(10):
        a, b = related_labels(seed, 2000, 90, 40)
        swapped = compare_clusterings(b, a).scores()
        swapped["homogeneity"], swapped["completeness"] = swapped["completeness"], swapped["homogeneity"]
        assert swapped == compare_clusterings(a, b).scores()


@pytest.mark.parametrize("clusters", [2, 12, 3000])
def test_noise_items_are_singletons(xp, clusters):
    a, b = (labels - 1 for labels in related_labels(clusters, 4000, clusters))
    apart = [np.where(labels == -1, -1 - np.arange(4000), labels) for labels in (a, b)]
    comparison = compare_clusterings(xp.asarray(a), xp.asarray(b), noise=-1)
    assert comparison.scores() == compare_clusterings(*apart).scores()
    assert comparison.table.row_labels[0] == -1
    found = fowles_mallows_index(xp.asarray(a), xp.asarray(b), noise=-1)
    assert found == pytest.approx(metrics.fowlkes_mallows_score(*apart))


@pytest.mark.parametrize(
    ("labels", "noise", "pairs"),
    [
        (["x", "x", "none", "none"], "none", 1),
        ([0.0, 0.0, -1.0, -1.0], np.int8(-1), 1),
        (np.array([0, 0, 255, 255], np.uint8), -1, 2),
        ([0, 0, 2**60 + 1, 2**60 + 1], 2.0**60, 2),
        ([0, 0, 1, 1], 0, 1),
        (["x", "x", -1, -1], -1, 1),
        ([[0, 1], [2, 3]], 0, 2),
    ],
)
def test_noise_is_the_label_that_equals_it(labels, noise, pairs):
    assert compare_clusterings(labels, labels, noise=noise).pair_counts.both == pairs


def test_summary_names_what_is_not_clustered():
    summary = str(compare_clusterings([0, 0, 0, -1, -1], [[0, 1]], noise=-1))
    assert summary.startswith("Comparison of 5 items: 1 cluster and 2 noise against 1 cluster (3 left out)\n")
    assert len(summary.splitlines()) == 1 + len(SCORES)
