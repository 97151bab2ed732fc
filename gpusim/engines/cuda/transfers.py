"""Copies to the card that overlap the work on it."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ... import backend
from ...backend import Array, CardArray, Namespace
from ..base import wait


def uploads(xp: Namespace, parts: list[np.ndarray]) -> Iterator[Array]:
    """The parts on the card. While the caller works on one, a thread copies the next on a stream of its own."""
    if len(parts) == 1:
        yield backend.move(parts[0], xp)
        return
    card, stream = xp.cuda.Device(), xp.cuda.Stream(non_blocking=True)

    def copy(part: np.ndarray, target: CardArray) -> Array:
        with card:
            target.set(part, stream)
            stream.synchronize()
        return target

    def begin(part: np.ndarray) -> Future[Array]:
        target = xp.empty(part.shape, part.dtype)
        wait(xp)  # the pool hands out memory that the current stream may still be using
        return copier.submit(copy, part, target)

    with ThreadPoolExecutor(1) as copier:
        coming = begin(parts[0])
        for part in parts[1:]:
            ready, coming = coming.result(), begin(part)
            yield ready
        yield coming.result()
