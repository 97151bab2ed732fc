"""Real vectors: the fused formula pass, and the way to and from the host."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import gpusim
from gpusim import backend
from gpusim.backend import to_host
from gpusim.engines import matrix
from gpusim.engines.cuda import formula
from gpusim.metrics import METRICS


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (65, 5)])
@pytest.mark.parametrize("dtypes", ["fff", "fdd", "ddf"])
def test_one_pass_gives_numpys_values(gpu, shape, dtypes):
    dot, real, score = dtypes
    random = np.random.default_rng(0)
    xx, yy = (random.random(size).astype(real) for size in shape)
    xy = random.uniform(-1, 1, shape).astype(dot)  # some beyond the bounds of a cosine
    on_card = gpu.asarray(xy)
    out = on_card if dot == score else gpu.empty(shape, score)
    formula.KernelSteps().apply(METRICS["cosine"], on_card, gpu.asarray(xx), gpu.asarray(yy), 9, out)
    expected = (xy.astype(real) / np.sqrt(np.outer(xx, yy))).clip(-1, 1).astype(score)
    np.testing.assert_array_equal(to_host(out), expected)


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("dtype", ["f4", ">f8", np.longdouble])
def test_host_rows_go_through_in_tiles(gpu, monkeypatch, fits, dtype):
    monkeypatch.setattr(matrix, "DOWNLOAD_ENTRIES", 16 * 16)
    monkeypatch.setattr(backend, "STAGED_BYTES", 500)
    monkeypatch.setattr(backend, "fits", lambda xp, n_bytes: fits)
    X, shares = np.random.default_rng(1).standard_normal((9, 41)).astype(dtype).T, []
    options, wide = {"metric": "cosine", "device": "cuda"}, X.astype(float)
    distances = gpusim.pairwise_distance(X, progress=shares.append, **options)
    np.testing.assert_allclose(distances, cdist(wide, wide, "cosine"), atol=1e-6)
    np.testing.assert_array_equal(distances, distances.T)
    assert shares[-2] == pytest.approx(1)
    np.testing.assert_allclose(gpusim.pairwise_distance(X, condensed=True, **options), pdist(wide, "cosine"), atol=1e-6)
    np.testing.assert_allclose(gpusim.pairwise_distance(X[:20], X, **options), distances[:20], atol=1e-6)
    np.testing.assert_array_equal(gpusim.top_k(X, k=2, **options)[0], distances.argsort()[:, 1:3])
