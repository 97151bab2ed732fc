"""Counts what a block of code asks of CUDA, and makes a card busy."""

import ctypes
from collections import Counter
from contextlib import contextmanager

from .linking import runtime


class Counts(ctypes.Structure):
    """The `Counters` of host.h.

    launches    kernels, calls of cuBLAS, CUB and Thrust, memsets, and copies within the card
    waits       times that the host waits for new work
    bytes       device memory that each launch touches, summed: its traffic if the caches were perfect
    uploaded, downloaded    bytes copied to and from the card
    kernels     distinct kernels launched, each of which NVRTC compiles on an empty cache
    names       the launches, by name
    """

    _fields_ = [(name, ctypes.c_ulong) for name in ("launches", "waits", "bytes", "uploaded", "downloaded", "kernels")]

    def __repr__(self):
        return repr({name: getattr(self, name) for name, _ in self._fields_} | vars(self))


@contextmanager
def counting():
    """Gives `Counts`, which are filled in when the block ends."""
    counts, stop = Counts(), runtime().hostcuda_stop_counting
    stop.restype = ctypes.c_char_p
    runtime().hostcuda_start_counting()
    try:
        yield counts
    finally:
        counts.names = Counter(stop().decode().splitlines())
        ctypes.pointer(counts)[0] = Counts.in_dll(runtime(), "hostcuda_counters")


@contextmanager
def only_free(n_bytes):
    """Within the block, other programs hold all of the current card's memory but this much."""
    import cupy

    pool, occupy = cupy.get_default_memory_pool(), runtime().hostcuda_occupy
    pool.free_all_blocks()
    taken = cupy.cuda.runtime.memGetInfo()[0] - max(0, n_bytes - pool.free_bytes())
    occupy(ctypes.c_long(taken))
    try:
        yield
    finally:
        occupy(ctypes.c_long(-taken))
