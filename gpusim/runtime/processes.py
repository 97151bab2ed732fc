"""Worker processes, for work that holds the GIL."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from itertools import chain, islice
from typing import Any, TypeVar

from .threads import get_num_threads

Task = TypeVar("Task")
Result = TypeVar("Result")

TASKS_AHEAD = 3  # for each process
MAX_WINDOWS_WORKERS = 61  # it can wait for only 63 handles, and the pool needs two


def _exit_with_parent() -> None:
    from multiprocessing import parent_process

    parent: Any = parent_process()
    if parent.sentinel is not None:
        parent.join()
    while parent.sentinel is None and os.getppid() == parent.pid:  # loky gives POSIX workers no sentinel
        time.sleep(0.1)
    os._exit(1)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _pool(n_processes: int) -> Executor:
    """Workers that do not run the user's script again, so that it needs no `__main__` guard.

    Forked workers start at once. Where Python does not fork, its workers would import the script, so loky's are used.
    """
    import multiprocessing

    if (multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) == "fork":
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(n_processes, multiprocessing.get_context("fork"), _start_worker)
    import loky

    return loky.ProcessPoolExecutor(n_processes, initializer=_start_worker)


def _may_have_children() -> bool:
    """False in a worker of `multiprocessing.Pool`, Dask or PyTorch, which already has its share of the cores."""
    from multiprocessing import current_process

    return not current_process().daemon


def map_in_processes(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Generator[Result, None, None]:
    """`map` on every core, if there are enough tasks.

    It submits only a little ahead, so a stream takes bounded memory and there is nothing to cancel when it is
    stopped. Cancelling races with the death of a worker in `ProcessPoolExecutor`, which then prints a traceback.
    """
    tasks = iter(tasks)
    most = min(get_num_threads(), MAX_WINDOWS_WORKERS) if sys.platform == "win32" else get_num_threads()
    first = list(islice(tasks, TASKS_AHEAD * most))
    n_processes = len(first) // TASKS_AHEAD
    if n_processes < 2 or not _may_have_children():
        yield from map(work, chain(first, tasks))
        return
    under_way: deque[Future[Result]] = deque()
    with _pool(n_processes) as pool:
        for task in chain(first, tasks):
            under_way.append(pool.submit(work, task))
            if len(under_way) >= TASKS_AHEAD * n_processes:
                yield under_way.popleft().result()
        for future in under_way:
            yield future.result()
