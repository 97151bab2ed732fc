"""Reading and writing the files that vectors and labels come in."""

from .fps import iter_fps, read_fps, write_fps
from .saved import load, write_library
from .smiles import read_smiles
from .source import FileFormatError

__all__ = ["FileFormatError", "iter_fps", "load", "read_fps", "read_smiles", "write_fps", "write_library"]
