"""Matched objects, against SciPy's assignment solver and against values that StarDist gave."""

import pickle

import numpy as np
import pytest

from gpusim import compare_clusterings

from .segmentations import check_against_scipy, segmentations

# stardist.matching.matching of StarDist 0.9.2: tp, fp, fn, precision, recall, f1, accuracy, panoptic_quality.
FLAT, DEEP = (0, 60, (96, 128)), (1, 40, (16, 24, 32))
STARDIST = [
    (FLAT, 0, [60, 1, 0, 0.983607, 1, 0.991736, 0.983607, 0.501782]),
    (FLAT, 0.1, [55, 6, 5, 0.901639, 0.916667, 0.909091, 0.833333, 0.501782]),
    (FLAT, 0.3, [53, 8, 7, 0.868852, 0.883333, 0.876033, 0.779412, 0.495242]),
    (FLAT, 0.5, [34, 27, 26, 0.557377, 0.566667, 0.561983, 0.390805, 0.36769]),
    (FLAT, 0.75, [5, 56, 55, 0.081967, 0.083333, 0.082645, 0.043103, 0.067009]),
    (DEEP, 0, [40, 1, 0, 0.97561, 1, 0.987654, 0.97561, 0.378707]),
    (DEEP, 0.1, [34, 7, 6, 0.829268, 0.85, 0.839506, 0.723404, 0.375207]),
    (DEEP, 0.3, [27, 14, 13, 0.658537, 0.675, 0.666667, 0.5, 0.332673]),
    (DEEP, 0.5, [11, 30, 29, 0.268293, 0.275, 0.271605, 0.157143, 0.16711]),
    (DEEP, 0.75, [1, 40, 39, 0.02439, 0.025, 0.024691, 0.0125, 0.020085]),
]


@pytest.mark.parametrize(("images", "threshold", "expected"), STARDIST)
def test_values_are_stardists(xp, images, threshold, expected):
    found = compare_clusterings(*map(xp.asarray, segmentations(*images))).instances(threshold)
    assert list(found.scores().values()) == pytest.approx(expected, abs=1e-6)
    assert list(map(type, found.scores().values())) == [int] * 3 + [float] * 5


def test_small_random_labels(kernels):
    rng = np.random.default_rng(0)
    for _ in range(300):
        a, b = rng.integers(0, rng.integers(1, 9, (2, 1)), (2, rng.integers(1, 30)))
        comparison = compare_clusterings(a, b)
        for threshold in (0, 0.05, 0.2, 0.25, 0.5, 1):
            check_against_scipy(comparison.instances(threshold), a, b, threshold)


@pytest.mark.parametrize("threshold", [0.05, 0.5])
def test_a_sparse_table_of_scattered_labels(xp, small_steps, threshold):
    a, b = (image.astype(np.int64) * 10**9 for image in segmentations(2, 400, (120, 150)))
    comparison = compare_clusterings(xp.asarray(a), xp.asarray(b))
    assert comparison.table.is_sparse
    check_against_scipy(comparison.instances(threshold), a, b, threshold)


def test_more_pairs_win_over_a_greater_total():
    a, b = np.repeat([[1, 1, 2], [8, 7, 7]], [2, 16, 2], axis=1)
    assert list(compare_clusterings(a, b).instances(0.1)) == [(1, 8, 1 / 9), (2, 7, 1 / 9)]
    assert list(compare_clusterings(a, b).instances(0.2)) == [(1, 7, 0.8)]


def test_an_objects_size_includes_the_other_sides_background():
    a, b = [1, 1, 1, 1, 0, 0, 0], [0, 0, 0, 5, 5, 5, 5]
    assert list(compare_clusterings(a, b).instances(0.1)) == [(1, 5, 1 / 7)]
    assert len(compare_clusterings(a, b).instances()) == 0
    with pytest.raises(ValueError, match=r"ignore=0 has cut from each object .* leave out ignore="):
        compare_clusterings(a, b, ignore=0).instances()


def test_another_ignored_label_is_a_void_region():
    found = compare_clusterings([1, 1, 255, 255, 255, 0], [4, 4, 4, 4, 9, 0], ignore=255).instances()
    assert (list(found), found.false_positives) == ([(1, 4, 1)], 0)


@pytest.mark.parametrize(
    ("threshold", "shared"), [(np.arange(0.5, 1, 0.05)[-1], 19), (1 - 0.7, 6), (np.float32(0.6), 12), (1, 20)]
)
def test_the_threshold_is_inclusive_within_its_rounding(threshold, shared):
    found = [compare_clusterings([1] * 20, np.arange(20) < n).instances(threshold) for n in (shared, shared - 1)]
    assert list(map(len, found)) == [1, 0]


@pytest.mark.parametrize(
    ("a", "b", "counts"),
    [([0, 0, 0], [1, 2, 0], [0, 2, 0]), ([1, 2, 0], [0, 0, 0], [0, 0, 2]), ([0], [0], [0, 0, 0]), ([], [], [0, 0, 0])],
)
@pytest.mark.parametrize("threshold", [0, 0.5])
def test_an_empty_side_gives_counts(xp, a, b, counts, threshold):
    found = compare_clusterings(xp.asarray(a), xp.asarray(b)).instances(threshold)
    assert list(found.scores().values()) == [*counts, 0, 0, 0, 0, 0]
    assert list(pickle.loads(pickle.dumps(found))) == []


def test_other_backgrounds():
    comparison = compare_clusterings(list("--xxy"), list("--ppp"))
    assert list(comparison.instances(background="-")) == [("x", "p", 2 / 3)]
    assert list(comparison.instances(background=None)) == [("-", "-", 1), ("x", "p", 2 / 3)]
    assert list(compare_clusterings([-1, 0, 0], [-1, -1, 0], noise=-1).instances(background=-1)) == [(0, 0, 0.5)]
    with pytest.raises(TypeError, match="background=0 cannot be a label, since those are strings"):
        comparison.instances()


def test_a_list_of_clusters_leaves_its_background_out():
    found = compare_clusterings([[1, 2], [], [4]], [0, 3, 3, 3, 0]).instances()
    assert (list(found), found.false_negatives, found.false_positives) == ([(0, 3, 2 / 3)], 1, 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threshold": 50}, ValueError, "from 0 to 1, but is 50"),
        ({"threshold": float("nan")}, ValueError, "from 0 to 1"),
        ({"threshold": [0.5, 0.75]}, TypeError, "threshold must be one number"),
        ({"background": [0, 1]}, TypeError, "background must be one label"),
        ({"background": "0"}, TypeError, "background='0' is not the label 0"),
        ({}, ValueError, r"does not take noise=; pass that label as instances\(background=\)"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        compare_clusterings([0, 1, -1], [0, 1, 1], noise=-1).instances(**options)
