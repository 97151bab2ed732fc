"""The contingency table, and how pairs of codes are counted into it."""
