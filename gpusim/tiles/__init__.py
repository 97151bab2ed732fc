"""Scores come a tile at a time, so that no job but the matrix needs memory for all pairs.

A `job` is two sets of rows and a formula. An `engine` turns it into a `stream` of tiles, which any reduction can walk:
`matrix` copies them into an array, and `search` keeps their `hits`. `sides` reads rows as blocks for a product.
"""
