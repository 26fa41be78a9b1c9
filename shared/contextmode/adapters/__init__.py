"""The one door through which the plugins reach the core, besides the names in `contextmode` itself.

Whatever both plugins need is written here once, so that an option or a tool behaves the same in each.
Applications have no use for it, and it may change with any release.
"""

from contextmode.adapters.awaiting import once_if_async
from contextmode.adapters.conversion import as_json, convert_documents, with_bytes
from contextmode.adapters.examples import without_examples
from contextmode.adapters.fitting import search_within_budget, select_passages, shown_documents
from contextmode.adapters.follow_ups import follow_up_queries, rewriting_request
from contextmode.adapters.lists import KeptList, build_from_list, holds_any, retire_list, store_list
from contextmode.adapters.options import (
    BUILD_OPTIONS,
    Setup,
    check_reserve,
    open_memory,
    open_session,
    room_left,
    take_build_options,
)
from contextmode.adapters.oversized import store_cutting
from contextmode.adapters.positions import Erasure, bearings, last_erasure
from contextmode.adapters.questions import BesideQuestion, beside_question, question_as_sent
from contextmode.adapters.refusals import as_its_owner, note_refusal, refused_ids
from contextmode.adapters.sessions import is_unanswered, open_turn, scene_of, scratch_memory
from contextmode.adapters.tools import bound_tools
from contextmode.adapters.tracing import TRACE_NAME, trace_data
from contextmode.adapters.turns import Turn, Turns, began_before, in_turn, turn_begun_here, was_erased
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
    result_text,
    said_by,
    to_json,
)
from contextmode.modes.retrieval import Passage, merge_results
from contextmode.parts import (
    HIDDEN_REASONING,
    is_media,
    is_signed,
    kind_of,
    readable,
    reasoning_text,
    unwrapped,
)
from contextmode.providers.caching import MARK_KEYS, marks_at, marks_in, with_mark
from contextmode.providers.formats import with_marks
from contextmode.providers.models import CacheRule, Model
from contextmode.session.build import BuildOptions
from contextmode.store.address import nested_id
from contextmode.text.quoting import LABELS, spoken_line
from contextmode.text.tokens import MESSAGE_OVERHEAD
from contextmode.transcripts import Source, needs_reading
from contextmode.usage import UNSEEN_REQUEST, Receipt, as_receipt, fields_of
