"""`gpusim cluster` and `gpusim pick`."""

from typing import Any

import click
import numpy as np

from ..metrics import MetricOption
from ..neighbors import butina, leader, maxmin
from ..plot import similarity_heatmap
from .inputs import InputFiles, input_options, naming_files
from .options import INPUT, compute_options, k_option, output_option, plot_option, require_one, threshold_option
from .outputs import destination, show_progress


@click.command()
@click.argument("file", type=INPUT)
@threshold_option("Members are at least this similar to their centroid.", required=True)
@click.option("--reordering", is_flag=True, help="Count neighbours again after each cluster is taken.")
@output_option
@plot_option("Also draw the similarities, in order of cluster.")
@compute_options
@input_options
def cluster(
    file: str,
    threshold: float,
    reordering: bool,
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
        ids = x.ids
        out.write_table({"id": ids, "cluster": found.labels, "centroid": ids[found.centroids[found.labels]]})


@click.command()
@click.argument("file", type=INPUT)
@k_option("Pick this many by MaxMin: each is the least like those before it.")
@threshold_option("Pick by Leader: each row that no earlier pick is this similar to.")
@click.option("--seed", type=click.IntRange(min=0), help="Start MaxMin at a random row, not at the first.")
@output_option
@compute_options
@input_options
def pick(
    file: str,
    k: int | None,
    threshold: float | None,
    seed: int | None,
    output: str,
    metric: MetricOption,
    device: str,
    **reading: Any,
) -> None:
    """Choose a diverse subset. Ids are written in the order of picking."""
    require_one(k, threshold)
    if seed is not None and k is None:
        raise click.UsageError("--seed applies only to -k")
    files = InputFiles(reading, file)
    with destination(output, file) as out:
        x = files.whole(file)
        options: dict[str, Any] = {"metric": metric, "device": device, "progress": show_progress()}
        with naming_files(metric, x):
            if threshold is not None:
                picks = leader(x.rows, threshold=threshold, **options)
            elif k is not None:
                first = [0] if seed is None and len(x.rows) else None
                picks = maxmin(x.rows, k=k, first=first, seed=seed, **options)
        out.write_table({"id": x.ids_at(picks), "rank": np.arange(1, len(picks) + 1)})
