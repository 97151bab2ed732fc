"""Label images, and the arrays that could also be lists of clusters."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from gpusim import compare_clusterings, confmat, fowles_mallows_index, fowlkes_mallows_index, norm_confmat

from .reference import host, related_labels

A, B = related_labels(0, 120, 5)
ROWS = np.array([[0, 1], [2, 3]])
MASKS = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool)


def test_images_are_paired_element_by_element(xp):
    assert compare_clusterings(xp.asarray([[0, 0, 1, 1]]), xp.asarray([[0, 1, 0, 1]])).adjusted_rand == -0.5
    image = xp.asarray([[0, 0, 1], [0, 1, 1], [2, 2, 2]])
    np.testing.assert_array_equal(host(confmat(image, image), xp), np.diag([3, 3, 3]))
    np.testing.assert_array_equal(host(norm_confmat(image, image), xp), np.eye(3))
    assert host(confmat(image > 0, image > 1), xp).tolist() == [[3, 0], [3, 3]]
    assert fowlkes_mallows_index(image, image.T) == pytest.approx(5 / 9)  # cells of 3, 2 and 2 in clusters of 3
    assert fowlkes_mallows_index is fowles_mallows_index


@pytest.mark.parametrize("shape", [(10, 12), (120, 1), (1, 120), (4, 5, 6), (2, 1, 3, 20)])
@pytest.mark.parametrize("kind", [np.uint8, float, bool, str, object])
@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
def test_every_shape_type_and_order(shape, kind, orders):
    a, b = (labels.astype(kind) for labels in (A, B))
    images = [np.asarray(labels.reshape(shape), order=order) for labels, order in zip((a, b), orders, strict=True)]
    np.testing.assert_array_equal(confmat(*images), contingency_matrix(a, b))
    assert compare_clusterings(*images).adjusted_rand == pytest.approx(adjusted_rand_score(a, b))


def test_blank_and_empty_images():
    blank = np.zeros((2, 4), bool)
    assert confmat(blank, blank).tolist() == [[8]]
    assert confmat(blank, MASKS).tolist() == [[4, 4]]
    assert compare_clusterings(np.zeros((0, 3, 3)), np.zeros((0, 3, 3))).n_items == 0


def test_an_integer_array_without_repeats_is_a_list_of_clusters(xp):
    assert compare_clusterings(xp.asarray(ROWS), xp.asarray(ROWS.T)).adjusted_rand == -0.5


def test_a_repeat_that_comes_late():
    image = np.arange(6000).reshape(3, -1)
    image[-1, -1] = 0
    assert compare_clusterings(image, image).table.shape == (5999, 5999)


@pytest.mark.parametrize(
    ("a", "b", "name"),
    [
        (MASKS, MASKS[::-1], "a"),
        (ROWS, ROWS // 2, "a"),
        (ROWS // 2, ROWS, "b"),
        (ROWS.reshape(4, 1), ROWS.reshape(4, 1), "a"),
    ],
)
def test_both_readings_are_named(xp, a, b, name):
    with pytest.raises(ValueError, match=rf"^{name} has shape .* numpy.ravel\({name}\); .* list\({name}\)"):
        compare_clusterings(xp.asarray(a), xp.asarray(b))


def test_boolean_arrays_of_one_shape_are_images(xp):
    image = np.zeros((8, 8), bool)
    image[3, 2:5] = True
    assert host(confmat(xp.asarray(image), xp.asarray(image)), xp).tolist() == [[61, 0], [0, 3]]
    rng = np.random.default_rng(0)
    for _ in range(100):
        a, b = rng.random((2, *rng.integers(1, 4, 2))) < rng.random()
        if (a.sum(axis=0) == 1).all() and (b.sum(axis=0) == 1).all():
            with pytest.raises(ValueError, match="could be a label image or a list of clusters"):
                confmat(xp.asarray(a), xp.asarray(b))
        else:
            found = confmat(xp.asarray(a), xp.asarray(b))
            np.testing.assert_array_equal(host(found, xp), contingency_matrix(a.ravel(), b.ravel()))


@pytest.mark.parametrize("kind", [np.uint8, float, bool])
@pytest.mark.parametrize(
    ("a", "b", "advice"),
    [
        ((1, 4, 5, 6), (4, 5, 6), "pass numpy.squeeze(a)"),
        ((5, 6), (5, 6, 1), "pass numpy.squeeze(b)"),
        ((1, 5, 6), (5, 6, 1), "pass numpy.squeeze(a) and numpy.squeeze(b)"),
        ((30,), (30, 1), "pass numpy.squeeze(b)"),
        ((120,), (4, 5, 6), "pass numpy.ravel(b)"),
        ((4, 5, 6), (6, 5, 4), "transpose one"),
        ((4, 5, 6), (3, 4, 5, 6), "If b has an axis of classes, take its argmax"),
        ((4, 5, 6), (4, 5, 7), "Crop or resample"),
        ((5, 6), (6, 5), "transpose one"),
    ],
)
def test_images_of_two_shapes_are_refused_with_both(xp, kind, a, b, advice):
    with pytest.raises(ValueError, match="label images must be arrays of one shape") as caught:
        compare_clusterings(xp.zeros(a, kind), xp.zeros(b, kind))
    message = str(caught.value)
    assert all(part in message for part in (f"a has shape {a}", f"b has shape {b}", advice))
    assert "list(" not in message


def test_list_is_advised_only_where_rows_could_be_clusters():
    with pytest.raises(ValueError, match=r"^a has shape \(2, 2\) and b has shape \(2, 3\).* pass list\(a\)"):
        compare_clusterings(ROWS // 2, np.zeros((2, 3), int))
    with pytest.raises(ValueError, match=r"^a has shape \(2, 2\) and b has length 2.* numpy.array\(b\)"):
        compare_clusterings(ROWS / 2, ROWS.tolist())


def test_the_named_calls_work():
    assert confmat(np.ravel(MASKS), np.ravel(MASKS[::-1])).tolist() == [[0, 4], [4, 0]]
    assert confmat(list(MASKS), list(MASKS[::-1])).tolist() == [[0, 2], [2, 0]]
    assert confmat(list(ROWS), list(ROWS // 2)).tolist() == [[1, 1], [0, 0]]


def test_images_as_nested_lists_are_not_taken_for_clusters():
    with pytest.raises(ValueError, match=r"numpy.array\(a\); .* list\(map\(set, a\)\)"):
        compare_clusterings([[0, 0, 1, 1]], [[0, 1, 0, 1]])
    assert confmat([[0, 0, 1]], [[0, 1, 2]]).tolist() == [[2]]


def test_a_missing_label_is_placed():
    with pytest.raises(ValueError, match=r"^b.ravel\(\) has a missing .* at position 2"):
        compare_clusterings(np.zeros((2, 2)), np.array([[0, 1], [np.nan, 1]]))
