"""Worker processes, for work that holds the GIL."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import chain, islice
from typing import TypeVar

from .threads import get_num_threads

Task = TypeVar("Task")
Result = TypeVar("Result")

TASKS_AHEAD = 3  # for each process


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    from multiprocessing import parent_process

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def _may_have_children() -> bool:
    """The workers of `multiprocessing.Pool`, Dask and PyTorch may not, and they share the cores already."""
    from multiprocessing import current_process

    return not current_process().daemon


def map_in_processes(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Generator[Result, None, None]:
    """`map` on every core, if the tasks are many enough.

    It submits only a little ahead, so a stream takes bounded memory and there is nothing to cancel when it is
    stopped. Cancelling races with the death of a worker in `ProcessPoolExecutor`, which then prints a traceback.
    """
    tasks = iter(tasks)
    first = list(islice(tasks, TASKS_AHEAD * get_num_threads()))
    n_processes = len(first) // TASKS_AHEAD
    if n_processes < 2 or not _may_have_children():
        yield from map(work, chain(first, tasks))
        return
    from concurrent.futures import Future, ProcessPoolExecutor

    under_way: deque[Future[Result]] = deque()
    with ProcessPoolExecutor(n_processes, initializer=_start_worker) as pool:
        for task in chain(first, tasks):
            under_way.append(pool.submit(work, task))
            if len(under_way) >= TASKS_AHEAD * n_processes:
                yield under_way.popleft().result()
        for future in under_way:
            yield future.result()
