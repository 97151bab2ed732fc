"""RDKit's vector types, recognised without importing RDKit."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..fingerprints import CountFingerprints, Fingerprints


def is_rdkit_vector(value: Any) -> bool:
    return type(value).__module__.startswith("rdkit.DataStructs")


def convert(vectors: Sequence[Any], example: Any, name: str) -> Any:
    """`Fingerprints` for explicit bit vectors, `CountFingerprints` for counts, and a CSR matrix for sparse bits."""
    kind = type(example)
    for index, vector in enumerate(vectors):
        if type(vector) is not kind:
            raise TypeError(f"{name}[{index}] is a {type(vector).__name__}, where others are {kind.__name__}")
    if kind.__name__ == "ExplicitBitVect":
        return Fingerprints.from_rdkit(vectors)
    if not hasattr(kind, "GetOnBits"):
        return CountFingerprints.from_rdkit(vectors)
    from scipy.sparse import csr_array

    if len(widths := {vector.GetNumBits() for vector in vectors}) > 1:
        raise ValueError(f"{name} mixes widths of {sorted(widths)}; make them all with one generator")
    rows = [vector.GetOnBits() for vector in vectors]
    columns = np.fromiter(chain.from_iterable(rows), np.int64) % 2**32  # RDKit gives those from 2**31 up as negative
    arrays = np.ones(len(columns), np.uint8), columns, np.cumsum([0, *map(len, rows)])
    return csr_array(arrays, shape=(len(rows), widths.pop()))
