"""The tables. A change here needs a new FORMAT and an upgrade in `migrations`."""

from sqlalchemy import BigInteger, Column, Double, Index, LargeBinary, MetaData, Table, Text

FORMAT = 2

metadata = MetaData()

meta = Table(
    "contextmode_meta",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# One row for each user, and for each session that has none. Writers lock it, and readers compare it with
# their cache: `tick` counts writes, and `epoch` changes when anything is erased.
owners = Table(
    "contextmode_owners",
    metadata,
    Column("key", Text, primary_key=True),
    Column("epoch", BigInteger, nullable=False),
    Column("tick", BigInteger, nullable=False),
)

# Once all of a session has expired, `id` and `user_id` are null until it is written to again.
sessions = Table(
    "contextmode_sessions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("namespace", Text, nullable=False, index=True),
    Column("id", Text),
    Column("user_id", Text),
    Column("scene", Text, nullable=False),
    Column("time", Double, nullable=False),
    # For a nested session, the key of the outermost one.
    Column("root", Text, index=True),
    # For a session that began with no user, the number of the claim that gave it one.
    Column("claimed", BigInteger),
)

# The log. Its rows, and those of `sessions`, are removed and changed only through `rows`.
events = Table(
    "contextmode_events",
    metadata,
    Column("session", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("owner", Text, nullable=False),
    Column("tick", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("scene", Text),
    Column("time", Double),
    Column("data", Text, nullable=False),
    Column("native", Text),
    Column("blob", LargeBinary),
    Index("contextmode_events_by_owner", "owner", "tick"),
)

board_entries = Table(
    "contextmode_board_entries",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("board", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
    Column("data", Text, nullable=False),
)

# Each session that posted an entry or has updated it since, and when it first did.
board_authors = Table(
    "contextmode_board_authors",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("board", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("session", Text, primary_key=True, index=True),
    Column("scene", Text, primary_key=True),
    Column("time", Double, nullable=False),
)

# The number of the latest erasure of each user, session and scene, under a keyed digest. These rows stay.
fences = Table(
    "contextmode_fences",
    metadata,
    Column("key", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
)

# The users whom a session's messages name as their speakers, as digests.
guests = Table(
    "contextmode_guests",
    metadata,
    Column("guest", Text, primary_key=True),
    Column("session", Text, primary_key=True, index=True),
)

leases = Table(
    "contextmode_leases",
    metadata,
    Column("session", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("until", Double, nullable=False),
)
