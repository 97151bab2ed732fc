"""Searches and clustering comparisons on Dask (the `dask` extra).

The ordinary functions run on each partition, and their results merge in a tree. Work goes to the current
`distributed.Client`, or without one to Dask's local threads.
"""

from ..runtime import import_extra

for _module in ("dask.array", "distributed"):
    import_extra(_module, "dask", "gpusim.distributed")

from .labels import compare_clusterings  # noqa: E402
from .library import Library  # noqa: E402
from .search import threshold_search, top_k  # noqa: E402

__all__ = ["Library", "compare_clusterings", "threshold_search", "top_k"]
