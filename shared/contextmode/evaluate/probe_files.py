"""Reading probes from a file."""

from os import PathLike

from pydantic import BaseModel, ConfigDict, ValidationError

from contextmode.errors import InputError
from contextmode.evaluate.formats import fields_of
from contextmode.evaluate.json_files import Located, read_values, shown
from contextmode.evaluate.probes import Probe
from contextmode.policy import describe_invalid

_EXAMPLE = 'A probe looks like {"question": "Which order was it?", "evidence": ["A-1029"]}.'


class _WrittenProbe(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    question: str | None = None
    evidence: list[str]
    after: int | None = None
    label: str = ""


def read_probes(path: str | PathLike[str]) -> list[Probe]:
    """Read objects with the fields of `Probe` from a JSON list, `{"probes": [...]}` or JSON Lines."""
    records = read_values(path)
    if len(records) == 1:
        whole = records[0].value
        listed = fields_of(whole).get("probes") if isinstance(whole, dict) else whole
        if isinstance(listed, list):
            records = [Located(value, f"probe {number}") for number, value in enumerate(listed, 1)]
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
    fields = fields_of(record)
    if "evidence" in fields and not isinstance(fields["evidence"], list):
        fields["evidence"] = [fields["evidence"]]
    try:
        written = _WrittenProbe(**fields)
    except ValidationError as error:
        raise InputError(f"{describe_invalid(error)}, in {shown(record)}.") from None
    return Probe(written.question, written.evidence, after=written.after, label=written.label)
