"""The containers of bits and of counts."""

from .counted import CountFingerprints
from .packed import Fingerprints

__all__ = ["CountFingerprints", "Fingerprints"]
