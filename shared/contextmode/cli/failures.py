"""Every expected failure becomes one line on stderr."""

import re
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from contextmode.display.plain import one_line
from contextmode.errors import ContextModeError

# A mistyped URL is quoted back as a path or a stray argument, where nothing else hides its password.
_PASSWORD = re.compile(r"(?<=\w:)(?!//)\S+(?=@)|(?<=password=)[^\s&]+", re.IGNORECASE)


class OneLineErrors(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except ContextModeError as error:
            _fail(str(error), 1)
        except typer.TyperException as error:
            command = " ".join(filter(None, [ctx.command_path, ctx.invoked_subcommand]))
            _fail(f"{error.format_message().rstrip('.')}. See '{command} --help'.", 2)


def _fail(message: str, code: int) -> NoReturn:
    typer.echo(f"Error: {one_line(_PASSWORD.sub('***', message))}", err=True)
    raise typer.Exit(code)
