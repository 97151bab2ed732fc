"""Run the CPU benchmark suites, each job beside its peer, and print the table."""

import argparse
import importlib
import sys
from pathlib import Path

from gpusim.runtime import pricing

from . import report
from .harness import Options

SUITES = (
    "matrix",
    "paired",
    "vectors",
    "search",
    "counts",
    "reductions",
    "modelling",
    "clusterings",
    "files",
    "libraries",
    "distributed",
    "survey",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("smiles", type=Path, help="SMILES file for the headline jobs (250,000 molecules)")
    parser.add_argument("--unseen", type=Path, nargs="+", default=[], help="other SMILES files, for the survey")
    parser.add_argument("--suite", choices=SUITES, nargs="+", default=SUITES)
    parser.add_argument("--only", default="", help="run the groups of jobs whose function name holds this")
    parser.add_argument("--page", action="store_true", help="rewrite docs/performance.md from the latest figures")
    arguments = parser.parse_args()
    options = Options(arguments.smiles, arguments.unseen or [arguments.smiles])
    # As in a process that has loaded its kernels. New processes have rows of their own.
    pricing.STARTUP_SECONDS = 0
    rows = []
    for suite in arguments.suite:
        for group in importlib.import_module(f"benchmarks.{suite}").GROUPS:
            if arguments.only in group.__name__:
                found = []
                for row in group(options):
                    print(report.table_line(row), flush=True)
                    found.append(row)
                report.save(suite, group.__name__, found)
                rows += found
    if missed := sorted((row for row in rows if row.missed), key=lambda row: row.ratio):
        print("\nMissed, worst first:", *map(report.table_line, missed), sep="\n")
    if arguments.page:
        report.write_page(SUITES)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
