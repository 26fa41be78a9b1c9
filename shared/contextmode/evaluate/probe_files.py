"""Reading probes from a file."""

from os import PathLike

from pydantic import BaseModel, ConfigDict, ValidationError

from contextmode.errors import InputError
from contextmode.evaluate.probes import Probe
from contextmode.policy import describe_invalid
from contextmode.transcripts.formats import fields_of
from contextmode.transcripts.json_files import numbered, read_values, shown

_EXAMPLE = 'A probe looks like {"question": "Which order was it?", "evidence": ["A-1029"]}.'


class _WrittenProbe(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    question: str | None = None
    evidence: str | list[str]
    after: int | None = None
    label: str = ""


def read_probes(path: str | PathLike[str]) -> list[Probe]:
    """Read objects with the fields of `Probe` from a JSON list, `{"probes": [...]}` or JSON Lines."""
    records = read_values(path)
    if len(records) == 1:
        whole = records[0].value
        listed = fields_of(whole).get("probes") if isinstance(whole, dict) else whole
        if isinstance(listed, list):
            records = numbered(listed, "", "probe")
    if not records:
        raise InputError(f"There are no probes in {path}. {_EXAMPLE}")
    probes = []
    for record, where in records:
        try:
            probes.append(_probe(record))
        except InputError as error:
            raise InputError(f"{path}, {where}: {error} {_EXAMPLE}") from None
    return probes


def _probe(record: object) -> Probe:
    if not isinstance(record, dict):
        raise InputError(f"{shown(record)} is not a probe.")
    try:
        written = _WrittenProbe(**fields_of(record))
    except ValidationError as error:
        raise InputError(f"{describe_invalid(error)}, in {shown(record)}.") from None
    return Probe(written.question, written.evidence, after=written.after, label=written.label)
