"""`gpusim matrix`."""

from functools import partial
from typing import Any

import click
import numpy as np

from ..io.arrays import dump_computed, is_mappable
from ..io.atomic import TABLE_SUFFIXES
from ..io.source import format_suffix
from ..metrics import MetricOption, resolve
from ..plot import similarity_heatmap
from ..rows import as_operands
from ..runtime.limits import require_memory
from ..similarity import pairwise_distance, pairwise_similarity
from .inputs import InputFiles, input_options, naming_files
from .options import INPUT, compute_options, output_option, plot_option
from .outputs import destination, show_progress

TOO_LARGE_ADVICE = "Write it with -o OUT.npy, which needs only disk space, or use `gpusim search`."


@click.command()
@click.argument("file", type=INPUT)
@click.argument("other", metavar="[FILE]", type=INPUT, required=False)
@output_option
@click.option("--distance", is_flag=True, help="Write 1 - similarity.")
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
                pairwise_distance if distance else pairwise_similarity,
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
