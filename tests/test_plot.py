import io
import tracemalloc

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist

from gpusim import Fingerprints, plot, split
from gpusim.clusterings import compare_clusterings, fowlkes_mallows_curve

BITS = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0]], bool)
SCORES = 1 - cdist(BITS, BITS, "jaccard")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def names(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.mark.parametrize("labels", [list("yxyxy"), [[1, 3], [0, 2, 4]]])
def test_heatmap_puts_the_largest_cluster_first(ax, xp, labels):
    rows = Fingerprints.from_dense(xp.asarray(BITS), ids=list("abcde"))
    assert plot.similarity_heatmap(rows, labels, ax=ax) is ax
    assert names(ax.xaxis) == names(ax.yaxis) == list("acebd")
    np.testing.assert_allclose(ax.images[0].get_array(), SCORES[np.ix_([0, 2, 4, 1, 3], [0, 2, 4, 1, 3])], 1e-6)
    assert [patch.get_bbox().bounds for patch in ax.patches] == [(-0.5, -0.5, 3, 3), (2.5, 2.5, 2, 2)]


def test_rows_in_no_listed_cluster_are_not_outlined_together(ax):
    assert len(plot.similarity_heatmap(BITS, [[1, 3]], ax=ax).patches) == 1


@pytest.mark.parametrize(("X", "options"), [(BITS, {}), (SCORES, {"metric": "precomputed"}), (BITS, {"Y": BITS[:3]})])
def test_heatmap_without_labels_puts_like_rows_together(ax, X, options):
    plot.similarity_heatmap(X, ax=ax, **options)
    rows, columns = (list(map(int, names(axis))) for axis in (ax.yaxis, ax.xaxis))
    assert {1, 3} in (set(rows[:2]), set(rows[-2:]))
    np.testing.assert_allclose(ax.images[0].get_array(), SCORES[np.ix_(rows, columns)], 1e-6)


def test_heatmap_of_50000_rows_never_makes_the_matrix(ax):
    labels = (np.arange(50_000) % 4 == 0).astype(int)
    tracemalloc.start()
    plot.similarity_heatmap(np.eye(2, dtype=bool)[labels], labels, ax=ax)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pixels = ax.images[0].get_array()
    in_first = np.arange(len(pixels)) < 0.75 * len(pixels)
    assert np.array_equal(pixels, in_first[:, None] == in_first)
    assert peak < 400e6


def test_confusion_matrix_has_matches_on_the_diagonal(ax):
    a, b = list("xxxyyyyyz"), [2, 2, 1, 1, 1, 1, 1, 0, 1]
    plot.confusion_matrix(compare_clusterings(a, b), ax=ax)
    assert (names(ax.yaxis), names(ax.xaxis)) == (["y", "x", "z"], ["1", "2", "0"])
    assert ax.images[0].get_array().filled(0).tolist() == [[4, 0, 1], [1, 2, 0], [1, 0, 0]]


def test_confusion_matrix_sums_the_clusters_that_do_not_fit(ax):
    labels = np.r_[np.arange(20_000), 5, 5, 9]
    plot.confusion_matrix(compare_clusterings(labels, -labels), max_clusters=2, ax=ax)
    assert names(ax.xaxis) == ["-5", "-9", "19,998 others"]
    assert np.array_equal(ax.images[0].get_array().filled(0), np.diag([3, 2, 19_998]))


def test_users_text_is_never_mathematics(ax):
    texts = ["$\\nosuch$", "a_b^c", "two\nlines\0", "x" * 99 + "1", "x" * 99 + "2"]
    plot.confusion_matrix(compare_clusterings(texts, texts), names=("$\\no$", "b"), ax=ax)
    plot.similarity_heatmap(Fingerprints.from_dense(BITS, ids=texts), ax=ax.figure.add_subplot())
    ax.figure.savefig(io.BytesIO())  # raises for bad mathematics, and warns of a missing glyph
    assert "$\\nosuch$" in names(ax.xaxis)
    assert len(set(names(ax.xaxis))) == 5


def test_curve_has_its_null_band_on_new_axes():
    points = np.random.default_rng(0).random((20, 2))
    curve = fowlkes_mallows_curve(linkage(points, "single"), linkage(points, "ward"))
    pyplot.switch_backend("agg")
    ax = plot.fowlkes_mallows_curve(curve)
    pyplot.close(ax.figure)
    assert np.array_equal(ax.lines[0].get_xydata(), np.c_[2:20, curve.index])
    outline = ax.collections[0].get_paths()[0].vertices
    band = sorted(outline[outline[:, 0] == 5, 1])
    assert band == pytest.approx(curve.expected[3] + np.array([-2, 2]) * curve.variance[3] ** 0.5)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.similarity_heatmap(BITS, [0, 1], ax=ax), "labels has length 2"),
        (lambda ax: plot.similarity_heatmap(BITS, range(5), Y=BITS, ax=ax), "leave out labels or Y"),
        (lambda ax: plot.similarity_heatmap(BITS, metric="precomputed", ax=ax), "square"),
        (lambda ax: plot.similarity_heatmap([[np.nan]], metric="precomputed", ax=ax), "NaN"),
        (lambda ax: plot.similarity_heatmap(BITS[:0], ax=ax), "no rows"),
        (lambda ax: plot.confusion_matrix(SCORES, ax=ax), "compare_clusterings"),
        (lambda ax: plot.fowlkes_mallows_curve(SCORES, ax=ax), "gpusim.fowlkes_mallows_curve"),
    ],
)
def test_bad_input(ax, draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(ax)


def test_a_sample_does_not_brighten_the_diagonal(ax, monkeypatch):
    monkeypatch.setattr("gpusim.plot.similarities.MAX_SAMPLE", 40)
    monkeypatch.setattr("gpusim.plot.similarities.MAX_PIXELS", 10)
    plot.similarity_heatmap(np.eye(400), np.zeros(400, int), ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), np.eye(10) / 40, rtol=1e-5)  # the means of the whole matrix


@pytest.mark.parametrize("sizes", [(3, 1), (1, 3), (1, 1, 1)])
def test_split_similarities(ax, xp, sizes):
    X = np.random.default_rng(0).random((120, 40)) < 0.25
    found, scores = split(X, threshold=0.4, sizes=sizes), 1 - cdist(X, X, "jaccard")
    folds = found.folds if len(sizes) == 3 else [found.folds[sizes.index(1)]]
    nearest = np.concatenate([scores[np.ix_(test, train)].max(axis=1) for train, test in folds])
    assert plot.split_similarities(xp.asarray(X), found, threshold=0.4, ax=ax) is ax
    (at_random, edges, _), (ours, _, _) = (patch.get_data() for patch in ax.patches)
    np.testing.assert_array_equal(ours, np.histogram(nearest + 1e-12, edges)[0])
    assert ours.sum() == at_random.sum()
    assert ours[edges[1:] > 0.41].sum() == 0 < at_random[edges[1:] > 0.41].sum()
    with pytest.raises(ValueError, match="X has 100 rows, but the split is of 120"):
        plot.split_similarities(X[:100], found, ax=ax)
