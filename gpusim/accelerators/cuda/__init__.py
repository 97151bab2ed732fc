"""The engines for a GPU, one for each kind of row: small kernels, in kernels/, that CuPy compiles on first use.

`bits`, `counts` and `reals` each lay out one kind of row, and multiply two `sides` of it; `groups` shortens a long
search of bits. What follows a product is shared: `search` keeps the hits, and `tiles` applies the formula or counts a
histogram. `pairs` sums listed pairs, and `labels` counts contingency tables. Every kernel goes through `launch`, and
`checks` compares it with NumPy on first use. One that fails falls back to the array code that it overrides.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...backend import Array
from ...gemm import Gemm, Product
from ...tiles.engine import Cut, Engine
from ...tiles.hits import Best, Emit
from ...tiles.job import Job
from ...tiles.stream import Tiles
from ..counts import OnCounts
from .bits import BitSearch, PanelTiles
from .checks import search_is_right, tiles_are_right
from .counts import ListSearch, ListTiles, SketchSearch, as_counts, dot_type, products_kernel
from .groups import GroupSearch
from .reals import CardMaskedProduct, CardProduct, HalfSearch, on_card
from .search import KeeperName, Search, emit_hits, find_top_k
from .tiles import apply_formula


def _works(search: Search[Any], keeper: KeeperName) -> bool:
    return search.kernel(keeper).passes(search.xp, partial(search_is_right, search, keeper))


class _Searching(Engine):
    """An engine whose searches are those of `search`, where its kernel works."""

    apply = staticmethod(apply_formula)

    @abstractmethod
    def search(self, job: Job) -> Search[Any] | None: ...

    def _usable(self, job: Job, keeper: KeeperName) -> Search[Any] | None:
        if not job.metric.compilable or not (search := self.search(job)):
            return None
        return search if _works(search, keeper) and search.suits() else None

    def top_k(self, job: Job, k: int) -> Best:
        search = self._usable(job, "BestHits")
        return find_top_k(search, k) if search else super().top_k(job, k)

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        search = self._usable(job, "Batch")
        return emit_hits(search, threshold, emit) if search else super().threshold(job, threshold, emit)

    def nearest(self, job: Job) -> Array:
        if not job.metric.symmetric:
            return super().nearest(job)
        return self.top_k(replace(job, x=job.y, y=job.x), 1)[1][:, 0]


class Reals(_Searching, Gemm):
    def product_type(self, job: Job) -> type[Product]:
        return CardMaskedProduct if job.metric.masked else CardProduct

    def tiles(self, job: Job, dtype: np.dtype, for_search: bool = False) -> Product:
        return super().tiles(on_card(job), dtype, for_search)

    def filter(self, job: Job, cut: Cut) -> Product:
        return super().filter(on_card(job), cut)

    def search(self, job: Job) -> Search[Any] | None:
        return HalfSearch(on_card(job)) if HalfSearch.takes(job) else None


class Bits(_Searching):
    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        return (PanelTiles if PanelTiles.works(job, dtype) else Reals().tiles)(job, dtype)

    def search(self, job: Job) -> Search[Any]:
        return BitSearch(job)

    def _usable(self, job: Job, keeper: KeeperName) -> Search[Any] | None:
        search = super()._usable(job, keeper)
        has_groups = search and keeper == "Batch" and GroupSearch.takes(job) and _works(GroupSearch(job), keeper)
        return GroupSearch(job) if has_groups else search


class Counts(_Searching):
    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        counts = as_counts(job)
        make = partial(ListTiles, dtype=dtype, dot=dot_type(counts))
        if products_kernel(dot_type(counts)).passes(job.xp, partial(tiles_are_right, counts, make)):
            return make(counts)
        return OnCounts(Bits()).tiles(job, dtype)

    def search(self, job: Job) -> Search[Any]:
        job = as_counts(job)
        return SketchSearch(job) if SketchSearch.takes(job) else ListSearch(job, dot_type(job))


def engine_for(job: Job, kind: str) -> Engine:
    return Bits() if kind == "bits" else Counts() if kind == "counts" else Reals()
