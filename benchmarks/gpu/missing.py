"""A pytest plugin that skips just the tests that need a package which is not installed.

While tests are collected, an absent peer imports as a placeholder, so that the other tests of its module still run.
"""

import builtins
from collections.abc import Generator
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import pytest

PEERS = ("ase", "pandas", "polars", "pyarrow", "rdkit", "sklearn", "soprano")
ABSENT = {name for name in PEERS if not find_spec(name)}

_real_import = builtins.__import__


class _Placeholder(ModuleType):
    def __getattr__(self, name: str) -> "_Placeholder":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Placeholder(f"{self.__name__}.{name}")

    def __call__(self, *arguments: Any, **options: Any) -> "_Placeholder":
        return self if builtins.__import__ is _import else self._skip()

    def _skip(self, *arguments: Any, **options: Any) -> NoReturn:
        pytest.skip(f"needs {self.__name__.partition('.')[0]}", allow_module_level=True)

    def __or__(self, other: object) -> object:
        return other

    __ror__ = __or__

    def __instancecheck__(self, value: object) -> bool:
        return False  # nothing is of a class that is absent

    def __bool__(self) -> bool:
        return True

    __array__ = __fspath__ = __getitem__ = __iter__ = __len__ = _skip


def _import(name: str, globals: dict[str, Any] | None = None, *arguments: Any, **options: Any) -> ModuleType:
    """Only a test's own imports get placeholders, and `sys.modules` never does, so gpusim sees what is really there."""
    if name.partition(".")[0] in ABSENT and (globals or {}).get("__name__", "").startswith("tests."):
        return _Placeholder(name)
    return _real_import(name, globals, *arguments, **options)


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, Any, Any]:
    with patch.object(builtins, "__import__", _import):
        return (yield)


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
