"""One finding of a diagnosis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Symptom:
    name: str  # a stable key, such as "hidden state"
    evidence: str  # a sentence with the figure
    advice: str  # a sentence with the next step
