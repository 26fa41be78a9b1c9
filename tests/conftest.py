"""Empty stores on both databases, and the switch that forbids skipping.

PostgreSQL's stores are schemas on the server whose URL is in CONTEXTMODE_TEST_POSTGRES. Where
CONTEXTMODE_TEST_NO_SKIPS is set, as in CI, whatever would be skipped fails instead.
"""

import os
import uuid
from contextlib import ExitStack

import pytest
from sqlalchemy import make_url

from contextmode import ContextMode
from tests.store.tools import execute


@pytest.fixture
def sqlite_store(tmp_path):
    return f"sqlite:///{tmp_path / 'memory.db'}"


@pytest.fixture
def postgres_store():
    if not (server := os.environ.get("CONTEXTMODE_TEST_POSTGRES")):
        pytest.skip("CONTEXTMODE_TEST_POSTGRES names no server")
    url, schema = make_url(server).set(drivername="postgresql+psycopg"), f"test_{uuid.uuid4().hex}"
    execute(url, f"CREATE SCHEMA {schema}")
    yield url.update_query_dict({"options": f"-csearch_path={schema}"}).render_as_string(hide_password=False)
    execute(url, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def open_memory():
    """`ContextMode`, closed when the test ends. Two on one store share nothing else, like two workers."""
    with ExitStack() as opened:
        yield lambda *store, **options: opened.enter_context(ContextMode(*store, **options))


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
