"""The checks around a launch, and the fallback."""

import numpy as np
import pytest

import gpusim
from gpusim.backend import to_host
from gpusim.engines.cuda.labels import count_pairs
from gpusim.engines.cuda.panels import ARRANGE

from ..oracle import bit_matrix, random_bits, ranking

X = random_bits(0, 20, 300)
EXPECTED = bit_matrix(X, X, "tanimoto")


def arguments(gpu):
    arrays = {"words": gpu.ones((2, 1), np.uint64), "order": gpu.arange(2), "panels": gpu.empty(512, np.uint64)}
    return arrays | {"n_words": 1, "n_rows": 2, "depth": 1, "size": 512}


def test_arguments_are_checked(gpu):
    good = arguments(gpu)
    ARRANGE.launch_each(gpu, 512, **good)
    assert int(good["panels"].sum()) == 2
    for change, error, message in [
        ({"order": np.arange(2)}, TypeError, "order must be a CuPy array of int64"),
        ({"order": gpu.arange(2, dtype=np.int32)}, TypeError, "order must be a CuPy array of int64"),
        ({"order": gpu.arange(4)[::2]}, ValueError, "order must be C-contiguous"),
        ({"n_rows": 2.0}, TypeError, "n_rows must be an int"),
        ({"n_rows": 2**31}, OverflowError, "int32"),
        ({"rows": 2}, TypeError, "arrange takes"),
    ]:
        with pytest.raises(error, match=message):
            ARRANGE.launch_each(gpu, 512, **good | change)


def test_an_array_on_another_card_is_refused(gpu, second_card):
    good = arguments(gpu)
    with gpu.cuda.Device(second_card), pytest.raises(ValueError, match="words is on GPU 0"):
        ARRANGE.launch_each(gpu, 512, **good)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("return FORMULA;", "return FORMULA oops;", "cannot be compiled"),
        ("return FORMULA;", "return FORMULA / 2;", "wrong results"),
    ],
)
def test_broken_kernels_warn_once_and_fall_back(gpu, sabotage, old, new, reason):
    sabotage(old, new)
    on_card = gpu.asarray(X)
    with pytest.warns(RuntimeWarning, match=f"matrix kernel .*{reason}") as caught:
        scores = gpusim.pairwise_similarity(on_card)
    assert len(caught) == 1
    np.testing.assert_array_equal(to_host(scores), EXPECTED)
    np.testing.assert_array_equal(to_host(gpusim.top_k(on_card, k=3)[0]), ranking(EXPECTED, True)[:, :3])
    assert len(gpusim.threshold_search(on_card, on_card, threshold=0.5).indices) == (EXPECTED >= 0.5).sum()


def test_a_broken_label_kernel_is_not_used(gpu, sabotage):
    sabotage("], 1u);", "], 2u);")
    with pytest.warns(RuntimeWarning, match="count_pairs kernel gives wrong results"):
        assert count_pairs(gpu.arange(3), gpu.arange(3), 0, 0, (3, 3)) is None


def test_under_test_every_fallback_fails(gpu, sabotage):
    sabotage("return FORMULA;", "return FORMULA / 2;")
    for _ in range(2):
        with pytest.raises(RuntimeWarning, match="falls back"):
            gpusim.pairwise_similarity(gpu.asarray(X))
