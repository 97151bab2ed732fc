"""Count fingerprints on the engines for bits.

A count c of a feature is c bits, its *levels* 1 to c, and Σ min(x, y) is the number of bits in common. `vocabulary`
gives the library's commonest levels a place in ordinary fingerprints, the *head*. What remains of the counts is the
*tail*: few pairs share any of it, so `tails` finds those through lists of rows, and no large count is spelled out.
`tiles` adds the two on any engine. The `cpu` engine adds them inside its own loop, where it can prune.
"""

from .tiles import OnCounts, counted

__all__ = ["OnCounts", "counted"]
