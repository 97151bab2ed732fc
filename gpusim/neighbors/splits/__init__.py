"""Splits with no similar pair across them.

Whole components are dealt out to the parts (`shares`). If some are too large for that, they are cut: `starts` makes
first guesses, `separator` improves each, and `recombine` makes one more from the best pieces of those. `split` keeps
the one that drops the fewest rows.
"""

from .split import Split, split

__all__ = ["Split", "split"]
