"""The schemas that go with a request, which count against the budget."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool

from contextmode.adapters import as_json
from langchain_contextmode.runnables import parts_of

_CACHED_TOOLS = 1000

# Converting a tool takes longer than building a prompt. Each is held here, so that its id is not reused.
_converted: dict[int, tuple[object, object, dict[str, Any]]] = {}


def tool_schemas(tools: Iterable[Any]) -> list[Mapping[str, Any]]:
    return [as_json(tool) if isinstance(tool, Mapping) else _converted_tool(tool) for tool in tools]


def bound_schemas(runnable: object) -> list[Mapping[str, Any]]:
    """What `bind_tools` and `with_structured_output` have bound to a runnable's last model."""
    schemas: list[Mapping[str, Any]] = []
    for part in parts_of(runnable):
        if isinstance(part, RunnableBinding):
            output = part.kwargs.get("response_format") or part.kwargs.get("output_config")
            schemas = (
                tool_schemas([*(part.kwargs.get("tools") or ()), *([output] if output else ())]) or schemas
            )
    return schemas


def output_schemas(response_format: Any) -> list[Mapping[str, Any]]:
    """A structured output's schemas, whether they will be sent as tools or as the response format."""
    if response_format is None:
        return []
    one = getattr(response_format, "schema_spec", None)
    if specs := [one] if one else getattr(response_format, "schema_specs", None):
        functions = (
            {"name": s.name, "description": s.description, "parameters": s.json_schema} for s in specs
        )
        return [{"type": "function", "function": function} for function in functions]
    is_bare = isinstance(response_format, type | Mapping)
    return tool_schemas([response_format if is_bare else response_format.schema])


def _converted_tool(tool: Any) -> dict[str, Any]:
    description, known = getattr(tool, "description", None), _converted.get(id(tool))
    if known is None or known[1] != description:
        if len(_converted) >= _CACHED_TOOLS:
            _converted.clear()
        known = _converted[id(tool)] = (tool, description, convert_to_openai_tool(tool))
    is_deferred = (getattr(tool, "extras", None) or {}).get("defer_loading")
    return {**known[2], "defer_loading": True} if is_deferred else known[2]
