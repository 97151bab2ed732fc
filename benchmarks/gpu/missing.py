"""A pytest plugin that skips just the tests that need a package which is not installed.

While tests are collected, an absent peer imports as a placeholder, so that the other tests of its module still run.
"""

import sys
from collections.abc import Generator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import pytest

PEERS = ("ase", "pandas", "polars", "pyarrow", "rdkit", "sklearn", "soprano")
ABSENT = {name for name in PEERS if not find_spec(name)}


class _Placeholder(ModuleType):
    def __getattr__(self, name: str) -> "_Placeholder":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Placeholder(f"{self.__name__}.{name}")

    def __call__(self, *arguments: Any, **options: Any) -> "_Placeholder":
        return self if _IMPORTER in sys.meta_path else self._skip()

    def _skip(self, *arguments: Any, **options: Any) -> NoReturn:
        pytest.skip(f"needs {self.__name__.partition('.')[0]}", allow_module_level=True)

    def __bool__(self) -> bool:
        return True

    __array__ = __fspath__ = __getitem__ = __iter__ = __len__ = _skip


class _Importer:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in ABSENT else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Placeholder(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_IMPORTER = _Importer()


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, Any, Any]:
    sys.meta_path.append(_IMPORTER)
    try:
        return (yield)
    finally:
        sys.meta_path.remove(_IMPORTER)
        for name in [name for name, module in sys.modules.items() if isinstance(module, _Placeholder)]:
            del sys.modules[name]


def _absent_package(error: BaseException | None) -> str | None:
    """The third-party package whose absence raised `error`, or one of its causes."""
    while error and not (isinstance(error, ModuleNotFoundError) and error.name):
        error = error.__cause__ or error.__context__
    name = error and error.name.partition(".")[0]
    return name if name and not find_spec(name) else None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and (name := _absent_package(report.call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"Skipped: needs {name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and call.excinfo and (name := _absent_package(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"Skipped: needs {name}")
    return report
