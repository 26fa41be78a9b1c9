"""Measure what a policy remembers and costs, on your own conversations and with your own model."""

from contextmode.evaluate.baselines import Clearing, Window
from contextmode.evaluate.checks import count_tokens, validity_problems
from contextmode.evaluate.comparison import replay
from contextmode.evaluate.cost import Pricing
from contextmode.evaluate.measures import Scores
from contextmode.evaluate.outcomes import Miss, ProbeOutcome, Turn
from contextmode.evaluate.position import PositionReport, Trial, probe_positions
from contextmode.evaluate.probes import Probe, derive_probes, read_probes
from contextmode.evaluate.report import Report, Result
from contextmode.evaluate.runner import run
from contextmode.evaluate.systems import Built, Conversation, PolicySystem, System
from contextmode.transcripts import read_transcript

__all__ = [
    "Built",
    "Clearing",
    "Conversation",
    "Miss",
    "PolicySystem",
    "PositionReport",
    "Pricing",
    "Probe",
    "ProbeOutcome",
    "Report",
    "Result",
    "Scores",
    "System",
    "Trial",
    "Turn",
    "Window",
    "count_tokens",
    "derive_probes",
    "probe_positions",
    "read_probes",
    "read_transcript",
    "replay",
    "run",
    "validity_problems",
]
