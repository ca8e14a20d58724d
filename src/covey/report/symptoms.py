"""A run's symptoms as they are stored in its folder, and as lines of a summary."""

import dataclasses
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covey.diagnosis.symptom import Symptom
from covey.store import files
from covey.store.experiment import StoredExperiment

FILE = "symptoms.json"
SYMPTOM, NEXT_STEP = "Symptom", "Next"


@dataclass(frozen=True)
class Diagnosis:
    symptoms: list[Symptom]
    trial_id: str = ""  # of the trial that was examined, if there are several
    unchecked: str = ""  # a sentence on what could not be examined, and why


def symptom_lines(symptoms: Sequence[Symptom]) -> list[tuple[str, str]]:
    """The evidence and the next step of each, as (heading, text) lines."""
    lines = []
    for symptom in symptoms:
        lines += [(SYMPTOM, symptom.evidence), (NEXT_STEP, symptom.advice)]
    return lines


def save_diagnosis(diagnosis: Diagnosis, folder: Path) -> None:
    content = {"format_version": files.FORMAT_VERSION, "time": time.time(), **dataclasses.asdict(diagnosis)}
    with files.replacing(folder / FILE) as file:
        json.dump(content, file, indent=1)


def stored_diagnosis(stored: StoredExperiment) -> Diagnosis:
    """It is empty if the run has none, or has trained on since."""
    path = stored.folder / FILE
    if not path.is_file():
        return Diagnosis([])
    content = files.read_versioned(path)
    try:
        if content["time"] < stored.trained_at:
            return Diagnosis([])
        return Diagnosis([Symptom(**one) for one in content["symptoms"]], content["trial_id"], content["unchecked"])
    except (KeyError, TypeError):
        raise files.DamagedError(f"{path} is damaged. Delete it.") from None


def diagnosis_lines(stored: StoredExperiment) -> list[tuple[str, str]]:
    diagnosis = stored_diagnosis(stored)
    return symptom_lines(diagnosis.symptoms) + ([("Note", diagnosis.unchecked)] if diagnosis.unchecked else [])
