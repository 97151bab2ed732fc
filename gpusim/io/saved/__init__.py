"""Saved libraries: any container in one .gpusim file, which is mapped into memory. docs/libraries.md has the format."""

from .reading import SUFFIX, is_library, load, manifest_of, split_library
from .writing import write_library

__all__ = ["SUFFIX", "is_library", "load", "manifest_of", "split_library", "write_library"]
