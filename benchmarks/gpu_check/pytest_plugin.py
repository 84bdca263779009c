"""Writes each test's outcome to the journal, and leaves out the tests that it has already."""

import json
import os
from collections.abc import Generator

import pytest

from benchmarks.gpu_check.journal import Journal
from benchmarks.gpu_check.steps import Task

TASK = "GPU_CHECK_TASK"  # a variable, so that it reaches xdist's workers


def _journal() -> Journal:
    return Task(**json.loads(os.environ[TASK])).journal


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> Generator[None]:
    done = _journal().results("tests")
    items[:] = [item for item in items if item.nodeid not in done]
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_engine_of(item)))
    yield
    # Each lane is dealt one of vLLM's slow starts before any is dealt a second test.
    items.sort(key=lambda item: "vllm" not in item.nodeid)


def _engine_of(item: pytest.Function) -> str:
    """Tests that share a module's engine run in one lane, and all others side by side."""
    definitions = item._fixtureinfo.name2fixturedefs
    shared = [name for name, (*_, last) in definitions.items() if last.scope == "module"]
    indices = item.callspec.indices if hasattr(item, "callspec") else {}
    own = "-".join(f"{name}{indices.get(name, '')}" for name in sorted(shared)) or item.name
    return "".join(filter(str.isalnum, item.path.stem + own))  # xdist splits names at @ and ]


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        _record(report.nodeid.rpartition("@")[0] or report.nodeid, report)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    """A file that cannot be imported may hold GPU tests, unless it lacks only a browser."""
    if report.failed and "No module named 'playwright'" not in report.longreprtext:
        _record(report.nodeid, report)


def _record(name: str, report: pytest.TestReport | pytest.CollectReport) -> None:
    if "PYTEST_XDIST_WORKER" not in os.environ:  # the controller hears of it too
        _journal().add("tests", name, report.outcome, report.longreprtext)
