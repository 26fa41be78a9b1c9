import pytest

from tests.llamaindex.hosts import scripted
from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider(scripted) as provider:
        yield provider


@pytest.fixture
def llm(provider):
    return provider.openai_like()
