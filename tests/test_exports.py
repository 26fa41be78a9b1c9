"""The names that users import: each is declared, and none goes missing."""

import re
import warnings
from importlib import import_module
from types import ModuleType

import pytest

import contextmode

PROMISED = {
    "contextmode": """Block Board BudgetError ContextMode ContextModeError Document Fact Finding Host InputError
        Memories Remembered Message Mode Policy Post Prompt Request ScopeError Session Shares StateError StoreError""",
    "contextmode.evaluate": """Built Clearing Conversation Miss PolicySystem PositionReport Pricing Probe
        ProbeOutcome Report Result Scores System Trial Turn Window count_tokens derive_probes probe_positions
        read_probes read_transcript replay run validity_problems""",
    "langchain_contextmode": """ContextModeChatMessageHistory ContextModeCompressor ContextModeMemory
        ContextModeMiddleware ContextModeRetriever aimport_history aprepare arecord import_history memory_tools
        prepare record with_context""",
    "llamaindex_contextmode": """BoundedCodeActAgent BoundedFunctionAgent BoundedReActAgent ContextModeMemory
        ContextModeMemoryBlock ContextModePostprocessor ContextModeRetriever aimport_history import_history
        memory_tools""",
}


@pytest.mark.parametrize("name", PROMISED)
def test_a_package_declares_what_it_exposes_and_keeps_what_it_promised(name):
    package = import_module(name)
    public = (member for member in dir(package) if not member.startswith("_"))
    exposed = {member for member in public if not isinstance(getattr(package, member), ModuleType)}
    assert exposed == set(package.__all__)
    assert exposed >= set(PROMISED[name].split())


def test_the_version_is_exposed():
    assert re.fullmatch(r"\d+\.\d+\.\d+", contextmode.__version__)


@pytest.mark.parametrize("module", ["contextmode.memory", "langchain_contextmode.graph"])
def test_our_own_warnings_fail_a_test(module):
    with pytest.raises(DeprecationWarning):
        warnings.warn_explicit("Going away.", DeprecationWarning, "file.py", 1, module)
