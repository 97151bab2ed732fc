"""Products that use each row once, so that their speed is that of memory: no layout or GEMM would repay its cost."""

from .pairs import Pairing, paired_scores

__all__ = ["Pairing", "paired_scores"]
