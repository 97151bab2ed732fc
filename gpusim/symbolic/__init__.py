"""Formulas as data: `tracing` records one, `algebra` tidies it and proves it symmetric, and `intervals` bounds it."""
