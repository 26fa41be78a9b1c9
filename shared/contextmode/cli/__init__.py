"""The `contextmode` command."""

import typer

from contextmode.cli.build import build
from contextmode.cli.demo import demo
from contextmode.cli.failures import OneLineErrors
from contextmode.cli.replay import replay_command
from contextmode.cli.stores import export, forget, inspect, memories

app = typer.Typer(
    cls=OneLineErrors,
    help="Keep a whole conversation, and build the best prompt that fits a token budget.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, which hold users' text and the store's URL.
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(build)
app.command("replay")(replay_command)
app.command()(inspect)
app.command()(export)
app.command()(memories)
app.command()(forget)
