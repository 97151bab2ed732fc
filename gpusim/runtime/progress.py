"""The `progress=` argument: False, True for a bar on standard error, or a callback."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

ProgressOption = bool | Callable[[float], object] | None
# Engines call this, from any thread, with the fraction of the whole job that they just finished.
Advance = Callable[[float], None]


def silent(share: float) -> None:
    """Report nothing."""


def part(advance: Advance, weight: float) -> Advance:
    """The reporter for a stage that is `weight` of the whole."""
    return lambda share: advance(share * weight)


class _Tally:
    """Adds up the fractions, and reports the total."""

    def __init__(self, report: Callable[[float], object]) -> None:
        self._report, self._done, self._lock = report, 0.0, threading.Lock()

    def __call__(self, share: float) -> None:
        with self._lock:
            self._done = min(1.0, self._done + share)
            self._report(self._done)


def reporting(progress: ProgressOption, label: str) -> AbstractContextManager[Advance]:
    """Turn the user's option into an `Advance`. A callback gets the fraction done, ending with 1.0."""
    return nullcontext(silent) if progress in (False, None) else _reporting(progress, label)


@contextmanager
def _reporting(progress: ProgressOption, label: str) -> Iterator[Advance]:
    if callable(progress):
        tally = _Tally(progress)
        yield tally
        tally(1.0)
    elif progress not in (True,):
        raise TypeError(f"progress must be True, False or a function of the fraction done, not {progress!r}")
    else:
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {elapsed}<{remaining}"
        with (
            tqdm(total=1000, desc=label, bar_format=layout) as bar,
            reporting(lambda done: bar.update(int(1000 * done) - bar.n), label) as advance,
        ):
            yield advance
