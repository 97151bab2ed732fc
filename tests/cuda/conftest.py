import pytest

from gpusim.accelerators.cuda import launch, source


def elementwise(formula, real):
    """The formula kernel with a C expression in place of a metric."""
    types = source.prelude(dict.fromkeys(["Dot", "Real", "Score"], real), None, False)
    macros = "".join(f"\n#define {name} 0" for name in ("CEILING", "LOWEST", "HIGHEST"))
    return launch.CudaKernel("apply_formula", f"{types}{macros}\n#define FORMULA {formula}")


@pytest.fixture
def unchecked(monkeypatch):
    """A process in which no kernel has been tried yet."""
    monkeypatch.setattr(launch, "_verdicts", {})
    launch._load.cache_clear()
    yield
    launch._load.cache_clear()


@pytest.fixture
def sabotage(monkeypatch, unchecked):
    """Replaces text in the kernels' sources."""
    body = source.body

    def replace(old, new):
        assert any(old in body(file.stem) for file in source.DIRECTORY.glob("*.cu"))
        monkeypatch.setattr(source, "body", lambda name: body(name).replace(old, new))

    return replace
