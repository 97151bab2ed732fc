"""What the CPU's and the card's groups of alike rows share: when to make them, and the bits that sort the rows.

A query has no more bits in common with a row than with the *union* of the row's group. So a search of the unions, which
are eight times fewer, rules out most rows.
"""

import numpy as np

from .. import backend
from ..backend import Array

MIN_ROWS = 160 << 10  # among fewer, groups are too loose to pay at a low threshold
REPAYING_QUERIES = 1 << 15  # for fewer, making the groups may take a tenth as long as the search
KEY_BITS, SAMPLE_ROWS = 46, 2048


def key_bits(words: Array) -> np.ndarray:
    """The bits that divide the rows most evenly. Rows that agree in these tend to be alike."""
    sample = np.ascontiguousarray(backend.to_host(words[:: -(-len(words) // SAMPLE_ROWS)]))
    shares = np.unpackbits(sample.view(np.uint8), axis=1, bitorder="little").mean(axis=0)
    return abs(shares - 0.5).argsort(kind="stable")[:KEY_BITS].astype(np.uint64)
