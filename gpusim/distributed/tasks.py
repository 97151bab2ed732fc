"""How gpusim's functions become Dask tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from distributed import default_client

from ..runtime.limits import usable_cores
from ..runtime.threads import thread_limit

Delayed = Any
# Results merged by one task. No task, and no client, holds more than this many at once.
FAN_IN = 16


def worker_slots() -> list[str | None]:
    """The worker of each task that can run at once, different workers first. None is a local thread."""
    try:
        threads = default_client().nthreads()
    except ValueError:  # no client
        return [None] * usable_cores()
    slots = sorted((slot, worker) for worker, count in threads.items() for slot in range(count))
    return [worker for _, worker in slots] or [None]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the partition's name in front of a `ValueError`, whose row numbers count from that partition's start."""
    try:
        yield
    except ValueError as error:
        if place and type(error) is ValueError:
            raise ValueError(f"{place}: {error}") from error
        raise


def _run(function: Callable[..., Any], place: str, *arguments: Any) -> Any:
    # A worker runs one task on each of its threads, so a task's share of the cores is one.
    with thread_limit(1), naming(place):
        return function(*arguments)


def task(function: Callable[..., Any], *arguments: Any, place: str = "", **options: Any) -> Delayed:
    """The call as a task. `arguments` may be tasks; `place` names the partition in error messages."""
    call = partial(_run, partial(function, **options), place)
    return dask.delayed(call)(*arguments, dask_key_name=f"{function.__name__.strip('_')}-{uuid4().hex}")


def merged_down(merge: Callable[[list[Any]], Any], parts: list[Delayed]) -> list[Delayed]:
    """The parts, with neighbours merged until few enough are left for one more `merge`."""
    while len(parts) > FAN_IN:
        parts = [task(merge, parts[start : start + FAN_IN]) for start in range(0, len(parts), FAN_IN)]
    return parts


def merge_tree(merge: Callable[[list[Any]], Any], parts: list[Delayed]) -> Delayed:
    """`merge` of all the parts, in their order."""
    return task(merge, merged_down(merge, parts))
