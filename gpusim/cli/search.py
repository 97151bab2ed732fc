"""`gpusim search`."""

import math
from collections.abc import Iterable
from concurrent.futures import CancelledError
from itertools import chain
from typing import Any, NamedTuple

import click
import numpy as np

from ..data.columns import text_column
from ..data.fp_types import require_one_type
from ..metrics import MetricOption, resolve
from ..neighbors import Neighbors
from ..neighbors.arguments import search_operands
from ..neighbors.parts import search_in_turn
from ..neighbors.search import neighbors_of, search_part
from ..runtime import import_extra
from .inputs import InputFiles, VectorFile, input_options, naming_files, numbered
from .options import INPUT, compute_options, k_option, output_option, threshold_option
from .outputs import destination, show_progress

# --ranked sorts the hits of an ordinary search if they are likely to be few, and otherwise searches the other way.
FEW_HITS, SELECTIVE_THRESHOLD = 1 << 20, 0.5


class Found(NamedTuple):
    """Hits, one for each line of the output."""

    queries: np.ndarray  # as row numbers
    rows: np.ndarray  # of the library
    ids: np.ndarray  # of those rows
    exact_scores: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, found: Neighbors, library: VectorFile | None = None) -> "Found":
        queries, rows, scores = found.hits()
        if library:
            ids = library.ids_at(rows)
        else:
            ids = rows if (names := found.ids) is None else text_column(list(map(str, names)))
        return cls(queries, rows, ids, scores, scores.astype(found.dtype, copy=False))

    def ranked(self, k: int | None) -> "Found":
        """The best `k` library rows, each with its best query. Ties go to the earlier row, and the earlier query."""
        order = np.lexsort((self.queries, self.rows, -self.exact_scores))
        order = order[np.sort(np.unique(self.rows[order], return_index=True)[1])][:k]
        return Found(*(field[order] for field in self))


def _search_whole(queries: VectorFile, library: VectorFile | None, options: dict[str, Any]) -> Found:
    """Search a library that is in memory or mapped, or the queries against each other."""
    with naming_files(options["metric"], queries, library):
        operands = search_operands(queries.rows, library and library.rows, options["metric"])
        threshold = -math.inf if options["threshold"] is None else options["threshold"]
        found = neighbors_of(operands, threshold, options["k"], options["device"], show_progress())
    return Found.of(found, library or queries)


def _search_stream(queries: VectorFile, pieces: Iterable[VectorFile], options: dict[str, Any]) -> Found:
    def search_piece(piece: VectorFile, floors: np.ndarray | None) -> Neighbors:
        with naming_files(options["metric"], queries, piece):
            return search_part(queries.rows, piece.rows, floors, **options)

    return Found.of(search_in_turn(search_piece, numbered(pieces)))


def _rank_stream(queries: VectorFile, pieces: Iterable[VectorFile], options: dict[str, Any]) -> Found:
    """Each library row's best query, by a search from the library's side. It needs a symmetric metric."""
    best_query: dict[str, Any] = {**options, "k": 1}
    parts, start, k, fp_type = list[Found](), 0, options["k"], None
    for piece in numbered(pieces):
        require_one_type(fp_type, piece_type := getattr(piece.rows, "fp_type", None), ("one file", piece.path))
        with naming_files(options["metric"], queries, piece):
            found = search_part(piece.rows, queries.rows, **best_query)
        rows, best, scores = found.hits()
        if k is not None and k < len(rows):  # so that few ids are looked up
            kept = scores >= np.partition(scores, -k)[-k]
            rows, best, scores = rows[kept], best[kept], scores[kept]
        parts.append(Found(best, rows + start, piece.ids_at(rows), scores, scores.astype(found.dtype)))
        if k is not None:
            parts = [Found(*map(np.concatenate, zip(*parts, strict=True))).ranked(k)]
        start, fp_type = start + len(piece.rows), fp_type or piece_type
    return Found(*map(np.concatenate, zip(*parts, strict=True)))


def _search_cluster(
    address: str, queries: VectorFile | None, paths: list[str], options: dict[str, Any]
) -> tuple[np.ndarray, Found]:
    """Have a Dask cluster's workers read and search the files. Returns the queries' ids, and the hits."""
    dask = import_extra("distributed", "dask", "--scheduler")
    from ..distributed import Library
    from ..distributed.search import search_partitions

    try:
        with dask.Client(address):
            if queries:
                return queries.ids, Found.of(search_partitions(queries.rows, paths, **options))
            library = Library(paths).persist(options["device"])
            ids, found = library.ids(), search_partitions(library, None, **options)
            return np.arange(len(found)) if ids is None else text_column(list(map(str, ids))), Found.of(found)
    except (dask.KilledWorker, CancelledError) as error:
        raise RuntimeError(f"the cluster at {address} did not finish the search: {error}") from error


def _search_files(
    queries: VectorFile, files: InputFiles, paths: list[str], ranked: bool, options: dict[str, Any]
) -> Found:
    k, threshold = options["k"], options["threshold"]
    are_few = (k and k * len(queries.rows) <= FEW_HITS) or (threshold or 0) >= SELECTIVE_THRESHOLD
    if ranked and not are_few and resolve(options["metric"]).symmetric:
        return _rank_stream(queries, chain.from_iterable(map(files.pieces, paths)), options)
    if len(paths) == 1 and files.is_mapped(paths[0]):
        return _search_whole(queries, files.whole(paths[0]), options)
    return _search_stream(queries, chain.from_iterable(map(files.streamed, paths)), options)


@click.command()
@click.argument("library", type=INPUT, nargs=-1, required=True)
@click.option("--queries", type=INPUT, help="Without queries, each row of LIBRARY is searched for among the others.")
@click.option("--query", metavar="SMILES", multiple=True, help="A molecule to search for. It may be given many times.")
@k_option("Find at most this many for each query: the most similar.")
@threshold_option("Find only those that are at least this similar.")
@click.option("--ranked", is_flag=True, help="Write one list: each library row once, by its best score with any query.")
@click.option("--scheduler", metavar="ADDRESS", help="Search on this Dask cluster, whose workers read LIBRARY.")
@output_option
@compute_options
@input_options
def search(
    library: tuple[str, ...],
    queries: str | None,
    query: tuple[str, ...],
    k: int | None,
    threshold: float | None,
    ranked: bool,
    scheduler: str | None,
    output: str,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Find each query's neighbours in LIBRARY, best first. Give -k, --threshold or both.

    With --ranked, -k is the length of the one list, and with neither limit the whole library is ranked.

    LIBRARY may be several files of any formats, and with queries or --scheduler larger than memory.
    Molecules are fingerprinted as the files of fingerprints say that they were.
    """
    if query and queries:
        raise click.UsageError("give either --query or --queries, and not both")
    if ranked and not (query or queries):
        raise click.UsageError("--ranked needs --queries or --query")
    if k is None and threshold is None:
        if not ranked:
            raise click.UsageError("give -k, --threshold or both")
        threshold = -1.0
    paths, files = list(library), InputFiles(reading, *library, queries, has_smiles=bool(query))
    if scheduler and not all(files.formats[path] in ("fps", "gpusim") and files.is_file(path) for path in paths):
        raise click.UsageError("--scheduler needs an FPS library or a saved one; make one with gpusim index")
    options = {"k": k, "threshold": threshold, "metric": metric, "device": device}
    with destination(output, *paths, queries) as out:
        x = files.given("--query", query) if query else files.whole(queries) if queries else None
        if scheduler:
            query_ids, found = _search_cluster(scheduler, x, paths, options)
        elif x is None:
            x = files.joined(paths)
            query_ids, found = x.ids, _search_whole(x, None, options)
        else:
            query_ids, found = x.ids, _search_files(x, files, paths, ranked, options)
        found = found.ranked(k) if ranked else found
        out.write_table({"query": query_ids[found.queries], "hit": found.ids, "similarity": found.scores})
