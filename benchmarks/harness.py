"""What every suite shares: timing, and the row that it reports."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

BUDGET = 0.3  # seconds of repeats for each side of a row
ONCE, PEER_ONCE = 3.0, 1.5  # a run longer than this is not repeated
BRIEF = 1e-3  # a job of fewer seconds need not keep up with its peer
OURSELVES = ("our ", "local", "the library in memory")  # how the name of a peer that is gpusim starts


@dataclass(frozen=True)
class Options:
    smiles: Path  # the molecules for the headline jobs
    large: Path  # millions of molecules, for the large jobs
    unseen: list[Path]  # other molecules, for the survey


@dataclass(frozen=True)
class Row:
    """One job: our figure beside a peer's or a floor's, in one unit, where less is better."""

    job: str
    ours: float
    peer: str
    theirs: float
    target: float | None = 1.0  # the least `theirs / ours` that we accept; None for a figure only reported
    unit: str = "s"
    unprepared: float | None = None  # our figure with the preparation that `ours` leaves out
    one_core: bool = False  # of the peer

    def __post_init__(self) -> None:
        if self.unit == "s" and self.ours < BRIEF and (self.target or 0) <= 1:
            object.__setattr__(self, "target", None)

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


def _times(job: Callable[[], Any], budget: float, once: float) -> tuple[list[float], Any]:
    times: list[float] = []
    while not times or (times[0] < once and (sum(times) < budget or len(times) < 3)):
        result = None  # frees the last result outside the timed part
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return times, result


def median_time(job: Callable[[], Any], budget: float = BUDGET, once: float = ONCE) -> tuple[float, Any]:
    """The median time of at least three runs that fill `budget` seconds, or of one over `once`, and the result."""
    times, result = _times(job, budget, once)
    return median(times), result


def _warm_up(job: Callable[[], Any]) -> float:
    """Load the job's kernels, since first calls have rows of their own. Return the `once` for its later runs."""
    return ONCE if median_time(job, once=0)[0] > ONCE else math.inf  # a later process may stop to compile


def _helpers_seconds() -> float:
    """The processor time of this process's other threads."""
    return time.process_time() - time.thread_time()


def _turn(job: Callable[[], Any], budget: float, once: float) -> tuple[list[float], Any, bool]:
    """`_times` once the other side's BLAS or OpenMP threads have stopped spinning, and whether it used one core."""
    for _ in range(30):
        helpers = _helpers_seconds()
        time.sleep(0.015)
        if _helpers_seconds() - helpers < 0.002:
            break
    helpers, children = _helpers_seconds(), sum(os.times()[2:4])
    times, result = _times(job, budget, once)
    helpers, children = _helpers_seconds() - helpers, sum(os.times()[2:4]) - children
    return times, result, helpers < 0.1 * sum(times) and children < 1.25 * sum(times)


def race(
    job: str,
    ours: Callable[[], Any],
    peer: str,
    theirs: Callable[[], Any],
    check: Callable[[Any, Any], object],
    target: float | None = 1.0,
    budget: float = BUDGET,
    unprepared: Callable[[], Any] | None = None,
) -> Row:
    """Time both sides. `check(our result, theirs)` must raise, or return False, if they disagree.

    If `ours` is given something prepared, `unprepared` is the same job from the raw array.
    """
    our_times, our_result, _ = _turn(ours, budget / 2, _warm_up(ours))
    once = _warm_up(theirs) if peer.startswith(OURSELVES) else PEER_ONCE
    # A virtual machine's first touch of memory is slow. Our warm-up has paid for ours, and this pays for the peer's.
    np.ones(getattr(our_result, "nbytes", 0), np.uint8)
    their_times, their_result, one_core = _turn(theirs, budget / 2, once)
    if max(median(our_times), median(their_times)) < budget / 2:  # a second turn, in case the machine was busy
        our_times += _turn(ours, budget / 2, ONCE)[0]
        their_times += _turn(theirs, budget / 2, PEER_ONCE)[0]
    verdict = check(our_result, their_result)
    if verdict is not None and not verdict:
        raise AssertionError(f"{job}: the result differs from {peer}'s")
    row = Row(job, median(our_times), peer, median(their_times), target, one_core=one_core)
    return replace(row, unprepared=warm_time(unprepared, budget / 2)) if unprepared else row


def warm_time(job: Callable[[], Any], budget: float = BUDGET) -> float:
    return median(_turn(job, budget, _warm_up(job))[0])


def scaled_by_pairs(sample: Row, ours: Callable[[], Any], share: int) -> Row:
    """Our whole job, beside a slow peer that raced on one in `share` of the rows."""
    peer = f"{sample.peer}, {share**2} × its time for 1/{share} of the rows"
    return replace(sample, ours=warm_time(ours), peer=peer, theirs=share**2 * sample.theirs)


def run_python(code: str, environment: dict[str, str] | None = None) -> str:
    """Run `code` in a new interpreter and return what it prints."""
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_megabytes(code: str) -> float:
    """The peak resident memory of a new interpreter that runs `code` (Linux)."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(run_python(f"{code}\n{report}").split()[-1]) * 1024 / 1e6
