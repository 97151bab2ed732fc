"""`gpusim fingerprint`."""

from typing import Any

import click

from ..fingerprints import Fingerprints
from ..io.fps import dump_fps
from .inputs import MOLECULES, InputFiles, input_options
from .options import INPUT, output_option
from .outputs import destination


@click.command()
@click.argument("file", metavar="MOLECULES", type=INPUT)
@output_option
@input_options
def fingerprint(file: str, output: str, **reading: Any) -> None:
    """Turn SMILES or an SD file into an FPS file, which is far quicker to read."""
    files = InputFiles(reading, file)
    if files.formats[file] not in MOLECULES:
        raise click.UsageError(f"{file} holds vectors already; give a SMILES file or an SD file")
    with destination(output, file, suffixes=[".fps"]) as out:
        for index, (_, rows) in enumerate(files.pieces(file)):
            assert isinstance(rows, Fingerprints)
            dump_fps(out.file, rows, with_header=not index)
