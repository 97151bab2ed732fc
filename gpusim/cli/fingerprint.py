"""`gpusim fingerprint`."""

from typing import Any

import click

from ..container import Container
from ..fingerprints import Fingerprints
from ..io.fps import dump_fps
from ..io.saved import is_library, write_library
from .inputs import MOLECULES, InputFiles, input_options
from .options import INPUT, output_option
from .outputs import destination, refuse_overwriting


@click.command()
@click.argument("file", metavar="MOLECULES", type=INPUT)
@output_option
@input_options
def fingerprint(file: str, output: str, **reading: Any) -> None:
    """Turn SMILES or an SD file into an FPS file, which is far quicker to read.

    With -o OUT.gpusim it writes a saved library, which can also hold counts.
    """
    files = InputFiles(reading, file)
    if files.formats[file] not in MOLECULES:
        raise click.UsageError(f"{file} holds vectors already; give a SMILES file or an SD file")
    if is_library(output):
        refuse_overwriting([output], [file])
        write_library(output, (rows for _, rows in files.pieces(file) if isinstance(rows, Container)))
        return
    if files.recipe.counts:
        raise click.UsageError("FPS cannot hold counts; write a saved library, with -o OUT.gpusim")
    with destination(output, file, suffixes=[".fps"]) as out:
        for index, (_, rows) in enumerate(files.pieces(file)):
            assert isinstance(rows, Fingerprints)
            dump_fps(out.file, rows, with_header=not index)
