"""What only a real process shows: imports, pipes, terminals, signals and a full disk."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

resource = pytest.importorskip("resource", reason="needs POSIX")


def start(arguments, python_options=(), **options):
    command = [sys.executable, *python_options, "-m", "gpusim", *arguments.split()]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options)


def test_help_imports_nothing_heavy():
    output, imports = start("--help", ["-X", "importtime"], text=True).communicate()
    packages = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert "cluster" in output
    assert "click" in packages
    assert not packages & {"numba", "rdkit", "cupy", "scipy", "matplotlib", "dask", "tqdm"}


@pytest.mark.parametrize("python_options", [[], ["-u"]])
def test_a_closed_pipe_ends_quietly(python_options):
    np.save("x.npy", np.random.default_rng(0).random((200, 3)))
    with start("matrix x.npy --plot x.png", python_options) as process:
        assert process.stdout.read(3) == b"id\t"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert Path("x.png").read_bytes().startswith(b"\x89PNG")


def test_commands_chain_through_pipes():
    Path("many.smi").write_text("".join(f"{'C' * (1 + row % 9)}O m{row}\n" for row in range(1000)))
    environment = os.environ | {"GPUSIM_NUM_THREADS": "2"}
    with open("many.smi") as file, start("fingerprint -", stdin=file, env=environment) as first:
        output, error = start("search - --query CCCO -k 1", stdin=first.stdout).communicate()
    assert (output, error) == (b"query\thit\tsimilarity\nCCCO\tm2\t1.0\n", b"")


def test_progress_shows_on_a_terminal():
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    output, _ = start("pick m.smi -k 1", stderr=theirs).communicate()
    assert output == b"id\trank\nibuprofen\t1\n"
    assert b"fingerprints" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


def test_output_is_utf8_in_any_locale():
    Path("x.fps").write_bytes("01\tcafé\n".encode())
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert start("pick x.fps -k 1", env=environment).communicate() == ("id\trank\ncafé\t1\n".encode(), b"")


@pytest.mark.parametrize("arguments", ["matrix m.smi -o out.npy", "matrix m.smi -o out.tsv --plot out.png"])
def test_running_out_of_space_leaves_the_earlier_output(folder, arguments):
    for name in ("out.npy", "out.tsv", "out.png"):
        Path(name).write_text("old")
    process = start(arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    error = process.communicate()[1].decode()
    assert (process.returncode, error.splitlines()[-1]) == (1, f"Error: {arguments.split()[-1]}: File too large")
    assert [path.read_text() for path in folder.iterdir() if path.name != "m.smi"] == ["old"] * 3


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_message():
    with open("/dev/full", "wb") as full:
        process = start("pick m.smi -k 1", stdout=full)
    assert (process.communicate()[1], process.returncode) == (b"Error: standard output: No space left on device\n", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_earlier_output_and_no_worker(folder, number):
    Path("many.smi").write_text(Path("m.smi").read_text() * 2000)
    Path("out.fps").write_text("old")
    process = start(
        "fingerprint many.smi --fingerprint path -o out.fps",
        env=os.environ | {"GPUSIM_NUM_THREADS": "2"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not list(folder.glob(".gpusim-*")):
        time.sleep(0.01)
    time.sleep(1.5)  # usually well into the work; any moment must do
    os.killpg(process.pid, number)
    _, error = process.communicate(timeout=30)  # a living worker would hold the pipes open
    assert (process.returncode, b"Traceback" in error) == (128 + number, False), error
    assert sorted(path.name for path in folder.iterdir()) == ["m.smi", "many.smi", "out.fps"]
    assert Path("out.fps").read_text() == "old"
