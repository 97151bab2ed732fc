"""`gpusim search`."""

import math
from collections.abc import Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, NamedTuple

import click
import numpy as np

from ..data.columns import Columns, text_column
from ..data.fp_types import require_one_type
from ..metrics import MetricOption, resolve
from ..neighbors import Neighbors
from ..neighbors.arguments import search_operands
from ..neighbors.parts import search_in_turn
from ..neighbors.search import neighbors_of, search_part
from ..runtime import import_extra
from .candidates import Candidates, LibraryFiles
from .filters import RowFilter, filter_options
from .inputs import InputFiles, VectorFile, input_options, naming_files, with_only
from .options import INPUT, compute_options, k_option, keep_option, output_option, threshold_option
from .outputs import destination, show_progress

# --ranked sorts the hits of an ordinary search if they are likely to be few, and otherwise searches the other way.
FEW_HITS, SELECTIVE_THRESHOLD = 1 << 20, 0.5


def _reported(found: Neighbors, exact_scores: np.ndarray) -> np.ndarray:
    return found.metric.narrowed(found.metric.reported(exact_scores), found.dtype)


class Found(NamedTuple):
    """Hits, one for each line of the output."""

    queries: np.ndarray  # as row numbers
    rows: np.ndarray  # of the library
    ids: np.ndarray  # of those rows
    exact_scores: np.ndarray
    scores: np.ndarray
    columns: Columns  # of those rows

    @classmethod
    def of(cls, found: Neighbors, library: VectorFile | None = None) -> "Found":
        queries, rows, scores = found.hits()
        if library:
            ids = library.ids_at(rows)
        else:
            ids = rows if (names := found.ids) is None else text_column(list(map(str, names)))
        return cls(queries, rows, ids, scores, _reported(found, scores), found.details.columns_at(rows))

    @classmethod
    def joined(cls, parts: list["Found"]) -> "Found":
        arrays: list[Any] = [np.concatenate(field) for field in zip(*(part[:-1] for part in parts), strict=True)]
        return cls._make([*arrays, Columns.concatenate([part.columns for part in parts])])

    def ranked(self, k: int | None) -> "Found":
        """The best `k` library rows, each with its best query. Ties go to the earlier row, and the earlier query."""
        order = np.lexsort((self.queries, self.rows, -self.exact_scores))
        order = order[np.sort(np.unique(self.rows[order], return_index=True)[1])][:k]
        return Found._make(field.take(order) for field in self)


def _search_whole(
    queries: VectorFile, library: VectorFile | None, where: np.ndarray | None, options: dict[str, Any]
) -> Found:
    """Search a library that is in memory or mapped, or the queries against each other."""
    with naming_files(options["metric"], queries, library):
        operands = search_operands(queries.rows, library and library.rows, options["metric"])
        threshold = -math.inf if options["threshold"] is None else options["threshold"]
        found = neighbors_of(operands, threshold, options["k"], options["device"], show_progress(), where=where)
    return Found.of(found, library or queries)


def _search_stream(queries: VectorFile, pieces: Iterable[Candidates], options: dict[str, Any]) -> Found:
    def search_piece(piece: Candidates, floors: np.ndarray | None) -> Neighbors:
        with naming_files(options["metric"], queries, piece.file):
            return search_part(queries.rows, piece.file.rows, floors, where=piece.where, **options)

    return Found.of(search_in_turn(search_piece, pieces))


def _rank_stream(queries: VectorFile, pieces: Iterable[Candidates], options: dict[str, Any]) -> Found:
    """Each library row's best query, by a search from the library's side. It needs a symmetric metric."""
    best_query: dict[str, Any] = {**options, "k": 1}
    parts, start, k, fp_type = list[Found](), 0, options["k"], None
    for piece, where in pieces:
        require_one_type(fp_type, piece_type := getattr(piece.rows, "fp_type", None), ("one file", piece.path))
        with naming_files(options["metric"], queries, piece):
            found = search_part(piece.bare().rows[slice(None) if where is None else where], queries.rows, **best_query)
        rows, best, scores = found.hits()
        rows = rows if where is None else np.flatnonzero(where)[rows]
        if k is not None and k < len(rows):  # so that few ids are looked up
            kept = scores >= np.partition(scores, -k)[-k]
            rows, best, scores = rows[kept], best[kept], scores[kept]
        ids, columns = piece.ids_at(rows), piece.columns.take(rows)
        parts.append(Found(best, rows + start, ids, scores, _reported(found, scores), columns))
        if k is not None:
            parts = [Found.joined(parts).ranked(k)]
        start, fp_type = start + len(piece.rows), fp_type or piece_type
    return Found.joined(parts)


def _search_cluster(
    address: str, queries: VectorFile | None, library: LibraryFiles, options: dict[str, Any]
) -> tuple[np.ndarray, Found]:
    """Have a Dask cluster's workers read and search the files. Returns the queries' ids, and the hits."""
    dask = import_extra("distributed", "dask", "--scheduler")
    from ..distributed import Library
    from ..distributed.search import search_partitions
    from ..distributed.tasks import task

    where = library.where()
    try:
        with dask.Client(address):
            parts = Library(
                part if part.path else replace(part, rows=task(with_only, part.rows, keep=library.keep, path=path))
                for path in library.paths
                for part in Library(path).partitions
            )
            if queries:
                return queries.ids, Found.of(search_partitions(queries.rows, parts, where, **options))
            parts = parts.persist(options["device"])
            ids, found = parts.ids(), search_partitions(parts, None, where, **options)
            return np.arange(len(found)) if ids is None else text_column(list(map(str, ids))), Found.of(found)
    except (dask.KilledWorker, CancelledError) as error:
        raise RuntimeError(f"the cluster at {address} did not finish the search: {error}") from error


def _search_files(queries: VectorFile, library: LibraryFiles, ranked: bool, options: dict[str, Any]) -> Found:
    k, threshold = options["k"], options["threshold"]
    is_selective = resolve(options["metric"]).bounded and (threshold or 0) >= SELECTIVE_THRESHOLD
    are_few = len(queries.rows) == 1 or (k and k * len(queries.rows) <= FEW_HITS) or is_selective
    if ranked and not are_few and resolve(options["metric"]).symmetric:
        return _rank_stream(queries, library.pieces(are_small=True), options)
    if library.is_mapped:
        return _search_whole(queries, *library.whole(), options)
    return _search_stream(queries, library.pieces(), options)


@click.command()
@click.argument("library", type=INPUT, nargs=-1, required=True)
@click.option("--queries", type=INPUT, help="Without queries, each row of LIBRARY is searched for among the others.")
@click.option("--query", metavar="SMILES", multiple=True, help="A molecule to search for. It may be given many times.")
@click.option(
    "--query-id", metavar="ID", multiple=True, help="A row of LIBRARY to search for. It may be given many times."
)
@k_option("Find at most this many for each query: the most similar.")
@threshold_option("Find only those that are at least this similar.")
@click.option("--ranked", is_flag=True, help="Write one list: each library row once, by its best score with any query.")
@click.option("--scheduler", metavar="ADDRESS", help="Search on this Dask cluster, whose workers read LIBRARY.")
@filter_options
@keep_option()
@output_option
@compute_options
@input_options
def search(
    library: tuple[str, ...],
    queries: str | None,
    query: tuple[str, ...],
    query_id: tuple[str, ...],
    k: int | None,
    threshold: float | None,
    ranked: bool,
    scheduler: str | None,
    keep: list[str] | None,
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
    if (n_ways := sum(map(bool, (query, query_id, queries)))) > 1:
        raise click.UsageError("give only one of --query, --query-id and --queries")
    if ranked and not n_ways:
        raise click.UsageError("--ranked needs --queries, --query or --query-id")
    if k is None and threshold is None:
        if not ranked:
            raise click.UsageError("give -k, --threshold or both")
        threshold = resolve(metric).reported(max(resolve(metric).bounds[0], -1e300))
    paths, files = list(library), InputFiles(reading, *library, queries, has_smiles=bool(query))
    if scheduler and not all(files.formats[path] in ("fps", "gpusim") and files.is_file(path) for path in paths):
        raise click.UsageError("--scheduler needs an FPS library or a saved one; make one with gpusim index")
    if scheduler and keep and (bare := [path for path in paths if files.formats[path] == "fps"]):
        raise click.UsageError(f"--keep needs columns, and {bare[0]} is an FPS file, which has none")
    options = {"k": k, "threshold": threshold, "metric": metric, "device": device}
    with destination(output, *paths, queries, *RowFilter.paths(reading)) as out:
        searched = LibraryFiles(files, paths, keep or [], RowFilter(reading))
        x = files.given("--query", query) if query else files.whole(queries) if queries else None
        x = searched.rows_of(query_id) if query_id else x
        if scheduler:
            query_ids, found = _search_cluster(scheduler, x, searched, options)
        elif x is None:
            x, where = searched.whole()
            query_ids, found = x.ids, _search_whole(x, None, where, options)
        else:
            query_ids, found = x.ids, _search_files(x, searched, ranked, options)
        found = found.ranked(k) if ranked else found
        hits = {"query": query_ids[found.queries], "hit": found.ids, resolve(metric).score_name: found.scores}
        out.write_table(hits, found.columns)
