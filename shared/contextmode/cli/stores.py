"""`contextmode inspect`, `export`, `memories` and `forget`: the commands that open a store. None creates one."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option, confirm

from contextmode.cli import options
from contextmode.cli.build import show_trace
from contextmode.cli.output import as_json, check_destination, progress, show, show_json, write_file
from contextmode.display.plain import one_line
from contextmode.display.table import Table
from contextmode.display.terminal import draw_tables
from contextmode.errors import InputError
from contextmode.memory import ContextMode
from contextmode.policy import Policy
from contextmode.session import Session
from contextmode.store import guests

Store = Annotated[str, Argument(help="A SQLite file or a database URL.")]
Namespace = Annotated[str, Option(help="The tenant.")]
Scene = Annotated[str | None, Option(help="By default, the session's current scene.")]

_NAMED_SESSIONS = 5


def inspect(
    store: Store,
    session: Annotated[str | None, Argument(help="Without one, the sessions are listed.")] = None,
    user: Annotated[str | None, Option(help="Look only at this user's sessions.")] = None,
    scene: Scene = None,
    ask: Annotated[str | None, Option(help="Show the trace of the prompt for this question.")] = None,
    find: options.Find = None,
    max_tokens: options.MaxTokens = None,
    policy_file: options.PolicyFile = None,
    tokenizer: options.Tokenizer = None,
    namespace: Namespace = "default",
) -> None:
    """List a store's sessions, or show what one remembers. Secrets are masked."""
    wants_trace = ask or find or max_tokens or policy_file
    if session is None and (wants_trace or scene):
        raise BadParameter("name a session after the store")
    policy = options.load_policy(policy_file, max_tokens)
    with ContextMode(store, policy=policy, tokenizer=tokenizer, namespace=namespace, create=False) as memory:
        if session is None:
            show(draw_tables([_listing(memory, user)]))
        elif wants_trace:
            show_trace(_open(memory, session, scene, user).build(ask), find or ())
        else:
            show(draw_tables(_open(memory, session, scene, user).overview()))


def export(
    store: Store,
    session: Annotated[str, Argument(help="The session's id.")],
    scene: Scene = None,
    redact: Annotated[Literal["off", "secrets", "personal"], Option(help="What to mask.")] = "secrets",
    output: Annotated[Path | None, Option("--output", "-o", help="A file to write, not stdout.")] = None,
    namespace: Namespace = "default",
) -> None:
    """Write one scene of a session as JSON, masked for sharing."""
    if output:
        check_destination(output, Path(store.removeprefix("sqlite:///")).expanduser())
    with ContextMode(store, policy=Policy(redact=redact), namespace=namespace, create=False) as memory:
        handle = _open(memory, session, scene)
        with progress("Exporting"):
            messages = handle.export()
    if output:
        write_file(output, as_json(messages))
    else:
        show_json(messages)


def forget(
    store: Store,
    user: Annotated[str | None, Option(help="Erase every session of this user.")] = None,
    session: Annotated[str | None, Option(help="Erase this session.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    namespace: Namespace = "default",
) -> None:
    """Erase a user or a session for good, and print the ids of the erased sessions."""
    if (user is None) == (session is None):
        raise BadParameter("give exactly one of --user and --session")
    with ContextMode(store, namespace=namespace, create=False) as memory:
        doomed = memory.sessions(user) if session is None else [_open(memory, session).id]
        is_guest = user is not None and _is_guest(memory, user)
        if not (doomed or is_guest):
            raise InputError(f"User {user!r} has no sessions in namespace {namespace!r}. Nothing was erased.")
        more = f" and {len(doomed) - _NAMED_SESSIONS} more" if len(doomed) > _NAMED_SESSIONS else ""
        named = ", ".join(map(repr, doomed[:_NAMED_SESSIONS])) + more
        if is_guest:
            named += f"{named and ', and '}the messages of {user!r} in group sessions"
        if not yes:
            confirm(f"Erase {named}? This cannot be undone.", abort=True, err=True)
        with progress("Erasing"):
            erased = memory.forget(user_id=user, session_id=session)
    show("\n".join(map(one_line, erased)))


def memories(
    store: Store,
    user: Annotated[str, Argument(help="The user's id.")],
    add: Annotated[str | None, Option(metavar="TEXT", help="Remember this sentence.")] = None,
    edit: Annotated[tuple[str, str] | None, Option(metavar="ID TEXT", help="Reword an item.")] = None,
    erase: Annotated[str | None, Option(metavar="ID", help="Erase an item and its sentence.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before erasing.")] = False,
    policy_file: options.PolicyFile = None,
    namespace: Namespace = "default",
) -> None:
    """Show what is remembered about a user, after adding, editing or erasing one item. Secrets are masked."""
    if sum(option is not None for option in (add, edit, erase)) > 1:
        raise BadParameter("give at most one of --add, --edit and --erase")
    policy = options.load_policy(policy_file, None)
    with ContextMode(store, policy=policy, namespace=namespace, create=False) as memory:
        if not memory.sessions(user) and add is None:
            raise InputError(f"User {user!r} has no sessions in namespace {namespace!r}.")
        remembered = memory.memories(user)
        if erase is not None and not yes:
            confirm(f"Erase item {erase!r}? This cannot be undone.", abort=True, err=True)
        with progress("Reading the memories"):
            if add is not None:
                remembered.add(add)
            elif edit is not None:
                remembered.edit(*edit)
            elif erase is not None:
                remembered.erase(erase)
            table = remembered.table()
    show(draw_tables([table]))


def _is_guest(memory: ContextMode, user: str) -> bool:
    with memory._runtime.database.read() as connection:
        return bool(guests.hosts(connection, memory.namespace, user))


def _listing(memory: ContextMode, user: str | None) -> Table:
    rows = [(session, owner or "-") for session, owner in memory.owners(user).items()]
    note = "" if rows else "There are none. Check --namespace and --user."
    return Table(f"Sessions in namespace {memory.namespace!r}", ("Session", "User"), rows, note=note)


def _open(memory: ContextMode, id: str, scene: str | None = None, user: str | None = None) -> Session:
    """A session that exists, under its own owner. A handle alone would accept any name."""
    owners = memory.owners(user)
    if id not in owners:
        whose = "" if user is None else f" of user {user!r}"
        raise InputError(
            f"There is no session {id!r}{whose} in namespace {memory.namespace!r}. "
            "'contextmode inspect STORE' lists them."
        )
    session = memory.session(id, user_id=owners[id], scene=scene)
    with progress("Reading the session"):
        scenes = session.scenes()
    if scene is not None and scene not in scenes:
        raise InputError(f"Session {id!r} has no scene {scene!r}. It has {scenes}.")
    return session
