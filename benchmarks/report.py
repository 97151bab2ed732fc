"""Saved rows as the full table, the performance page with its chart, and the README's headlines."""

import json
import os
import platform
import re
import sys
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import gpusim

from . import chosen
from .datasets import CACHE
from .harness import OURSELVES, Row

ROOT = Path(__file__).parent.parent
SUITES = {
    "matrix": "Matrices",
    "search": "Search, Butina and picking",
    "filters": "Masks, and libraries in parts",
    "vectors": "Real vectors",
    "embeddings": "Embeddings, descriptors and sparse rows",
    "counts": "Count fingerprints",
    "reductions": "Summaries of all pairs, and formulas",
    "splits": "Splits, components and medoids",
    "paired": "Row with row",
    "modelling": "Screening, collections and pipelines",
    "clusterings": "Clusterings",
    "libraries": "Saved libraries",
    "files": "Files and commands",
    "distributed": "Dask",
    "small": "Small inputs",
    "survey": "Other inputs",
}
PACKAGES = "NumPy Numba NumKong faiss-cpu FPSim2 bblean RDKit scikit-learn SciPy genieclust Soprano pandas Dask"
HEADER = "| Job | gpusim | Peer or floor | Its figure | Ratio |", "|---|--:|---|--:|--:|"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{_number(value)} {unit}"


def _peer(row: Row) -> str:
    return row.peer + " (one core)" * (row.one_core and not row.peer.startswith(OURSELVES))


def _line(row: Row) -> str:
    ours, ratio = _figure(row.ours, row.unit), f"{_number(row.ratio)}×"
    if row.unprepared:
        ours += f" ({_figure(row.unprepared, row.unit)} unprepared)"
        ratio += f" ({_number(row.theirs / row.unprepared)}×)"
    return f"| {row.job} | {ours} | {_peer(row)} | {_figure(row.theirs, row.unit)} | {ratio} |"


def table_line(row: Row) -> str:
    target = "" if row.target is None else f"{_number(row.target)}×" + " **missed**" * row.missed
    return f"{_line(row)} {target} |"


def _table(rows: list[Row]) -> str:
    return "\n".join([*HEADER, *map(_line, rows)])


def save(suite: str, group: str, rows: list[Row], is_whole: bool) -> None:
    CACHE.mkdir(exist_ok=True)
    record = {"is_whole": is_whole, "rows": [asdict(row) for row in rows]}
    (CACHE / f"rows.{suite}.{group}.json").write_text(json.dumps(record))


def is_saved(suite: str, group: str) -> bool:
    return (file := CACHE / f"rows.{suite}.{group}.json").exists() and json.loads(file.read_text())["is_whole"]


def _saved(suite: str) -> list[Row]:
    files = sorted(CACHE.glob(f"rows.{suite}.*.json"))
    return [Row(**fields) for file in files for fields in json.loads(file.read_text())["rows"]]


def _select(rows: list[Row], wanted: list[tuple[str, str]]) -> list[Row]:
    found = []
    for job, peer in wanted:
        if matches := [row for row in rows if row.job.startswith(job) and row.peer.startswith(peer)]:
            found.append(min(matches, key=lambda row: len(row.job)))  # not a variant of the job
        else:
            print(f"No saved row: {job}, against {peer}", file=sys.stderr)
    return found


def hardware() -> str:
    """The machine, from Linux's own description."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = fields.get("flags", "").split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2, no AVX-512" if "avx2" in flags else platform.machine()
    kind = f"family {fields.get('cpu family')}, model {fields.get('model')}"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{gpusim.get_num_threads()} cores of an {fields.get('model name')} ({kind}; {vectors}), {memory:.0f} GB, Linux"
    )


def software() -> str:
    versions = (f"{name} {metadata.version(name)}" for name in PACKAGES.split())
    return ", ".join([f"Python {platform.python_version()}", *versions])


def _draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = sorted((row for row in rows if row.unit == "s"), key=lambda row: row.ratio)
    figure = Figure(figsize=(11, 0.24 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    names = [f"{row.job} | {_peer(row)}".replace("`", "") for row in rows]
    colors = ["tab:blue" if row.ratio >= 1 else "tab:red" for row in rows]
    bars = axes.barh(range(len(rows)), [row.ratio - 1 for row in rows], left=1, color=colors, tick_label=names)
    axes.bar_label(bars, [f"{_number(row.ratio)}×" for row in rows], padding=3, fontsize=7)
    marks = {place: row.theirs / row.unprepared for place, row in enumerate(rows) if row.unprepared}
    axes.plot(list(marks.values()), list(marks), "D", color="black", markersize=3.5, label="unprepared")
    axes.axvline(1, color="black", linewidth=0.8)
    least = min(1, rows[0].ratio, *marks.values())
    axes.set(xscale="log", xlabel="times as fast as the peer", xlim=(least / 8, 8 * rows[-1].ratio))
    axes.set_ylim(-0.6, len(rows) - 0.4)
    axes.tick_params(labelsize=7.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize=8)
    figure.savefig(path, dpi=100)


def _fill(page: Path, **parts: str) -> None:
    """Replace what stands between each `<!-- name -->` and the next `<!-- end -->`."""
    pattern = rf"(<!-- ({'|'.join(parts)}) -->\n).*?(?= *<!-- end -->)"
    page.write_text(re.sub(pattern, lambda found: f"{found[1]}{parts[found[2]]}\n", page.read_text(), flags=re.DOTALL))


def write_pages() -> None:
    by_suite = {title: rows for suite, title in SUITES.items() if (rows := _saved(suite))}
    rows = [row for part in by_suite.values() for row in part]
    targets = [row for row in rows if row.target is not None]
    machine = f"- **Hardware:** {hardware()}.\n- **Software:** {software()}."
    tally = f"Of {len(rows)} rows, {len(targets)} have a target, and {sum(row.missed for row in targets)} miss it."
    parts = [
        "# Every benchmark",
        "`python -m benchmarks --page` writes this file. [Performance](../docs/performance.md) has the method.",
        machine,
        f"A target is the least ratio that we accept. {tally}",
    ]
    for title, part in by_suite.items():
        parts += [f"## {title}", "\n".join([f"{HEADER[0]} Target |", f"{HEADER[1]}--:|", *map(table_line, part)])]
    (ROOT / "benchmarks/RESULTS.md").write_text("\n\n".join(parts) + "\n")
    shown = {title: _select(rows, wanted) for title, wanted in chosen.PAGE.items()}
    tables = "\n\n".join(f"### {title}\n\n{_table(part)}" for title, part in shown.items() if part)
    _fill(ROOT / "docs/performance.md", machine=machine, figures=f"{tally}\n\n{tables}")
    _fill(ROOT / "README.md", headlines=f"On {hardware()}:\n\n{_table(_select(rows, chosen.README))}")
    if charted := [row for part in shown.values() for row in part if not row.peer.startswith(OURSELVES)]:
        _draw(charted, ROOT / "docs/performance.png")
