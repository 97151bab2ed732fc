"""Ordinary threads over work that releases the GIL. Unlike OpenMP's, they survive forks and concurrent calls."""

import operator
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, Generic, Self, TypeVar

from .limits import usable_cores
from .pricing import estimate
from .progress import Advance, silent

Task = TypeVar("Task")

UNTHREADED_PRODUCTS = 1 << 13  # BLAS itself keeps smaller calls on one thread
SMALL_BLAS_SECONDS = 0.003

_NO_CONTEXT = nullcontext()
_fork_lock = threading.Lock()
_threads_delaying_fork: set[int] = set()
_process_setting: int | None = None
_local_setting: ContextVar[int | None] = ContextVar("gpusim_threads", default=None)
_has_stopped: ContextVar[Callable[[], bool]] = ContextVar("gpusim_stopped", default=lambda: False)


def _positive(count: int) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"the thread count must be at least 1, not {count}")
    return int(count)


def get_num_threads() -> int:
    """The number of threads that CPU work uses.

    It is the value given to `set_num_threads`, else `GPUSIM_NUM_THREADS`, else the number of cores that the
    process may run on, within its container's CPU quota.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.get_num_threads() >= 1
    True
    """
    if setting := _local_setting.get() or _process_setting:
        return setting
    if text := os.environ.get("GPUSIM_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"GPUSIM_NUM_THREADS must be a whole number of at least 1, not {text!r}")
        return int(text)
    return usable_cores()


def set_num_threads(count: int | None) -> None:
    """Set the number of threads for CPU work in this process. None restores the default.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.set_num_threads(1)
    >>> gpusim.get_num_threads()
    1
    >>> gpusim.set_num_threads(None)
    """
    global _process_setting
    _process_setting = None if count is None else _positive(count)


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Use `count` threads for the calls that this thread makes inside the block."""
    token = _local_setting.set(_positive(count))
    try:
        yield
    finally:
        _local_setting.reset(token)


def spans(stop: int, size: int, start: int = 0) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(start, stop)`."""
    size = max(1, size)
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start on demand, so the cap costs nothing.
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="gpusim")


def checkpoint() -> None:
    """Call this within a long step of a task. It raises if another thread has failed, or was interrupted."""
    if _has_stopped.get()():
        raise CancelledError


class SharedTasks(Generic[Task]):
    """In this context, helper threads call `work` on tasks from a queue, and the caller iterates over its share.

    After an error or Ctrl-C in any thread, the others take no further task. If the work `calls_blas`, BLAS is kept to
    one thread, since its own threads would compete with these.
    """

    def __init__(
        self,
        work: Callable[[Task], object],
        tasks: Iterable[Task],
        threads: int | None = None,
        calls_blas: bool = False,
    ) -> None:
        self.work, self.queue, self.stopped = work, deque(tasks), False
        is_alone = len(self.queue) < 2
        self.n_helpers = 0 if is_alone else min(threads or get_num_threads(), len(self.queue)) - 1
        limits_blas = calls_blas and not (is_alone and get_num_threads() >= usable_cores())
        self.blas = _serial_blas if limits_blas else nullcontext
        self.helpers: list[Future[None]] = []

    def __iter__(self) -> Iterator[Task]:
        while not self.stopped:
            try:
                task = self.queue.popleft()
            except IndexError:
                return
            yield task

    def _help(self) -> None:
        _has_stopped.set(lambda: self.stopped)
        try:
            with suppress(CancelledError), self.blas():  # the caller raises the cause of a cancellation
                for task in self:
                    self.work(task)
        except BaseException:
            self.stopped = True
            raise

    def __enter__(self) -> Self:
        self.own_blas: AbstractContextManager[None] = self.blas()
        self.own_blas.__enter__()
        try:
            self.helpers.extend(_pool().submit(self._help) for _ in range(self.n_helpers))
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            for helper in () if error_type else self.helpers:
                helper.result()
        finally:
            self.stopped = True
            if self.helpers:
                wait(self.helpers)
            self.own_blas.__exit__(None, None, None)
            del self.work  # it may refer back to this object, and the cycle would keep the job's arrays alive


def run_tasks(
    work: Callable[[Task], Iterable[float] | None],
    tasks: Iterable[Task],
    advance: Advance = silent,
    threads: int | None = None,
    calls_blas: bool = False,
) -> None:
    """Call `work` on each task, as `SharedTasks`.

    A long task is a generator that yields the fraction of the job that each step finished, and can stop at any step.
    """

    if len(tasks := list(tasks)) == 1 and not calls_blas:  # sharing it out would show in a small search
        for share in work(tasks[0]) or ():
            advance(share)
        return

    def finish(task: Task) -> None:
        for share in work(task) or ():
            advance(share)
            if shared.stopped:
                return

    shared = SharedTasks(finish, tasks, threads, calls_blas)
    with shared:
        for task in shared:
            finish(task)


@contextmanager
def no_fork() -> Iterator[None]:
    """Make `os.fork` in other threads wait for the end of the block, which must not itself wait for a thread.

    OpenBLAS hangs if the process forks during a call. A child forked during an import or a compilation inherits
    locks that nothing will release.
    """
    if (thread := threading.get_ident()) in _threads_delaying_fork:
        yield
        return
    try:
        with _fork_lock:
            _threads_delaying_fork.add(thread)
        yield
    finally:
        _threads_delaying_fork.discard(thread)


def _before_fork() -> None:
    _fork_lock.acquire()
    while _threads_delaying_fork - {threading.get_ident()}:
        time.sleep(0.001)


@cache
def _blas() -> tuple[list[Any], threading.Lock]:
    with no_fork():
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers, threading.Lock()


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread.

    Some libraries keep that limit for the process and others for each thread, so only a thread that finds BLAS
    unlimited sets the limit, and restores it.
    """
    libraries, lock = _blas()
    with lock:
        limited = [(library, count) for library in libraries if (count := library.num_threads or 1) > 1]
        for library, _ in limited:
            library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in limited:
            library.set_num_threads(count)


def blas_call(n_products: int, n_elements: int) -> AbstractContextManager[None]:
    """The context for one BLAS call of so many multiply-adds, on arrays of so many elements.

    A small call stays on one thread: BLAS's threads wait for each other, which is slow when the cores are busy.
    """
    if n_products < UNTHREADED_PRODUCTS:
        return _NO_CONTEXT
    return _small_blas_call() if estimate(products=n_products, elements=n_elements) < SMALL_BLAS_SECONDS else no_fork()


@contextmanager
def _small_blas_call() -> Iterator[None]:
    with no_fork(), _serial_blas():
        yield


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_fork_lock.release, after_in_child=_fork_lock.release)
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_blas.cache_clear)
