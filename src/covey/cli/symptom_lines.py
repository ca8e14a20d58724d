"""What `covey check` says of the faults that random play shows."""

from covey.common.wording import counted
from covey.diagnosis.env_symptoms import MANY_STEPS, env_symptoms
from covey.diagnosis.hidden_state import HiddenState
from covey.diagnosis.transcript import Transcript

WARNING = "Warning"


def symptom_lines(transcript: Transcript, hidden: HiddenState) -> list[tuple[str, str]]:
    """Each symptom with its next step, or that there is none. Checks that could not be made are named."""
    lines = []
    for symptom in env_symptoms(transcript, hidden):
        lines += [(WARNING, symptom.evidence), ("", symptom.advice)]
    if transcript.error and len(transcript):
        lines.append((WARNING, f"Further random play failed, with {transcript.error}"))
    played = counted(len(transcript), "step")
    if not len(transcript) and transcript.error:
        lines.append(("Signs", f"none were looked for, since a second round of play failed, with {transcript.error}"))
    elif len(transcript) < MANY_STEPS:
        lines.append(("Signs", f"{played} can show few faults of the reward or the observation. Raise --seconds"))
    elif not lines:
        lines.append(("Signs", f"{played} of random play showed no fault of the actions, reward or observation"))
    if hidden.verdict == "unclear" and hidden.is_measured:
        evidence = f"earlier steps remove {min(hidden.gain, 0.99):.0%} of the error in forecasting {hidden.target}"
        lines.append(("Memory", f"it may or may not help: {evidence}. Try with and without memory=64"))
    elif not transcript.is_complete:
        lines.append(("Memory", "whether it would help is not measured for lists and large images"))
    return lines
