"""Turns whatever users pass into the containers that engines take."""

from .coerce import Operands, Rows, are_bits, as_numbers, as_operands, awaits_packing, coerced, score_dtype
from .mistakes import refuse_ready_matrix
from .vectors import Vectors

__all__ = [
    "Operands",
    "Rows",
    "Vectors",
    "are_bits",
    "as_numbers",
    "as_operands",
    "awaits_packing",
    "coerced",
    "refuse_ready_matrix",
    "score_dtype",
]
