"""What the plugin needs to be installed."""

import subprocess
import sys

import langchain_contextmode

WITH_ONLY_THE_CORE = """
import sys
sys.modules.update(dict.fromkeys(["langchain", "langchain_classic", "langgraph"]))
import langchain_contextmode as plugin
for name in plugin.__all__:
    try:
        getattr(plugin, name)
    except ImportError as error:
        print(error)
"""


def test_only_two_names_need_more_than_langchain_core_and_they_say_what():
    result = subprocess.run(
        [sys.executable, "-c", WITH_ONLY_THE_CORE], capture_output=True, text=True, check=True
    )
    assert result.stdout.splitlines() == [
        "ContextModeMemory needs langchain-classic. Install it with: pip install langchain-classic",
        "ContextModeMiddleware needs langchain. Install it with: pip install langchain",
    ]


def test_every_exported_name_loads():
    assert all(callable(getattr(langchain_contextmode, name)) for name in langchain_contextmode.__all__)
    assert not hasattr(langchain_contextmode, "missing")
