"""gpusim's search as a step of a scikit-learn pipeline, with the `sklearn` extra."""

from numbers import Number
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from . import backend
from .data.arrays import unwrapped
from .fingerprints.molecules import are_molecules
from .metrics import MetricOption
from .neighbors import top_k
from .neighbors.arguments import checked_k, search_operands
from .rows import Rows, Vectors
from .runtime import import_extra

import_extra("sklearn", "sklearn", "gpusim.sklearn")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils import Tags, check_array  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["KNeighborsTransformer"]


def _is_plain_table(values: Any) -> bool:
    """Whether scikit-learn can check this itself, unlike a container, a GPU array, RDKit vectors or molecules."""
    if isinstance(values, list | tuple):
        return not values or isinstance(values[0], list | tuple | np.ndarray | Number)
    return backend.is_sparse(values) or (isinstance(values, np.ndarray) and not are_molecules(values))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into the sparse graph of their distances, 1 − similarity or Euclidean, to their nearest training rows.

    An estimator that takes a sparse graph as `metric="precomputed"` can follow it, such as `KNeighborsClassifier` or
    `TSNE`; `HDBSCAN` and `AgglomerativeClustering` need `pairwise_distance` instead. As in scikit-learn's class of this
    name, each row stores `n_neighbors + 1` distances, since a training row is its own nearest neighbour.

    Parameters
    ----------
    n_neighbors : int
        At least what the next step needs.
    metric, device
        As for `top_k`. The graph is SciPy's, on the host, wherever the rows live.

    Attributes
    ----------
    library_ : Fingerprints, CountFingerprints or Vectors
        The training rows.
    n_samples_fit_, n_features_in_ : int

    Examples
    --------
    >>> from gpusim.sklearn import KNeighborsTransformer
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(KNeighborsTransformer(1), KNeighborsClassifier(1, metric="precomputed"))
    >>> model.fit([[1, 1, 0, 0], [0, 0, 1, 1]], [7, 9]).predict([[0, 1, 1, 1]])
    array([9])
    """

    def __init__(
        self, n_neighbors: int = 5, *, metric: MetricOption = "tanimoto", device: backend.DeviceOption = None
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        if not _is_plain_table(values := unwrapped(X)):
            return values
        values = check_array(values, accept_sparse="csr", estimator=self, input_name="X")
        # A frame has names to check, unless its one column holds whole rows.
        validate_data(
            self, X if getattr(X, "shape", None) == values.shape else values, reset=reset, skip_check_array=True
        )
        return values

    def fit(self, X: Any, y: object = None) -> Self:
        """Keep the training rows, in any form that `top_k` takes. `y` is not used."""
        if checked_k(self.n_neighbors, "n_neighbors") < 1:
            raise ValueError("n_neighbors must be at least 1")
        self.__dict__.pop("feature_names_in_", None)
        # Tanimoto takes any rows as they are, where the cosine would turn counts into vectors.
        rows: Rows = search_operands(self._checked(X, reset=True), None, "tanimoto").x
        search_operands(rows[:0], rows, self.metric).metric.as_distance()
        if not len(rows):
            raise ValueError("X has no rows to fit")
        self.library_ = Vectors(rows.data) if isinstance(rows, Vectors) and rows.is_borrowed else rows
        self.n_samples_fit_, self.n_features_in_ = rows.shape
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> csr_array:
        """The (len(X), n_samples_fit_) graph, with each row's nearest first and zeros stored."""
        check_is_fitted(self)
        queries = self._checked(X, reset=False)
        found = top_k(queries, self.library_, k=self.n_neighbors + 1, metric=self.metric, device=self.device)
        return found.to_scipy(distance=True)
