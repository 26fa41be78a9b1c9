"""Results go to stdout or a file, and progress to stderr."""

import io
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from contextmode.display.plain import UNSAFE, printable
from contextmode.errors import InputError

Advance = Callable[[int, int], None]
"""Takes the amount done and the amount in all."""

_LOG_SECONDS = 5
"""How often progress is reported when stderr is not a terminal."""


def show(content: RenderableType = "", style: str = "") -> None:
    """Print to stdout. A `str` is taken as it is: never as markup, and not wrapped."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A legacy code page must not make Chinese a crash.
    if isinstance(content, str):
        Console().print(Text(printable(content), style), soft_wrap=True)
    else:
        Console().print(content)


def as_json(data: object) -> str:
    """JSON with readable Chinese, in which whatever could disturb a terminal is escaped."""
    text = json.dumps(data, ensure_ascii=False, indent=2)
    return re.sub(UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def show_json(data: object) -> None:
    typer.echo(as_json(data).encode(), nl=False)


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    typer.echo(printable(f"Wrote {path}"), err=True)


def check_destination(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any long work, a file that cannot be made or that would replace an input."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that exists.")
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path} is one of the inputs. Name another file to write.")


@contextmanager
def progress(activity: str) -> Iterator[Advance]:
    """A bar that pulses until it is told how much is done. A log gets an occasional line instead."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _logged_progress(activity)
        return
    columns = TextColumn(activity), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(activity, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _logged_progress(activity: str) -> Advance:
    logged = time.monotonic()

    def advance(done: int, total: int) -> None:
        nonlocal logged
        if done == total or time.monotonic() - logged > _LOG_SECONDS:
            typer.echo(f"{activity}: {done} of {total}", err=True)
            logged = time.monotonic()

    return advance
