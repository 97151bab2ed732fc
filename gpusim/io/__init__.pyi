from .fps import iter_fps, read_fps, write_fps
from .molecules import read_sdf, read_smiles
from .saved import load, write_library
from .source import FileFormatError

__all__ = ["FileFormatError", "iter_fps", "load", "read_fps", "read_sdf", "read_smiles", "write_fps", "write_library"]
