"""Continuous Dice on real maps, whose formula takes sums where others take squared norms, and a second product."""

from typing import Any

from ... import backend
from ...backend import Array
from .product import Product, dots_of
from .steps import clipped, row_sums


def _signs(block: Any) -> Any:
    # A softmax leaves subnormal values, which count. A GPU finds them above 0 only as integers.
    return ((block.view("i4") if backend.flushes(block) else block) > 0).astype(block.dtype)


class MaskedProduct(Product):
    @staticmethod
    def norms_of(block: Any, name: str) -> Array:
        values = block.data if backend.is_sparse(block) else block
        if values.size and values.min() < 0:
            raise ValueError(f"{name} has negative values; continuous_dice needs values of at least 0")
        return row_sums(block) if backend.is_sparse(block) else block.sum(axis=1)

    def _suits_integers(self) -> bool:
        return False

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        def both(features: slice) -> Array:
            a, b = self._blocks(rows, columns, features)
            return self.xp.stack([dots_of(a, b), dots_of(a, _signs(b))])

        xy, overlap = self._sum_over_features(both).astype(self.precision.work, copy=False)
        out[...] = clipped(self.metric, xy, self.norms[0][rows, None], self.norms[1][columns], overlap)

    def _pair_sums(self, a: Any, b: Any) -> Array:
        return self.xp.stack([row_sums(block) for block in (a * b, a.copy(), b.copy(), a * _signs(b))])
