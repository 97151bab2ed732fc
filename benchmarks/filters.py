"""Masks, and libraries in several parts, beside the searches that have neither."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gpusim
from gpusim import Fingerprints

from . import peers
from .datasets import CACHE, millions, packed, shuffled_smiles
from .harness import Options, Row, peak_megabytes, race, warm_time
from .search import is_top_k

N_QUERIES, N_NEW_ROWS = 2000, 10_000
N_REMEMBERED, BATCH_ROWS, N_STEPS = 240_000, 128, 50
FAISS_QUERIES = 200


def _masks(n_rows: int) -> Iterator[tuple[str, np.ndarray]]:
    draws = np.random.default_rng(0).random(n_rows)
    yield from (("half", draws < 0.5), ("1 in 1,000", draws < 0.001))


def _is_top_k_where(queries: np.ndarray, rows: np.ndarray, mask: np.ndarray, hits: Any, _: object) -> bool:
    places = np.flatnonzero(mask).searchsorted(hits.indices)
    return bool(mask[hits.indices].all()) and is_top_k(queries[:2], rows[mask], places)


def where(options: Options) -> Iterator[Row]:
    import faiss

    queries, rows = np.split(packed(options.large, "morgan"), [N_QUERIES])
    library, index = Fingerprints.from_packed(rows).prepare(), peers.faiss_binary(rows)
    for share, mask in _masks(len(rows)):
        bitmap, check = np.packbits(mask, bitorder="little"), partial(_is_top_k_where, queries, rows, mask)
        selector = faiss.IDSelectorBitmap(len(mask), faiss.swig_ptr(bitmap))
        for n in (1, N_QUERIES):
            job = f"top 10, {n:,} × {millions(len(rows))} Morgan, {share} allowed, prepared"
            search = partial(gpusim.top_k, Fingerprints.from_packed(queries[:n]), library, k=10)
            yield race(job, partial(search, where=mask), "our search with no mask", search, check, 1 / 1.5)
            theirs = partial(index.search, queries[:n][:FAISS_QUERIES], 10, params=faiss.SearchParameters(sel=selector))
            row, scale = race(job, partial(search, where=mask), "FAISS", theirs, check), max(1, n // FAISS_QUERIES)
            peer = "FAISS with an IDSelector" + f", {scale} × its time for {FAISS_QUERIES} queries" * (scale > 1)
            yield Row(job, row.ours, peer, row.theirs * scale, 10, one_core=n == 1)


def saved_with_a_part(options: Options) -> Iterator[Row]:
    queries, rows = np.split(packed(options.large, "morgan"), [N_QUERIES])
    whole = Fingerprints.from_packed(rows, ids=map(str, range(len(rows))))
    with TemporaryDirectory(dir=CACHE) as folder:
        whole[:-N_NEW_ROWS].save(path := f"{folder}/old.gpusim")
        parts, size = [gpusim.load(path).prepare(), whole[-N_NEW_ROWS:].prepare()], millions(len(rows))
        for n in (1, N_QUERIES):
            search = partial(gpusim.top_k, Fingerprints.from_packed(queries[:n]), k=10)
            yield race(
                f"top 10, {n:,} × a saved library of {size} Morgan and a part of 10k",
                partial(search, parts),
                "our two searches",
                lambda search=search: list(map(search, parts)),
                lambda hits, _: is_top_k(queries[:2], rows, hits.indices),
                1 / 1.2,
            )
            for share, mask in _masks(len(parts[0])):
                yield race(
                    f"top 10, {n:,} × a saved library of {size} Morgan, {share} allowed",
                    partial(search, parts[0], where=mask),
                    "our search with no mask",
                    partial(search, parts[0]),
                    partial(_is_top_k_where, queries, rows[:-N_NEW_ROWS], mask),
                    1 / 1.5,
                )
        code = f"import gpusim\nold = gpusim.load({path!r})\nnew = old[:2]\ngpusim.top_k(new[0], {{}}, k=10)"
        both, alone = (peak_megabytes(code.format(library)) for library in ("[old, new]", "old"))
        yield Row("peak memory, a saved library and a part", both, "the saved library alone", alone, 1 / 1.2, unit="MB")


def _remember(memory: list[Any], batch: Any) -> None:
    """As in docs/recipes.md."""
    memory.append(batch)
    while len(memory) > 1 and len(memory[-2]) <= 4 * len(memory[-1]):
        memory[-2:] = [batch.concatenate(memory[-2:])]


def generative_loop(options: Options) -> Iterator[Row]:
    smiles = shuffled_smiles(options.large)[: N_REMEMBERED + N_STEPS * BATCH_ROWS]
    for kind in ("bits", "counts"):
        rows = gpusim.fingerprint_molecules(smiles, counts=kind == "counts")
        first = rows[: len(rows) - N_STEPS * BATCH_ROWS].prepare()

        def loop(grows: bool, rows: Any = rows, first: Any = first) -> Any:
            memory = [first]
            for start in range(len(first), len(rows), BATCH_ROWS):
                hits = gpusim.top_k(batch := rows[start : start + BATCH_ROWS], memory, k=1)
                if grows:
                    _remember(memory, batch)
            return hits

        expected = gpusim.top_k(rows[-BATCH_ROWS:], rows[:-BATCH_ROWS], k=1)
        assert np.array_equal(loop(True).indices, expected.indices)
        ours, fixed = (warm_time(partial(loop, grows)) / N_STEPS for grows in (True, False))
        job = f"a generative loop's step: search {BATCH_ROWS} in {len(first):,} Morgan {kind}, and add them"
        yield Row(job, ours, "our search of a fixed library", fixed, None)
        yield Row(job, ours, "10 ms, or twice that search", max(0.01, 2 * fixed))


GROUPS = [where, saved_with_a_part, generative_loop]
