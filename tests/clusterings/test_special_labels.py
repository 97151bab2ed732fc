"""`ignore`, `noise`, and the scores of single labels."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import f1_score, fowlkes_mallows_score, jaccard_score, recall_score
from sklearn.metrics.cluster import contingency_matrix

from gpusim import Metric, Tversky, compare_clusterings, fowlkes_mallows_index
from gpusim.clusterings.table import margins

from .reference import as_groups, host, related_labels, table_counts


def check_same(found, expected):
    assert repr(found) == repr(expected)
    assert found.scores() == expected.scores()
    assert table_counts(found.table) == table_counts(expected.table)
    for ours, theirs in zip(margins(found.table), margins(expected.table), strict=True):
        assert (ours.labels.tolist(), ours.sizes.tolist()) == (theirs.labels.tolist(), theirs.sizes.tolist())
    assert (list(found.matching), found.matching.accuracy) == (list(expected.matching), expected.matching.accuracy)


@pytest.mark.parametrize("clusters", [4, 900])
def test_ignored_items_are_dropped_from_both(xp, clusters):
    a, b = related_labels(0, 1500, clusters)
    kept = (a != 0) & (b != 0)
    found = compare_clusterings(xp.asarray(a), xp.asarray(b), ignore=0, noise=2)
    check_same(found, compare_clusterings(a[kept], b[kept], noise=2))
    np.testing.assert_array_equal(host(found.table.toarray(), xp), contingency_matrix(a[kept], b[kept]))
    expected = fowlkes_mallows_score(a[kept], b[kept])
    assert fowlkes_mallows_index(xp.asarray(a), xp.asarray(b), ignore=0) == pytest.approx(expected)


def test_ignoring_equals_filtering_on_small_random_cases():
    rng = np.random.default_rng(0)
    for _ in range(200):
        a, b = rng.integers(0, rng.integers(1, 5, (2, 1)), (2, rng.integers(9)))
        ignore, noise = rng.integers(0, 4, 2)
        kept = (a != ignore) & (b != ignore)
        check_same(
            compare_clusterings(a, b, ignore=ignore, noise=noise), compare_clusterings(a[kept], b[kept], noise=noise)
        )


def test_ignoring_beside_a_list_of_clusters():
    found = compare_clusterings([[0, 1, 2], [3], [4, 5]], list("x-x-yy-y"), ignore="-")
    check_same(found, compare_clusterings([[0, 1], [], [2, 3]], list("xxyyy")))
    with pytest.raises(ValueError, match="lists of clusters have none"):
        compare_clusterings([[0], [1]], [[0, 1]], ignore=0)


@pytest.mark.parametrize("option", ["noise", "ignore"])
@pytest.mark.parametrize(
    ("a", "b", "label", "message"),
    [
        ([0, -1], [0, 0], "-1", "='-1' is not the label -1"),
        ([0, 1], [0.5, 0.5], "none", "='none' cannot be a label, since those are numbers"),
        (np.array(["x", "-1"]), ["x", "y"], -1, "=-1 is not the label '-1'"),
        (["x", "-1"], [0, -1], -1, "=-1 is not the label '-1'"),
        (["x", "y"], [[0, 1]], -1, "=-1 cannot be a label, since those are strings"),
        (np.array([b"x", b"y"]), np.array([b"x", b"y"]), "x", "='x' cannot be a label, since those are bytes"),
        ([0, 1], [0, 1], [0, 1], " must be one label"),
    ],
)
def test_a_label_of_the_wrong_type_is_refused(option, a, b, label, message):
    with pytest.raises(TypeError, match=option + message):
        compare_clusterings(a, b, **{option: label})


@pytest.mark.parametrize("option", ["noise", "ignore"])
def test_an_absent_label_of_the_right_type_changes_nothing(option):
    a, b = list("xxy"), [0, 1, 1]
    for label in (-1, "none"):
        check_same(compare_clusterings(a, b, **{option: label}), compare_clusterings(a, b))


def test_a_zero_dimensional_array_is_a_label(xp):
    labels = xp.asarray([0, 0, 1, 1, 2, 2, 2])
    assert compare_clusterings(labels, labels, noise=labels.min(), ignore=labels.max()).pair_counts == (1, 0, 0, 5)


def test_noise_and_left_out_items_match_as_singletons():
    assert compare_clusterings([0, 0, 0, 1], [0, 0, 0, 1], noise=0).matching.accuracy == 1
    rng = np.random.default_rng(0)
    for _ in range(300):
        n = rng.integers(1, 15)
        a, b = rng.integers(0, rng.integers(2, 6, (2, 1)), (2, n))
        counts = contingency_matrix(*(np.where(labels, labels, -1 - np.arange(n)) for labels in (a, b)))
        expected = counts[linear_sum_assignment(counts, maximize=True)].sum() / n
        assert compare_clusterings(a, b, noise=0).matching.accuracy == expected
        assert compare_clusterings([[], *as_groups(a)[int(0 in a) :]], b, noise=0).matching.accuracy == expected


@pytest.mark.parametrize("clusters", [6, 700])
@pytest.mark.parametrize(
    ("metric", "peer"), [("dice", f1_score), ("tanimoto", jaccard_score), (Tversky(1, 0), recall_score)]
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_by_label_against_scikit_learn(xp, clusters, metric, peer):
    a, b = related_labels(0, 900, clusters, clusters - 2)
    found = compare_clusterings(xp.asarray(a), xp.asarray(b)).by_label(metric)
    assert list(found) == np.union1d(a, b).tolist()
    np.testing.assert_allclose(list(found.values()), peer(a, b, average=None, zero_division=0), rtol=1e-14)


def test_by_label_with_a_users_formula():
    comparison = compare_clusterings([0, 0, 1, 1], [0, 1, 1, 1])
    assert comparison.by_label(Metric(lambda xy, xx, yy, n: (xy - yy) / n)) == {0: 0, 1: -0.25}
    with pytest.raises(ValueError, match="infinite or NaN"):
        comparison.by_label(Metric(lambda xy, xx, yy, n: xy / (xx - 2)))


def test_by_label_of_other_labels():
    assert compare_clusterings(["x", 1, 1], [1.0, 1.0, "1"]).by_label() == {1: 0.5, "1": 0, "x": 0}
    assert compare_clusterings([0, 1, 1, 9], [0, 0, 1, 1], ignore=9).by_label() == {0: 2 / 3, 1: 2 / 3}
    assert compare_clusterings([0, 0], [1, 1]).by_label("modified_tanimoto") == {0: 0, 1: 0}
    assert compare_clusterings([], []).by_label() == {}


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (["0", "1"], [0, 1], TypeError, "are (strings|numbers) .* so none can match"),
        (np.array([b"x", b"y"]), ["x", "y"], TypeError, "bytes.* so none can match"),
        ([[0], [1]], ["x", "y"], TypeError, "so none can match"),
        (["1", "none"], [1, "none"], TypeError, "one side has the label '1' and the other has that number"),
        ([1.0, 2], [0.988, 1.976], ValueError, "only one side has the label 0.988"),
        ([0, 1, 2], [0, 0.988, 1.976], ValueError, "only one side has the label 0.988"),
        ([0, 1, 1], [0, 0.5, 1], ValueError, "only one side has the label 0.5"),
        (["x", 1], ["x", 0.988], ValueError, "only one side has the label 0.988"),
        ([0.5, 0.1], np.float32([0.5, 0.1]), ValueError, "only one side has the label 0.1000"),
        (np.uint8([0, 255]), [False, True], ValueError, r"the label 255, which no boolean can match; pass [ab] > 0"),
    ],
)
def test_labels_that_cannot_match_are_refused(a, b, error, message):
    for sides in ((a, b), (b, a)):
        comparison = compare_clusterings(*sides)
        assert comparison.n_items == len(a)
        with pytest.raises(error, match=message):
            comparison.by_label()


def test_labels_that_could_match_but_do_not_score_zero():
    assert compare_clusterings([0.5, 0.5, 1.5], [0.5, 0.5, 2.5]).by_label() == {0.5: 1, 1.5: 0, 2.5: 0}
    assert compare_clusterings(["1", "x"], ["1.0", "x"]).by_label() == {"1": 0, "1.0": 0, "x": 1}
    assert compare_clusterings([False, False], [1.0, 1.0]).by_label() == {0: 0, 1: 0}
