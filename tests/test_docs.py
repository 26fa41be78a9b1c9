"""Each page's Python blocks run, in order and in one namespace, in a fresh process and an empty folder."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
    if BLOCK.search(page.read_text("utf-8"))
]


def run_blocks(page):
    import ast
    import asyncio
    import inspect
    import types

    text = page.read_text("utf-8")
    # Dataclasses and pydantic look a class's module up by name.
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    with asyncio.Runner() as runner:
        for block in BLOCK.finditer(text):
            # The padding makes a traceback give the page's own line numbers.
            source = "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, vars(module))):
                runner.run(result)


def run_page(page, folder):
    command = [sys.executable, "-X", "utf8", "-P", __file__, page]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=300)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_readmes_one_liners_work_with_a_users_own_objects(tmp_path, monkeypatch):
    from langchain_core.prompts import ChatPromptTemplate

    from tests.support.provider import Provider

    monkeypatch.chdir(tmp_path)
    [source] = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    with Provider(lambda request: "The old town is worth a long walk. " * 100, max_tokens=4000) as provider:
        model = provider.chat_openai()
        chain = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")]) | model
        names = {"model": model, "chain": chain, "llm": provider.openai_like()}
        exec(source, names)
        for ask in (
            lambda text: names["agent"].invoke({"messages": text}, {"configurable": {"thread_id": "a"}}),
            lambda text: names["chain"].invoke({"input": text}, {"configurable": {"thread_id": "b"}}),
            names["engine"].chat,
        ):
            for text in (
                "I'm allergic to peanuts.",
                *(f"Plan day {day}." for day in range(8)),
                "And dinner?",
            ):
                ask(text)
            assert "allergic to peanuts" in provider.requests[-1].text
            assert "Plan day 7." in provider.requests[-1].text
    assert provider.refusals == []


def test_the_api_page_has_every_public_name():
    import contextmode
    import langchain_contextmode
    import llamaindex_contextmode

    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    listed = set(re.findall(r"`(\w+)[`(]", page))
    listed |= {f"a{name}" for name in re.findall(r"`(\w+)(?:\([^`]*)?` †", page)}
    classes = (contextmode.ContextMode, contextmode.Session, contextmode.Prompt, contextmode.Memories)
    names = {name for cls in classes for name in vars(cls) if not name.startswith("_")}
    names.update(contextmode.__all__, langchain_contextmode.__all__, llamaindex_contextmode.__all__)
    assert names - listed == set()


def test_no_page_installs_the_project_by_name():
    pages = [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
    assert not [
        page.name for page in pages if re.search(r'pip install "?contextmode', page.read_text("utf-8"))
    ]


def test_a_broken_example_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\nx = await asyncio.sleep(0, 1)\n```\n\n```python\nassert x == 2\n```\n"
    )
    result = run_page(page, tmp_path)
    assert result.returncode == 1
    assert 'page.md", line 7' in result.stderr
    assert "AssertionError" in result.stderr


if __name__ == "__main__":
    run_blocks(Path(sys.argv[1]))
