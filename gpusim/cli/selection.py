"""`gpusim cluster` and `gpusim pick`."""

from typing import Any

import click
import numpy as np

from ..metrics import MetricOption
from ..neighbors import butina, leader, maxmin
from ..plot import similarity_heatmap
from ..reductions import silhouette
from .inputs import InputFiles, concatenated, input_options, naming_files, numbered
from .options import INPUT, compute_options, k_option, output_option, plot_option, threshold_option
from .outputs import destination, show_progress


@click.command()
@click.argument("file", type=INPUT)
@threshold_option("Members are at least this similar to their centroid.", required=True)
@click.option("--reordering", is_flag=True, help="Count neighbours again after each cluster is taken.")
@click.option(
    "--silhouette", "scored", is_flag=True, help="Add each row's silhouette, and say the mean on standard error."
)
@output_option
@plot_option("Also draw the similarities, in order of cluster.")
@compute_options
@input_options
def cluster(
    file: str,
    threshold: float,
    reordering: bool,
    scored: bool,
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
        x = files.whole(file)
        with naming_files(metric, x):
            found = butina(
                x.rows,
                threshold=threshold,
                reordering=reordering,
                metric=metric,
                device=device,
                progress=show_progress(),
            )
        out.draw(similarity_heatmap, x.rows, found.labels, metric=metric, device=device)
        ids, n_clusters = x.ids, len(found.centroids)
        table = {"id": ids, "cluster": found.labels, "centroid": ids[found.centroids[found.labels]]}
        if scored:
            values = np.full(len(ids), np.nan)  # one cluster has no other to be compared with
            if n_clusters > 1:
                values = silhouette(x.rows, found.labels, metric=metric, device=device, progress=show_progress())
            mean, table["silhouette"] = float(values.mean(dtype=np.float64)) if n_clusters > 1 else np.nan, values
            click.echo(f"Mean silhouette: {mean} (clusters: {n_clusters:,})", err=True)
        out.write_table(table)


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
    output: str,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Choose a diverse subset of FILE. Give -k, --threshold or both. Ids are written in the order of picking."""
    is_leader = method == "leader" or (method is None and k is None)
    if k is None and threshold is None:
        raise click.UsageError("give -k, --threshold or both")
    if is_leader and k is not None:
        raise click.UsageError("Leader takes --threshold alone; leave out -k, or use --method maxmin")
    if seed is not None and (is_leader or owned):
        raise click.UsageError("--seed applies only to MaxMin, and not with --owned")
    files = InputFiles(reading, file, *owned)
    with destination(output, file, *owned) as out:
        x = both = files.whole(file)
        if owned:
            both = concatenated(list(numbered([x, *map(files.whole, owned)])))
        first = np.arange(len(x.rows), len(both.rows))
        options: dict[str, Any] = {"metric": metric, "device": device, "progress": show_progress()}
        with naming_files(metric, both):
            if threshold is not None and is_leader:
                picks = leader(both.rows, threshold=threshold, first=first, **options)
            else:
                start = first if len(first) else [0] if seed is None and len(x.rows) else None
                picks = maxmin(
                    both.rows, k=k and k + len(first), threshold=threshold, first=start, seed=seed, **options
                )
        picks = picks[len(first) :]
        out.write_table({"id": x.ids_at(picks), "rank": np.arange(1, len(picks) + 1)})
