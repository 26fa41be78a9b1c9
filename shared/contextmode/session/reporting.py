"""Telling the application of each prompt: its `on_trace` callback, and the debug log."""

import json
import logging

from contextmode.assemble.prompt import Prompt
from contextmode.runtime import Scope

logger = logging.getLogger("contextmode")


def report(scope: Scope, prompt: Prompt) -> None:
    if scope.policy.debug:
        sent = json.dumps(scope.redactor.mask_data(prompt.to_openai()), ensure_ascii=False, indent=1)
        _debug_logger().info(
            "Prompt for session %r:\n%s\n%s", scope.address.session_id, sent, prompt.explain()
        )
    if scope.runtime.on_trace:
        try:
            scope.runtime.on_trace(prompt)
        except Exception:
            logger.exception("on_trace failed")


def _debug_logger() -> logging.Logger:
    """Someone who sets `debug` wants to see the prompts, whether or not logging was set up."""
    prompts = logger.getChild("prompts")
    if not prompts.isEnabledFor(logging.INFO):
        prompts.setLevel(logging.INFO)
    if not prompts.hasHandlers():
        prompts.addHandler(logging.StreamHandler())
    return prompts
