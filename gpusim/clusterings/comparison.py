"""Every score of two clusterings, from one table."""

import math
from functools import cached_property

import numpy as np

from .. import backend
from ..metrics import MetricOption, resolve
from . import scores
from .contingency import contingency_table
from .forms import Clustering
from .instances import Instances, match_instances
from .labels import Label
from .matching import Matching, best_matching
from .scores import PairCounts, Sizes
from .special import find_label, require_comparable, set_apart
from .table import Table, computing_on, margins, part_sizes, sum_margins

# Attribute names, and the titles that they print under.
SCORES = {
    "fowlkes_mallows": "Fowlkes–Mallows",
    "fowlkes_mallows_expected": "  expected by chance",
    "fowlkes_mallows_variance": "  variance by chance",
    "adjusted_fowlkes_mallows": "  adjusted",
    "rand": "Rand",
    "adjusted_rand": "  adjusted",
    "pair_jaccard": "Pair Jaccard",
    "mutual_info": "Mutual information",
    "normalized_mutual_info": "  normalised",
    "adjusted_mutual_info": "  adjusted",
    "homogeneity": "Homogeneity",
    "completeness": "Completeness",
    "v_measure": "V-measure",
    "variation_of_information": "Variation of information",
}


class Comparison:
    """The result of `compare_clusterings`. Each score is a float, computed from `table` when it is read.

    Below, T pairs of items are together in both clusterings, P in `a` and Q in `b`, out of N pairs. H is the
    entropy of the cluster sizes, in nats. "By chance" means over all shufflings of one side's labels.
    Equal partitions score exactly 1 wherever 1 is the maximum, even if the formula is 0/0.

    Examples
    --------
    >>> import gpusim
    >>> comparison = gpusim.compare_clusterings([0, 0, 1, 1], [0, 0, 1, 2])
    >>> comparison.homogeneity, round(comparison.completeness, 3)
    (1.0, 0.667)
    >>> comparison.scores()["pair_jaccard"]
    0.5
    """

    def __init__(self, table: Table, noise: Label = None, ignore: Label = None) -> None:
        noisy, ignored = find_label(margins(table), noise, "noise"), find_label(margins(table), ignore, "ignore")
        self.table = set_apart(table, noisy, ignored)
        self._dropped_label = None if ignored == [None, None] else backend.as_scalar(ignore)

    @property
    def n_items(self) -> int:
        """The number of items compared."""
        return self.table.n_items

    @cached_property
    def _pairs(self) -> list[int]:
        """P, Q, T and N."""
        with computing_on(self.table):
            together = [scores.pairs_within(sizes, self.n_items) for sizes in part_sizes(self.table)]
        return [*together, math.comb(self.n_items, 2)]

    @property
    def pair_counts(self) -> PairCounts:
        """The exact numbers of pairs together in both, in only one, and in neither."""
        p, q, both, total = self._pairs
        return PairCounts(both, p - both, q - both, total - p - q + both)

    @cached_property
    def _sizes(self) -> list[Sizes]:
        with computing_on(self.table):
            return [Sizes.of(sizes, self.n_items) for sizes in part_sizes(self.table)]

    @cached_property
    def _entropies(self) -> list[float]:
        """H(a), H(b) and H(a, b)."""
        return [abs(sizes.log_sum(self.n_items)) / max(self.n_items, 1) for sizes in self._sizes]

    @property
    def fowlkes_mallows(self) -> float:
        """T / √(PQ). It is 1 if both sides are all singletons, and 0 if only one is."""
        return scores.fowlkes_mallows(*self._pairs)

    @property
    def fowlkes_mallows_expected(self) -> float:
        """The mean of `fowlkes_mallows` by chance: √(PQ) / N, or 1 if both sides are all singletons."""
        return scores.fowlkes_mallows_expected(*self._pairs)

    @property
    def fowlkes_mallows_variance(self) -> float:
        """The variance of `fowlkes_mallows` by chance (Fowlkes and Mallows 1983), correctly rounded."""
        (p, p_triples), (q, q_triples) = ((side.subsets(2), side.subsets(3)) for side in self._sizes[:2])
        if self.n_items < 3 or not (p and q):
            return 0.0
        return scores.fowlkes_mallows_variance(p, p_triples, q, q_triples, self.n_items)

    @property
    def adjusted_fowlkes_mallows(self) -> float:
        """(index − expected) / (1 − expected): 0 by chance."""
        return scores.adjusted_fowlkes_mallows(*self._pairs)

    @property
    def rand(self) -> float:
        """The share of pairs that are together in both or apart in both."""
        return scores.rand(*self._pairs)

    @property
    def adjusted_rand(self) -> float:
        """(T − PQ/N) / ((P + Q)/2 − PQ/N): 0 by chance."""
        return scores.adjusted_rand(*self._pairs)

    @property
    def pair_jaccard(self) -> float:
        """T / (P + Q − T)."""
        return scores.pair_jaccard(*self._pairs)

    @property
    def mutual_info(self) -> float:
        """I = H(a) + H(b) − H(a, b), in nats."""
        return float(scores.mutual_info(*self._entropies))

    @property
    def normalized_mutual_info(self) -> float:
        """I over the arithmetic mean of H(a) and H(b)."""
        return float(scores.normalized_mutual_info(*self._entropies))

    @cached_property
    def adjusted_mutual_info(self) -> float:
        """(I − E[I]) / (mean of H(a) and H(b) − E[I]): 0 by chance."""
        a, b, joint = self._sizes
        return scores.adjusted_mutual_info(a, b, joint, self.n_items)

    @property
    def homogeneity(self) -> float:
        """I / H(a). It is 1 when each cluster of `b` lies within one of `a`."""
        return float(scores.homogeneity(*self._entropies))

    @property
    def completeness(self) -> float:
        """I / H(b). It is 1 when each cluster of `a` lies within one of `b`."""
        return float(scores.completeness(*self._entropies))

    @property
    def v_measure(self) -> float:
        """The harmonic mean of homogeneity and completeness, which equals `normalized_mutual_info`."""
        return self.normalized_mutual_info

    @property
    def variation_of_information(self) -> float:
        """H(a) + H(b) − 2I, in nats: a distance, 0 for equal partitions."""
        return float(scores.variation_of_information(*self._entropies))

    @cached_property
    def matching(self) -> Matching:
        """The one-to-one matching of clusters that keeps the most items together."""
        return best_matching(self.table)

    def by_label(self, metric: MetricOption = "dice") -> dict[Label, float]:
        """For each label, in order, the metric between its items in `a` and in `b`; 0 if only one side has it.

        Labels that cannot match are an error: "1" against 1, 255 against True, or 0.988 against whole numbers.

        Examples
        --------
        >>> import gpusim
        >>> gpusim.compare_clusterings([0, 0, 0, 1], [0, 2, 2, 1]).by_label()
        {0: 0.5, 1: 1.0, 2: 0.0}
        """
        formula, table = resolve(metric).on_bits(), self.table
        joined, places = sum_margins(margins(table))
        shared, rows, columns = np.intersect1d(places[0], places[1], assume_unique=True, return_indices=True)
        a, b = table.row_labels, table.column_labels
        require_comparable(a, b, np.delete(a, rows), np.delete(b, columns))
        values = np.zeros(len(joined.labels))
        if len(shared):
            counts = table[rows, columns], table.row_sizes, table.column_sizes
            both, in_a, in_b = (backend.to_host(part).astype(float) for part in counts)
            values[shared] = formula(both, in_a[rows], in_b[columns], float(self.n_items))
            formula.require_finite(values)
        return dict(zip(joined.labels.tolist(), values.tolist(), strict=True))

    def instances(self, threshold: float = 0.5, background: Label = 0) -> Instances:
        """Match the objects of two segmentations one to one, taking `a` as the truth.

        Each label is one object. Among the pairs that reach `threshold`, the matching has the most pairs, and then the
        greatest total intersection over union.

        Parameters
        ----------
        threshold : float
            The least intersection over union of a pair, inclusive, from 0 to 1.
        background : label or None
            The label that is no object. An object's size includes what the other side calls background.

        Examples
        --------
        >>> import gpusim
        >>> gpusim.compare_clusterings([0, 1, 1, 1, 1, 2, 2], [9, 0, 7, 7, 7, 0, 0]).instances()
        Instances: 2 in a and 2 in b
          True positives           1
          False positives          1
          False negatives          1
          Precision           0.5000
          Recall              0.5000
          F1                  0.5000
          Accuracy            0.3333
          Panoptic quality    0.3750
        """
        found = match_instances(self.table, threshold, background)
        if self._dropped_label is not None and self._dropped_label == backend.as_scalar(background):
            raise ValueError(
                f"ignore={background!r} has cut from each object what the other side calls background, so too many "
                "would match; leave out ignore=, since instances sets the background apart by itself"
            )
        return found

    def scores(self) -> dict[str, float]:
        """Every score, by attribute name."""
        return {name: getattr(self, name) for name in SCORES}

    def _describe(self, side: int) -> str:
        _, sizes, noise, _ = margins(self.table)[side]
        sizes = backend.to_host(sizes)
        n_clusters = len(sizes) - (noise is not None)
        text = f"{n_clusters:,} cluster{'s' * (n_clusters != 1)}"
        if noise is not None:
            text += f" and {sizes[noise]:,} noise"
        return f"{text} ({left_out:,} left out)" if (left_out := self.n_items - sizes.sum()) else text

    def __repr__(self) -> str:
        lines = [f"Comparison of {self.n_items:,} items: {self._describe(0)} against {self._describe(1)}"]
        for name, value in self.scores().items():
            digits = ".2e" if name == "fowlkes_mallows_variance" else "z.4f"
            lines.append(f"  {SCORES[name]:<25}{format(value, digits):>9}")
        return "\n".join(lines)


def compare_clusterings(
    a: Clustering, b: Clustering, *, noise: Label = None, ignore: Label = None, device: backend.DeviceOption = None
) -> Comparison:
    """Compare two clusterings of the same items: one pass builds their table, and scores follow on demand.

    Parameters
    ----------
    a, b : label vector, label image, list of clusters, or the result of `butina`
        Labels are numbers or strings. Two arrays of one shape are paired element by element. A cluster is an
        index array, list, tuple, set, range, slice or boolean mask. Clusters must not overlap. An item that
        only one side lists is a singleton on the other.
    noise : label, optional
        Items with this label each count as a singleton, on either side.
    ignore : label, optional
        Items with this label on either side are dropped from both.
    device : {"auto", "cpu", "cuda"}, optional
        Where to count. The table comes back where the input lives.

    Returns
    -------
    Comparison
        With `table`, `matching`, `pair_counts`, `by_label()`, `instances()`, `scores()`, and each score by name.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.compare_clusterings(list("xxxyyyz"), [1, 1, 1, 1, 2, 2, -1], noise=-1)
    Comparison of 7 items: 3 clusters against 2 clusters and 1 noise
      Fowlkes–Mallows             0.6172
        expected by chance        0.3086
        variance by chance      2.18e-02
        adjusted                  0.4464
      Rand                        0.7619
        adjusted                  0.4444
      Pair Jaccard                0.4444
      Mutual information          0.6829
        normalised                0.6969
        adjusted                  0.5033
      Homogeneity                 0.6800
      Completeness                0.7146
      V-measure                   0.6969
      Variation of information    0.5941
    """
    return Comparison(contingency_table(a, b, device=device), noise, ignore)
