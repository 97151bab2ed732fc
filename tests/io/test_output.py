import csv
import io
import os
import random

import numpy as np
import pytest

from gpusim.data.columns import text_column
from gpusim.io import output
from gpusim.io.output import dump_table, open_output, unescape


def table_of(header, columns, separator="\t"):
    file = io.BytesIO()
    dump_table(file, header, columns, separator)
    return list(csv.reader(io.StringIO(file.getvalue().decode(), newline=""), delimiter=separator))


@pytest.mark.parametrize("separator", "\t,")
def test_no_text_becomes_a_formula_and_all_reads_back(separator):
    rng = random.Random(0)
    texts = ["".join(rng.choices("=+-@'\"\t\r\n, a1", k=rng.randint(1, 4))) for _ in range(3000)]
    cells = [row[0] for row in table_of(["=h", "n"], [text_column(texts), np.arange(3000)], separator)]
    assert not [cell for cell in cells if cell.lstrip()[:1] in tuple("=+-@")]
    assert unescape(cells) == ["=h", *texts]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_read_back_exactly_across_blocks(monkeypatch, dtype):
    monkeypatch.setattr(output, "BLOCK_CELLS", 30)
    matrix = np.random.default_rng(0).normal(size=(50, 3)).astype(dtype)
    matrix[0] = 0.1
    _, *rows = table_of(list("iabc"), [np.arange(50), matrix])
    assert rows[0] == ["0", "0.1", "0.1", "0.1"]
    assert np.array_equal(np.array(rows, dtype), np.c_[np.arange(50), matrix])


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with open_output(link) as file:
        file.write(b"new")
        file.flush()
        assert real.read_text() == "old"
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_a_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_output(pipe) as file:
            file.write(b"rows")
        assert (reader.read(), pipe.is_fifo()) == (b"rows", True)


def test_an_open_descriptor_keeps_what_it_has(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"earlier ")
        with open_output(f"/dev/fd/{log.fileno()}") as file:
            file.write(b"rows")
    assert (tmp_path / "log").read_text() == "earlier rows"


def test_an_error_names_the_output_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"out\.tsv"), open_output(tmp_path / "missing" / "out.tsv"):
        pass


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_every_kind_of_text_column_is_written_as_text(dtype):
    dump_table(file := io.BytesIO(), [], [np.array(["C=C", " =1", "é"], dtype), np.array(["a", "b-c", ""], dtype)], ",")
    assert file.getvalue().decode() == "C=C,a\n' =1,b-c\né,\n"
