"""The one door through which the plugins reach the core, besides the names in `contextmode` itself.

Whatever both plugins need is written here once, so that an option or a tool behaves the same in each.
Applications have no use for it, and it may change with any release.
"""

from contextmode.adapters.conversion import as_json, convert_documents, with_bytes
from contextmode.adapters.fitting import search_within_budget, select_passages
from contextmode.adapters.lists import KeptList, build_from_list, holds_any, retire_list, store_list
from contextmode.adapters.options import (
    BUILD_OPTIONS,
    Setup,
    open_memory,
    open_session,
    room_left,
    take_build_options,
)
from contextmode.adapters.oversized import store_cutting
from contextmode.adapters.refusals import as_its_owner, note_refusal, refused_ids
from contextmode.adapters.sessions import is_unanswered, open_turn, scene_of, scratch_memory
from contextmode.adapters.tools import bound_tools
from contextmode.adapters.turns import Turn, Turns, in_turn, was_erased
from contextmode.aio import to_async
from contextmode.helpers.models import LLM, Embedder
from contextmode.messages import (
    Native,
    Role,
    ToolCall,
    as_message,
    as_role,
    check_nesting,
    is_text_part,
    to_json,
)
from contextmode.modes.retrieval import Passage
from contextmode.session.build import BuildOptions
from contextmode.store.address import nested_id
from contextmode.text.quoting import LABELS, spoken_line
from contextmode.text.tokens import MESSAGE_OVERHEAD
from contextmode.transcripts import Source, needs_reading
from contextmode.write.align import last_question

__all__ = [
    "BUILD_OPTIONS",
    "LABELS",
    "LLM",
    "MESSAGE_OVERHEAD",
    "BuildOptions",
    "Embedder",
    "KeptList",
    "Native",
    "Passage",
    "Role",
    "Setup",
    "Source",
    "ToolCall",
    "Turn",
    "Turns",
    "as_its_owner",
    "as_json",
    "as_message",
    "as_role",
    "bound_tools",
    "build_from_list",
    "check_nesting",
    "convert_documents",
    "holds_any",
    "in_turn",
    "is_text_part",
    "is_unanswered",
    "last_question",
    "needs_reading",
    "nested_id",
    "note_refusal",
    "open_memory",
    "open_session",
    "open_turn",
    "refused_ids",
    "retire_list",
    "room_left",
    "scene_of",
    "scratch_memory",
    "search_within_budget",
    "select_passages",
    "spoken_line",
    "store_cutting",
    "store_list",
    "take_build_options",
    "to_async",
    "to_json",
    "was_erased",
    "with_bytes",
]
