"""Measure what a policy remembers and costs, on your own conversations and with your own model."""

from contextmode.evaluate.checks import count_tokens, validity_problems
from contextmode.evaluate.cost import Pricing
from contextmode.evaluate.probes import Probe, derive_probes
from contextmode.evaluate.results import Miss, ProbeOutcome, Report, Result, Turn
from contextmode.evaluate.runner import run
from contextmode.evaluate.systems import Built, Conversation, PolicySystem, System

__all__ = [
    "Built",
    "Conversation",
    "Miss",
    "PolicySystem",
    "Pricing",
    "Probe",
    "ProbeOutcome",
    "Report",
    "Result",
    "System",
    "Turn",
    "count_tokens",
    "derive_probes",
    "run",
    "validity_problems",
]
