"""Run the CPU benchmark suites, each job beside its peer, and print the table."""

import argparse
import compileall
import importlib
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from gpusim.runtime import pricing

from . import report
from .harness import Options, Row

Group = Callable[[Options], Iterator[Row]]


def run_group(suite: str, group: Group, options: Options) -> tuple[list[Row], bool]:
    """Print and save the group's rows as they come. Return them, and whether it ran to its end."""
    rows, start, is_whole = [], time.perf_counter(), False
    try:
        for row in group(options):
            print(report.table_line(row), flush=True)
            rows.append(row)
            report.save(suite, group.__name__, rows, is_whole)
        report.save(suite, group.__name__, rows, is_whole := True)
    except Exception:
        traceback.print_exc()
    print(f"{suite}.{group.__name__}: {time.perf_counter() - start:.0f} s" + ", FAILED" * (not is_whole), flush=True)
    return rows, is_whole


def chosen_groups(arguments: argparse.Namespace) -> Iterator[tuple[str, Group]]:
    for suite in arguments.suite:
        module = importlib.import_module(f"benchmarks.{suite}")
        for group in module.GROUPS:
            name = group.__name__
            is_asked_for = name in arguments.only if arguments.only else group not in getattr(module, "LONG", [])
            if is_asked_for and not (arguments.missing and report.is_saved(suite, name)):
                yield suite, group


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("smiles", type=Path, nargs="?", help="SMILES file for the headline jobs (250,000 molecules)")
    parser.add_argument("--large", type=Path, help="SMILES file for the large jobs (2 million molecules)")
    parser.add_argument("--unseen", type=Path, nargs="+", default=[], help="other SMILES files, for the survey")
    parser.add_argument("--suite", choices=report.SUITES, nargs="+", default=report.SUITES)
    parser.add_argument("--only", nargs="+", metavar="GROUP", help="run these groups; fifty_million runs only so")
    parser.add_argument("--missing", action="store_true", help="skip the groups that have all their rows saved")
    parser.add_argument("--page", action="store_true", help="write the tables and the chart from the saved rows")
    arguments = parser.parse_args()
    if not (arguments.smiles or arguments.page):
        parser.error("give a SMILES file, --page or both")
    rows, failed = [], []
    if arguments.smiles:
        paths = arguments.smiles, arguments.large or arguments.smiles, *arguments.unseen
        smiles, large, *unseen = (path.resolve() for path in paths)
        compileall.compile_dir(report.ROOT / "gpusim", quiet=1)  # as pip does, and has done for the peers
        # As in a process that has loaded its kernels. New processes have rows of their own.
        pricing.STARTUP_SECONDS = 0
        for suite, group in chosen_groups(arguments):
            found, is_whole = run_group(suite, group, Options(smiles, large, unseen or [smiles]))
            rows += found
            failed += [f"{suite}.{group.__name__}"] * (not is_whole)
    if missed := sorted((row for row in rows if row.missed), key=lambda row: row.ratio):
        print("\nMissed, worst first:", *map(report.table_line, missed), sep="\n")
    if failed:
        print("\nFailed:", *failed)
    if arguments.page:
        report.write_pages()
    return bool(missed or failed)


if __name__ == "__main__":
    sys.exit(main())
