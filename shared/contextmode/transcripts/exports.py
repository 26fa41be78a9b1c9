"""What the readers of chat applications' files share: forgiving records, and the live branch of a tree."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from contextmode.errors import InputError
from contextmode.policy import describe_invalid
from contextmode.transcripts.formats import fields_of
from contextmode.transcripts.json_files import Located


class Exported(BaseModel):
    """A record of an export. Null fields, unknown fields and the case of names make no difference."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, record: Any) -> Any:
        return fields_of(record) if isinstance(record, Mapping) else record

    @classmethod
    def read(cls, located: Located) -> Self:
        try:
            return cls.model_validate(located.value)
        except ValidationError as error:
            raise InputError(f"{located.where or 'the conversation'}: {describe_invalid(error)}.") from None


def live_branch(parents: Mapping[str, str | None], leaf: str | None) -> list[str]:
    """The ids from the root down to `leaf`. What was edited or regenerated away is on other branches."""
    branch: dict[str, None] = {}
    while leaf is not None and leaf in parents and leaf not in branch:
        branch[leaf] = None
        leaf = parents[leaf]
    return list(reversed(branch))
