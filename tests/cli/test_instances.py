"""`gpusim compare --instances`."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.clusterings.segmentations import segmentations

from .conftest import run, table


@pytest.fixture(autouse=True)
def images(folder):
    for name, image in zip("ab", segmentations(0, 60, (96, 128)), strict=True):
        np.save(f"{name}.npy", image)


def counts(arguments):
    return [value for _, value in table(f"compare {arguments} --instances")[1:4]]


def test_values_are_those_that_stardist_gave():
    scores = json.loads(run("compare a.npy b.npy --instances --json").stdout)
    assert list(scores.values()) == pytest.approx(
        [34, 27, 26, 0.557377, 0.566667, 0.561983, 0.390805, 0.36769], abs=1e-6
    )
    assert table("compare a.npy b.npy --instances") == [["score", "value"], *([k, repr(v)] for k, v in scores.items())]
    assert counts("a.npy b.npy --threshold 0.75") == ["5", "56", "55"]
    assert counts("a.npy b.npy --threshold 0") == ["60", "1", "0"]


def test_an_empty_prediction():
    np.save("blank.npy", np.zeros((96, 128), np.float32))
    assert counts("a.npy blank.npy") == ["0", "0", "60"]


def test_other_backgrounds():
    Path("a.txt").write_text("NA\nNA\ncat\ncat\ndog\ndog\n")
    Path("b.txt").write_text("NA\nNA\nfox\nfox\nfox\nNA\n")
    assert counts("a.txt b.txt --background NA") == ["1", "0", "1"]
    np.save("c.npy", np.load("a.npy") - 1)
    assert counts("c.npy c.npy --background -1") == ["60", "0", "0"]
    assert counts("c.npy c.npy --background none") == ["61", "0", "0"]


@pytest.mark.parametrize(("options", "named"), [("--instances", "--background is 0"), ("--noise -1", "--noise is -1")])
def test_a_number_cannot_name_a_text_label(options, named):
    Path("a.txt").write_text("sky\nsky\ncat\ncat\n")
    assert named in run(f"compare a.txt a.txt {options}", 1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--threshold 0.5", "need --instances"),
        ("--background 0", "need --instances"),
        ("--instances --threshold 50", "--threshold"),
        ("--instances --noise 0", "name that label with --background"),
        ("--instances --ignore 0", "would trim the objects"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    assert message in run(f"compare a.npy b.npy {options}", 2).stderr
