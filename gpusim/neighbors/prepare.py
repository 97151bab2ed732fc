"""`Container.prepare`: it runs each kind of search once, on a sample, to load the kernels and lay out the library."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .. import backend
from ..backend import DeviceOption
from ..data.container import Container
from ..fingerprints import CountFingerprints, Fingerprints
from ..fingerprints.planes import MappedFingerprints
from ..metrics import Metric, MetricOption, resolve
from ..rows import Vectors
from ..runtime import pricing
from .arguments import search_operands
from .duplicates import MIN_PAIRS
from .search import exact_top_k, threshold_search, top_k

SAMPLE_ROWS, MANY_QUERIES = 4096, 64
# The width of a kernel's counters depends on the query's popcount. These popcounts select each width.
PROBE_BITS = (1, 1000, 5000)


def _probes(rows: Container, metric: Metric) -> Iterator[Any]:
    """One query for each variant of the kernels."""
    if isinstance(rows, Fingerprints):
        for n_set in dict.fromkeys(min(n_set, rows.n_bits // 2) for n_set in PROBE_BITS):
            yield Fingerprints.from_dense([np.arange(rows.n_bits) < n_set])
    elif isinstance(rows, CountFingerprints):  # the popcount grows with a row's total
        yield from (rows[at] for at in dict.fromkeys((int(rows.counts.argmin()), int(rows.counts.argmax()))))
        keys = np.unique(rows[:MANY_QUERIES].to("cpu").keys)  # a query may be larger than any row
        yield rows.assemble((np.array([0, len(keys)]), keys, np.ones(len(keys), np.uint32)), rows.shape[1])
    elif isinstance(rows, Vectors) and not rows.is_sparse:
        row = backend.to_host(rows[:1].data)
        for dtype in dict.fromkeys((row.dtype.name, "float32", "float64")):
            yield (row > 0 if metric.masked else row.clip(-1e30, 1e30) if row.itemsize > 4 else row).astype(dtype)
    else:
        yield rows[:1].data > 0 if isinstance(rows, Vectors) and metric.masked else rows[:1]


def _searches(library: Container, metric: MetricOption, device: DeviceOption) -> Iterator[Callable[[], object]]:
    _, rows, _, resolved, _ = search_operands(library[:0], library, metric)
    sample = rows.without_ids()[: getattr(rows, "segment_rows", SAMPLE_ROWS)]
    options: dict[str, Any] = {"metric": metric, "device": device}
    loosest, strictest = (1e300, 0.0) if resolved.is_distance else np.clip(resolved.bounds, -1e300, 1e300)
    # Long libraries of bits in memory have kernels that the sample does not use.
    may_have_groups = type(rows) is Fingerprints and len(rows) > SAMPLE_ROWS
    for number, query in enumerate(_probes(rows, resolved) if len(rows) else ()):
        sample = sample[:] if isinstance(rows, Vectors) else sample  # a first search uses other kernels
        operands = search_operands(query, sample, metric)
        many = operands.x[np.zeros(MANY_QUERIES, int)]
        for queries in (query, many):
            yield partial(top_k, queries, sample, k=10, **options)
            yield partial(threshold_search, queries, sample, threshold=strictest, **options)
        yield partial(exact_top_k, operands, 10, device, False, np.full(1, -np.inf))  # as for one part of a library
        if not number or isinstance(rows, Vectors) or may_have_groups:
            yield partial(top_k, query, rows, k=10, **options)
        if may_have_groups:
            yield partial(threshold_search, query, rows, threshold=strictest, **options)
        if not number:
            yield partial(threshold_search, many, sample[:MANY_QUERIES], threshold=loosest, **options)
        if not number and not isinstance(rows, MappedFingerprints):  # a large search first looks for equal rows
            n_queries = min(max(MANY_QUERIES, MIN_PAIRS // len(rows) + 1), SAMPLE_ROWS)
            yield partial(top_k, operands.x[np.zeros(n_queries, int)], rows, k=10, **options)


def prepare(library: Container, metric: MetricOption, device: DeviceOption) -> None:
    # A user's formula may be infinite for one of these made-up queries, which is no error of theirs.
    ignored = () if resolve(metric).bounded else (ValueError,)
    with pricing.eagerly():
        for search in _searches(library, metric, device):
            with suppress(*ignored):
                search()
