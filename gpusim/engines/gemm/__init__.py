"""The `gemm` engine: tiled matrix products plus norm broadcasting, for any input on NumPy or CuPy.

`operand` reads one side as float tiles, `precision` settles the arithmetic, and `product` turns two tiles into
scores, by `steps` that the compiled engines can replace.
"""

import numpy as np

from ..base import FLOAT32, FLOAT64, Job
from ..engine import Cut, Engine
from .masked import MaskedProduct
from .product import Product
from .steps import Steps

__all__ = ["Gemm", "Product"]

SAMPLE_ROWS, SAMPLE_COLUMNS = 32, 2048


def _leaves_few_in_doubt(product: Product, cut: Cut) -> bool:
    n_x, n_y = len(product.job.x), len(product.job.y)
    if n_x * n_y < SAMPLE_COLUMNS or n_y < 4:
        return True
    n_columns = min(n_y, SAMPLE_COLUMNS, max(n_y // 8, 64))
    scores = product.scores(slice(0, min(n_x, SAMPLE_ROWS)), slice(n_y - n_columns, n_y))
    doubtful = int(product.xp.count_nonzero(abs(scores - cut(scores)) <= 2 * product.margin)) - len(scores)
    return doubtful * product.rescoring_cost <= scores.size


class Gemm(Engine):
    steps = Steps()

    def product(self, job: Job) -> type[Product]:
        return MaskedProduct if job.metric.masked else Product

    def tiles(self, job: Job, dtype: np.dtype, for_search: bool = False) -> Product:
        return self.product(job)(job, dtype, self.steps, for_search)

    def filter(self, job: Job, cut: Cut) -> Product:
        product = self.tiles(job, FLOAT32, for_search=True)
        if (rounded := product.rounded()) and _leaves_few_in_doubt(rounded, cut):
            return rounded
        if product.dtype == FLOAT64 or _leaves_few_in_doubt(product, cut):
            return product
        return self.tiles(job, FLOAT64, for_search=True)
