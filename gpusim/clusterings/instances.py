"""The objects of two segmentations, matched one to one by their intersection over union (IoU)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from .. import backend
from ..metrics import ratio
from .labels import Label
from .matching import NONE, heaviest_matching
from .special import find_label
from .table import Margin, Table, cells_outside, computing_on, margins

# Attribute names, and the titles that they print under.
INSTANCE_SCORES = {
    "true_positives": "True positives",
    "false_positives": "False positives",
    "false_negatives": "False negatives",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Accuracy",
    "panoptic_quality": "Panoptic quality",
}
# Relative. An IoU of 19/20 must reach the last of numpy.arange(0.5, 1, 0.05), which is 0.9500000000000004.
THRESHOLD_ROUNDING = 1e-14
MAX_WEIGHT = 1 << 60  # the matching adds up a few weights in int64


@dataclass(frozen=True, eq=False, repr=False)
class Instances:
    """The result of `Comparison.instances`: the objects of the truth `a` that the prediction `b` has found.

    The arrays are NumPy's, in the order of the labels of `a`. Iterating gives `(label in a, label in b, IoU)`.
    Every score is 0 if there is no pair, even if there is no object. The definitions are StarDist's.

    Attributes
    ----------
    row_labels, column_labels : ndarray
        The labels of the matched objects, in `a` and in `b`.
    iou : ndarray
        The intersection over union of each pair.
    false_positives, false_negatives : int
        The objects of `b`, and of `a`, that are in no pair: FP and FN.

    Examples
    --------
    >>> import gpusim
    >>> found = gpusim.compare_clusterings([0, 1, 1, 1, 1, 2, 2], [0, 0, 7, 7, 7, 0, 0]).instances()
    >>> list(found), found.false_negatives, found.panoptic_quality
    ([(1, 7, 0.75)], 1, 0.5)
    """

    row_labels: np.ndarray
    column_labels: np.ndarray
    iou: np.ndarray
    false_positives: int
    false_negatives: int

    @property
    def true_positives(self) -> int:
        """TP, the number of pairs."""
        return len(self.iou)

    @property
    def precision(self) -> float:
        """TP / (TP + FP)."""
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        """TP / (TP + FN)."""
        return ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def _n_objects(self) -> int:
        return 2 * self.true_positives + self.false_positives + self.false_negatives

    @property
    def f1(self) -> float:
        """2·TP / (2·TP + FP + FN)."""
        return ratio(2 * self.true_positives, self._n_objects)

    @property
    def accuracy(self) -> float:
        """TP / (TP + FP + FN), which some benchmarks call average precision."""
        return ratio(self.true_positives, self._n_objects - self.true_positives)

    @property
    def panoptic_quality(self) -> float:
        """Σ IoU / (TP + FP/2 + FN/2) (Kirillov et al. 2019)."""
        return ratio(2 * math.fsum(self.iou.tolist()), self._n_objects)

    def scores(self) -> dict[str, float]:
        """The three counts and every score, by attribute name."""
        return {name: getattr(self, name) for name in INSTANCE_SCORES}

    def __len__(self) -> int:
        return self.true_positives

    def __iter__(self) -> Iterator[tuple[Label, Label, float]]:
        return zip(self.row_labels.tolist(), self.column_labels.tolist(), self.iou.tolist(), strict=True)

    def __repr__(self) -> str:
        lines = [f"Instances: {len(self) + self.false_negatives:,} in a and {len(self) + self.false_positives:,} in b"]
        for name, value in self.scores().items():
            lines.append(f"  {INSTANCE_SCORES[name]:<17}{format(value, ',' if isinstance(value, int) else '.4f'):>9}")
        return "\n".join(lines)


def _least_iou(threshold: float) -> float:
    threshold = backend.as_scalar(threshold)
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        raise TypeError(f"threshold must be one number, such as 0.5, not {threshold!r}")
    if not 0 <= float(threshold) <= 1:
        raise ValueError(f"threshold is an intersection over union, from 0 to 1, but is {threshold}")
    own_rounding = float(np.finfo(threshold).eps) / 2 if isinstance(threshold, np.floating) else 0
    return float(threshold) * (1 - max(THRESHOLD_ROUNDING, own_rounding))


def _best_pairs(
    rows: np.ndarray, columns: np.ndarray, iou: np.ndarray, shape: tuple[int, int], most: bool
) -> np.ndarray:
    """Which candidates make the greatest total IoU. With `most`, that only decides between equally many pairs."""
    # A pair whose objects have no other candidate is always chosen. Above an IoU of 0.5, every pair is like that.
    chosen = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if len(contested := np.flatnonzero(~chosen)):
        unit = MAX_WEIGHT // (len(contested) + 1)
        bonus = unit * len(contested) if most else 0  # no total IoU exceeds it, so one more pair always wins
        weights = bonus + np.ceil(iou[contested] * unit).astype(np.int64)
        chosen[contested[heaviest_matching(rows[contested], columns[contested], weights, shape)]] = True
    return chosen


def _objects(side: Margin, background: int | None) -> np.ndarray:
    """The positions of a side's objects. An empty cluster in a list is none."""
    occupied = np.flatnonzero(backend.to_host(side.sizes))
    return occupied[occupied != background]


def match_instances(table: Table, threshold: float, background: Label) -> Instances:
    """The matched objects of a table. The background keeps its row and column, so the objects keep their sizes."""
    least_iou, sides = _least_iou(threshold), margins(table)
    backgrounds = find_label(sides, background, "background")
    if any(side.noise not in (None, at) for side, at in zip(sides, backgrounds, strict=True)):
        raise ValueError("instances does not take noise=; pass that label as instances(background=) instead")
    with computing_on(table):
        rows, columns, shared = cells_outside(table, *backgrounds)
        iou = shared / (table.row_sizes[rows] + table.column_sizes[columns] - shared)
        reaching = iou >= least_iou
        rows, columns, iou = (backend.to_host(part[reaching]) for part in (rows, columns, iou))
        in_a, in_b = map(_objects, sides, backgrounds)
    chosen = _best_pairs(rows, columns, iou, table.shape, most=least_iou > 0)
    partner, best_iou = np.full(table.shape[0], NONE), np.zeros(table.shape[0])
    partner[rows[chosen]], best_iou[rows[chosen]] = columns[chosen], iou[chosen]
    if least_iou == 0:  # objects that do not touch reach it too, so the number of pairs is fixed
        missed, spurious = in_a[partner[in_a] == NONE], np.setdiff1d(in_b, partner)
        partner[missed[: len(spurious)]] = spurious[: len(missed)]
    rows = np.flatnonzero(partner != NONE)
    labels = table.row_labels[rows], table.column_labels[partner[rows]]
    return Instances(*labels, best_iou[rows], len(in_b) - len(rows), len(in_a) - len(rows))
