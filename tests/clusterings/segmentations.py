"""Label images of objects, with the faults that predictions have, and SciPy's matching of them."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree


def _cells(centres, radii, shape):
    distances, nearest = KDTree(centres).query(np.indices(shape).reshape(len(shape), -1).T)
    return np.where(distances <= radii[nearest], nearest + 1, 0).reshape(shape).astype(np.int32)


def segmentations(seed, n_objects, shape):
    """A truth of touching round objects, and a prediction that moves, resizes, misses and invents some."""
    rng = np.random.RandomState(seed)  # its stream is fixed, so values recorded from it stay valid
    radius = 0.55 * (np.prod(shape) / n_objects) ** (1 / len(shape))
    centres, radii = rng.rand(n_objects, len(shape)) * shape, radius * rng.uniform(0.6, 1.2, n_objects)
    moved = centres + rng.normal(0, radius / 5, centres.shape)
    kept = rng.permutation(n_objects)[n_objects // 10 :]
    predicted = np.concatenate([moved[kept], rng.rand(n_objects // 8, len(shape)) * shape])
    return _cells(centres, radii, shape), _cells(predicted, radius * rng.uniform(0.6, 1.2, len(predicted)), shape)


def check_against_scipy(found, a, b, threshold):
    """The matching is one to one, has true IoUs, and has as many pairs and as great a total as SciPy's."""
    labels = [np.setdiff1d(side, [0]) for side in (a, b)]
    masks = [(side.ravel() == objects[:, None]).astype(float) for side, objects in zip((a, b), labels, strict=True)]
    shared = masks[0] @ masks[1].T
    iou = shared / (masks[0].sum(axis=1)[:, None] + masks[1].sum(axis=1) - shared)
    best = iou[linear_sum_assignment((iou >= threshold) * (iou + iou.size), maximize=True)]
    best = best[best >= threshold]
    rows, columns = map(np.searchsorted, labels, (found.row_labels, found.column_labels))
    assert found.row_labels.tolist() == sorted(set(labels[0][rows]))
    assert sorted(found.column_labels) == sorted(set(labels[1][columns]))
    assert found.iou.tolist() == iou[rows, columns].tolist()
    assert (found.iou >= threshold).all()
    assert abs(found.iou.sum() - best.sum()) < 1e-12
    assert found.true_positives == len(best)
    assert (found.false_negatives, found.false_positives) == (len(labels[0]) - len(best), len(labels[1]) - len(best))
