"""The contingency kernels against `numpy.add.at`."""

import numpy as np
import pytest

from gpusim.accelerators.cuda.labels import count_pairs, label_ranges
from gpusim.backend import to_host


@pytest.mark.parametrize("size", [1, 513, 70_001])
@pytest.mark.parametrize("shape", [(1, 1), (96, 128), (97, 127), (200, 200)], ids=str)
@pytest.mark.parametrize(
    ("a_type", "a_min", "b_type", "b_min"), [("i4", -5, "i8", 2**63 - 200), ("i1", -128, "u2", 65_336)]
)
def test_ranges_and_tables(gpu, size, shape, a_type, a_min, b_type, b_min):
    random = np.random.default_rng(size)
    rows, columns = np.sort(random.integers(shape[0], size=size)), random.integers(shape[1], size=size)
    a, b = (rows + a_min).astype(a_type), (columns + b_min).astype(b_type)
    expected = np.zeros(shape, np.int64)
    np.add.at(expected, (rows, columns), 1)
    assert label_ranges(gpu.asarray(a), gpu.asarray(b)) == (a.min(), a.max(), b.min(), b.max())
    table = count_pairs(gpu.asarray(a)[::-1], gpu.asarray(b)[::-1], a_min, b_min, shape)
    np.testing.assert_array_equal(to_host(table), expected, strict=True)


@pytest.mark.parametrize("stray", [-1, 300, 2**32, -(2**63)])
@pytest.mark.parametrize("side", [10, 300])
def test_a_label_outside_the_range_gives_no_table(gpu, stray, side):
    inside, outside = gpu.arange(4), gpu.asarray([0, 1, stray, 3])
    assert count_pairs(inside, outside, 0, 0, (side, side)) is None
    assert count_pairs(outside, inside, 0, 0, (side, side)) is None


def test_other_labels_are_left_to_the_caller(gpu):
    for labels in (np.arange(3), gpu.zeros(3), gpu.zeros(0, int), gpu.zeros((3, 1), int), gpu.zeros(3, np.uint64)):
        assert label_ranges(labels, labels) is None
        assert count_pairs(labels, labels, 0, 0, (3, 3)) is None
    assert count_pairs(gpu.arange(3), gpu.arange(3), 0, 0, (2**16, 2**16)) is None
