import pytest

from contextmode import ContextMode, Policy
from tests.langchain.fakes import Model, uses_tools


def pytest_collection_modifyitems(items):
    # These hosts are deprecated by LangChain, and still in wide use.
    ignore = "ignore::langchain_core._api.deprecation.LangChainDeprecationWarning"
    for item in items:
        if item.path.parent.name == "langchain":
            item.add_marker(pytest.mark.filterwarnings(ignore))


@pytest.fixture
def memory():
    with ContextMode(policy=Policy(max_tokens=600)) as memory:
        yield memory


@pytest.fixture
def model():
    return Model(reply=uses_tools)
