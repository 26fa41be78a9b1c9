"""Where CONTEXTMODE_TEST_NO_SKIPS is set, as in CI, whatever would be skipped fails instead."""

import os

import pytest


def _forbid_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CONTEXTMODE_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped here. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
