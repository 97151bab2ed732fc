"""`gpusim compare`."""

import json
from typing import Any

import click
import numpy as np

from ..clusterings import compare_clusterings
from ..io.labels import NUMBER, align, as_label, read_labels, settle_headers
from ..io.output import TABLE_SUFFIXES
from ..plot import confusion_matrix
from .inputs import refuse_one_pipe_twice, tell
from .options import INPUT, device_option, output_option, per_file, plot_option, table_options
from .outputs import destination

PER_FILE: dict[str, Any] = {"multiple": True, "callback": per_file}


def _special_label(option: str, text: str | None, sides: tuple[np.ndarray, np.ndarray]) -> int | float | str | None:
    """The label that an option names, as the files hold it. None if no item has it."""
    if text is None:
        return None
    label = as_label(text)
    if isinstance(label, int) and all(isinstance(value, str) for side in sides for value in side):
        raise ValueError(f"the label of {option} is {text}, but the files' labels are all text; name one of those")
    if isinstance(label, str) and any(side.dtype.kind == "f" for side in sides) and NUMBER.fullmatch(text):
        return float(text)
    return label if any(isinstance(label, int) or side.dtype == object for side in sides) else None


def _check_instance_options(noise: str | None, ignore: str | None, background: str) -> None:
    if noise is not None:
        raise click.UsageError("--instances does not take --noise; name that label with --background")
    if ignore == background:
        raise click.UsageError(
            f"--ignore {ignore} would trim the objects; --instances sets the background apart itself"
        )


@click.command()
@click.argument("a", type=INPUT)
@click.argument("b", type=INPUT)
@click.option("--json", "as_json", is_flag=True, help="Write one JSON object, not a table.")
@click.option("--noise", metavar="LABEL", help="Items with this label each count as a cluster of one.")
@click.option("--ignore", metavar="LABEL", help="Items with this label, in either file, are dropped from both.")
@click.option("--instances", is_flag=True, help="Match the objects of two segmentations, taking A as the truth.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="With --instances, the least intersection over union of a pair.  [default: 0.5]",
)
@click.option("--background", metavar="LABEL", help="With --instances, the label that is no object.  [default: 0]")
@click.option("--exact-labels", is_flag=True, help="Take labels such as 'A' and 'a' as different clusters.")
@click.option(
    "--label-column", metavar="COLUMN", help="The column of labels: its name, or its number from 1.", **PER_FILE
)
@click.option("--id-column", metavar="COLUMN", help="The column of ids, or none to match by row.", **PER_FILE)
@table_options(**PER_FILE)
@output_option
@plot_option("Also draw the confusion matrix.")
@device_option
def compare(
    a: str,
    b: str,
    as_json: bool,
    noise: str | None,
    ignore: str | None,
    instances: bool,
    threshold: float | None,
    background: str | None,
    exact_labels: bool,
    output: str,
    plot: str | None,
    device: str,
    **reading: list[Any],
) -> None:
    """Score how well two clusterings agree.

    A and B each hold one label to a line, a .npy array or label image, or a table such as `cluster` writes.
    Two tables with ids are matched by id, and anything else by row.

    An option that describes a file may be given twice: for A, then for B.
    """
    refuse_one_pipe_twice([a, b])
    if instances:
        background = "0" if background is None else background
        _check_instance_options(noise, ignore, background)
    elif threshold is not None or background is not None:
        raise click.UsageError("--threshold and --background need --instances")
    with destination(output, a, b, plot=plot, suffixes=[".json"] if as_json else TABLE_SUFFIXES) as out:
        stated = [{name: values[side] for name, values in reading.items()} for side in (0, 1)]
        files = settle_headers(
            *(
                read_labels(path, noise=background or noise, ignore=ignore, exact=exact_labels, **options)
                for path, options in zip((a, b), stated, strict=True)
            )
        )
        for path, note in dict.fromkeys((file.path, file.note) for file in files if file.note):
            tell(path, note)
        sides = align(*files)
        comparison = compare_clusterings(
            *sides,
            noise=_special_label("--noise", noise, sides),
            ignore=_special_label("--ignore", ignore, sides),
            device=device,
        )
        if instances:
            label = _special_label("--background", background, sides)
            scores = comparison.instances(0.5 if threshold is None else threshold, label).scores()
        else:
            scores = comparison.scores()
        columns = reading["label_column"]
        names = [f"{file.path}: {name}" if name else file.path for file, name in zip(files, columns, strict=True)]
        out.draw(confusion_matrix, comparison, names=names)
        if as_json:
            out.file.write(json.dumps(scores, indent=2).encode() + b"\n")
        else:
            digits = np.array(list(map(repr, scores.values())), "S")  # so that counts stay whole numbers
            out.write_table({"score": np.array(list(scores)), "value": digits})
