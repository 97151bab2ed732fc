"""Faster ways to do steps of the plain path in `gemm.py`. Each gives its results, and `engines.py` chooses among them.

`cpu` has the Numba kernels and `cuda` those for a GPU. `counts` turns count fingerprints into bits, and `file_planes`
answers a few queries from a saved library with no wait for a compiler.
"""
