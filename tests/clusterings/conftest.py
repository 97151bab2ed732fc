import pytest

from gpusim.clusterings import accelerated
from gpusim.runtime.threads import thread_limit


@pytest.fixture
def small_steps(monkeypatch):
    """Makes a few thousand items take several threads and blocks."""
    monkeypatch.setattr(accelerated, "ITEMS_PER_THREAD", 500)
    for module in ("accelerated", "labels"):
        monkeypatch.setattr(f"gpusim.clusterings.{module}.ITEMS_PER_STEP", 700)
    monkeypatch.setattr(accelerated, "CACHED_ITEMS", 700)
    monkeypatch.setattr("gpusim.backend.n_that_fit", lambda xp, count, bytes_each: min(count, 7000))
    with thread_limit(3):
        yield
