"""The commands that compare every row of a file: `matrix`, `histogram`, `cluster` and `pick`."""

from functools import partial
from typing import Any

import click
import numpy as np

from .. import plot as plots
from ..io.output import TABLE_SUFFIXES, dump_computed, is_mappable
from ..io.source import format_suffix
from ..metrics import MetricOption, resolve
from ..neighbors import butina, leader, maxmin
from ..plot import similarity_heatmap
from ..reductions import medoids, silhouette, similarity_histogram
from ..rows import as_operands
from ..runtime.limits import require_memory
from ..similarity import pairwise_distance, pairwise_similarity
from .filters import RowFilter, filter_options
from .inputs import InputFiles, VectorFile, concatenated, input_options, naming_files, numbered
from .options import (
    INPUT,
    compute_options,
    k_option,
    keep_option,
    output_option,
    parsed_by,
    plot_option,
    threshold_option,
)
from .outputs import ROW_SUFFIXES, destination, show_progress

TOO_LARGE_ADVICE = "Write it with -o OUT.npy, which needs only disk space, or use `gpusim search`."


@click.command()
@click.argument("file", type=INPUT)
@click.argument("other", metavar="[FILE]", type=INPUT, required=False)
@output_option
@click.option("--distance", is_flag=True, help="Write 1 - similarity. With --metric euclidean, this is implied.")
@click.option(
    "--dtype", type=click.Choice(["float32", "float64"]), help="Precision.  [default: float64; float32 for such input]"
)
@plot_option("Also draw the similarities, with like rows together.")
@compute_options
@input_options
def matrix(
    file: str,
    other: str | None,
    output: str,
    distance: bool,
    dtype: str | None,
    plot: str | None,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Score every row against every row, of one file or of two.

    The result is a table with ids, or with -o OUT.npy an array, which may be larger than memory.
    """
    files = InputFiles(reading, file, other)
    with destination(output, file, other, plot=plot, suffixes=(*TABLE_SUFFIXES, ".npy")) as out:
        x, y = files.whole(file), files.whole(other) if other else None
        shape = (len(x.rows), len((y or x).rows))
        with naming_files(metric, x, y):
            score_type = np.dtype(dtype or as_operands(x.sample, y and y.sample, resolve(metric)).dtype)
            compute = partial(
                pairwise_distance if distance or resolve(metric).is_distance else pairwise_similarity,
                x.rows,
                y and y.rows,
                metric=metric,
                dtype=score_type,
                device=device,
                progress=show_progress(),
            )
            is_array = format_suffix(output) == ".npy"
            if not (is_array and is_mappable(out.file)):
                n_bytes = shape[0] * shape[1] * score_type.itemsize
                require_memory(n_bytes, f"a {shape[0]:,} × {shape[1]:,} matrix", TOO_LARGE_ADVICE)
            out.draw(similarity_heatmap, x.rows, Y=y and y.rows, metric=metric, device=device)
            if is_array:
                dump_computed(out.file, shape, score_type, compute)
            else:
                out.write_columns(["id", *map(str, (y or x).ids.tolist())], [x.ids, compute()])


def _bins(text: str) -> int | list[float]:
    try:
        return [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a whole number nor edges such as 0,0.4,0.7,1") from None


@click.command()
@click.argument("file", type=INPUT)
@click.argument("other", metavar="[FILE]", type=INPUT, required=False)
@click.option(
    "--bins",
    type=parsed_by(_bins),
    default="100",
    metavar="N",
    show_default=True,
    help="Their number, or edges: 0,0.4,0.7,1.",
)
@output_option
@plot_option("Also draw the histogram.")
@compute_options
@input_options
def histogram(
    file: str,
    other: str | None,
    bins: int | list[float],
    output: str,
    plot: str | None,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Count the pairs at each similarity, within one file or between two.

    Within one file, each pair counts once. A bin holds its lower edge, and the last bin both. The last column
    counts a bin with all those above it: the pairs that a threshold at its lower edge would find.
    """
    if resolve(metric).is_distance:
        raise click.UsageError("a histogram counts similarities, and euclidean is a distance")
    files = InputFiles(reading, file, other)
    with destination(output, file, other, plot=plot) as out:
        x, y = files.whole(file), files.whole(other) if other else None
        with naming_files(metric, x, y):
            counts, edges = similarity_histogram(
                x.rows, y and y.rows, bins=bins, metric=metric, device=device, progress=show_progress()
            )
        out.draw(plots.similarity_histogram, counts, edges, name=f"{resolve(metric).name} similarity")
        out.write_table({"from": edges[:-1], "to": edges[1:], "pairs": counts, "at_least": counts[::-1].cumsum()[::-1]})


@click.command()
@click.argument("file", type=INPUT)
@threshold_option("Members are at least this similar to their centroid.", required=True)
@click.option("--reordering", is_flag=True, help="Count neighbours again after each cluster is taken.")
@click.option("--medoids", "with_medoids", is_flag=True, help="Add the id of the member most like the whole cluster.")
@click.option(
    "--silhouette", "scored", is_flag=True, help="Add each row's silhouette, and say the mean on standard error."
)
@keep_option()
@output_option
@plot_option("Also draw the similarities, in order of cluster.")
@compute_options
@input_options
def cluster(
    file: str,
    threshold: float,
    reordering: bool,
    with_medoids: bool,
    scored: bool,
    keep: list[str] | None,
    output: str,
    plot: str | None,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Group similar rows by Butina's method.

    Each row's id, its cluster and its centroid's id are written in the file's order, ready for `compare`.
    """
    files = InputFiles(reading, file)
    with destination(output, file, plot=plot) as out:
        x = files.whole(file, out.needs(keep))
        options: dict[str, Any] = {"metric": metric, "device": device, "progress": show_progress()}
        with naming_files(metric, x):
            found = butina(x.rows, threshold=threshold, reordering=reordering, **options)
        out.draw(similarity_heatmap, x.rows, found.labels, metric=metric, device=device)
        ids, n_clusters = x.ids, len(found.centroids)
        table = {"id": ids, "cluster": found.labels, "centroid": ids[found.centroids[found.labels]]}
        if with_medoids:
            table["medoid"] = ids[medoids(x.rows, found.labels, **options)[found.labels]]
        if scored:
            mean, table["silhouette"] = np.nan, np.full(len(ids), np.nan)  # one cluster has no other to compare with
            if n_clusters > 1:
                table["silhouette"] = silhouette(x.rows, found.labels, **options)
                mean = float(table["silhouette"].mean(dtype=np.float64))
            click.echo(f"Mean silhouette: {mean} (clusters: {n_clusters:,})", err=True)
        out.write_table(table, x.columns)


@click.command()
@click.argument("file", type=INPUT)
@k_option("Pick at most this many.")
@threshold_option("No pick is this similar to an earlier one.")
@click.option(
    "--method",
    type=click.Choice(["maxmin", "leader"], case_sensitive=False),
    help="MaxMin takes the row least like the picks so far; Leader takes each row, in order, that none resembles.  "
    "[default: maxmin with -k, else leader]",
)
@click.option("--owned", type=INPUT, multiple=True, help="A collection to add to: its rows count as picked already.")
@click.option("--seed", type=click.IntRange(min=0), help="Start MaxMin at a random row, not at the first.")
@filter_options
@keep_option()
@output_option
@compute_options
@input_options
def pick(
    file: str,
    k: int | None,
    threshold: float | None,
    method: str | None,
    owned: tuple[str, ...],
    seed: int | None,
    keep: list[str] | None,
    output: str,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Choose a diverse subset of FILE. Give -k, --threshold or both. Ids are written in the order of picking.

    With -o OUT.smi, each line is a SMILES and its id.
    """
    is_leader = method == "leader" or (method is None and k is None)
    if k is None and threshold is None:
        raise click.UsageError("give -k, --threshold or both")
    if is_leader and k is not None:
        raise click.UsageError("Leader takes --threshold alone; leave out -k, or use --method maxmin")
    if seed is not None and (is_leader or owned):
        raise click.UsageError("--seed applies only to MaxMin, and not with --owned")
    files = InputFiles(reading, file, *owned)
    with destination(output, file, *owned, *RowFilter.paths(reading), suffixes=ROW_SUFFIXES) as out:
        allowed = RowFilter(reading)
        x = files.whole(file, allowed.needs(keep := out.needs(keep)))
        where, x = allowed.mask(x), x.keeping(keep)
        allowed.finish()
        both = x.bare() if where is None else VectorFile(x.path, x.bare().rows[where])
        n_candidates = len(both.rows)
        if owned:
            both = concatenated(list(numbered([both, *(files.whole(path).bare() for path in owned)])))
        first = np.arange(n_candidates, len(both.rows))
        options: dict[str, Any] = {"metric": metric, "device": device, "progress": show_progress()}
        with naming_files(metric, both):
            if threshold is not None and is_leader:
                picks = leader(both.rows, threshold=threshold, first=first, **options)
            else:
                start = first if len(first) else [0] if seed is None and n_candidates else None
                most = k and k + len(first)
                picks = maxmin(both.rows, k=most, threshold=threshold, first=start, seed=seed, **options)
        picks = picks[len(first) :] if where is None else np.flatnonzero(where)[picks[len(first) :]]
        ranks = {} if out.is_smiles else {"rank": np.arange(1, len(picks) + 1)}
        out.write_table({"id": x.ids_at(picks), **ranks}, x.columns.take(picks))
