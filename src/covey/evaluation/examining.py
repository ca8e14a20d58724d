"""A short look at a run that went badly: a few greedy episodes, and random play. Both happen in another process."""

import sys
from pathlib import Path

import numpy as np

from covey.backends.aside import Aside
from covey.common.errors import CoveyError, EnvError
from covey.common.nested import Config
from covey.diagnosis.env_symptoms import FEWEST_STEPS, env_symptoms
from covey.diagnosis.learning_curve import LearningCurve
from covey.diagnosis.symptom import Symptom
from covey.diagnosis.transcript import random_transcript
from covey.evaluation.diagnosing import env_symptoms_for
from covey.evaluation.evaluate import Conditions, evaluated, training_settings
from covey.evaluation.playing import TimeLimit
from covey.experiment.site import new_backend
from covey.rl.checkpoint import Stored, read_checkpoint, stored_policy
from covey.store.values import code_in

RANDOM_SHARE, RANDOM_SECONDS = 0.1, 0.7  # the share is of the run's steps
FEWEST_RANDOM_STEPS, MOST_RANDOM_STEPS = 1600, 4000  # with fewer, some checks could never speak
GREEDY_SHARE, MOST_EPISODES, GREEDY_TIME = 0.05, 8, TimeLimit(0.2, 0.4)
PATIENCE_SECONDS = 15.0  # for making the env, and for a step that hangs
MADE_UP_OBSERVATIONS = 64


class _Examiner:
    def of_env(self, checkpoint: Path, config: Config, steps: int) -> list[Symptom]:
        stored = read_checkpoint(checkpoint)
        source = training_settings(stored, Conditions(known=config)).find_env()
        transcript = random_transcript(
            source, steps, RANDOM_SECONDS, mask_key=stored.state["config"]["action_mask_key"]
        )
        if transcript.error and len(transcript) < FEWEST_STEPS:
            raise EnvError(transcript.error)
        return env_symptoms(transcript)

    def of_policy(self, checkpoint: Path, how: Conditions, of_script: dict[str, object]) -> list[Symptom]:
        vars(sys.modules["__main__"]).update(of_script)  # where the checkpoint's names are looked up
        return evaluated(checkpoint, None, how).symptoms

    def close(self) -> None:
        pass


def examined(checkpoint: Path, config: Config, curve: LearningCurve) -> tuple[list[Symptom], str]:
    """The symptoms, and a sentence on what could not be examined. `config` is the trial's, with its code."""
    most_steps = int(GREEDY_SHARE * curve.steps)
    episodes = int(np.clip(most_steps // max(1, curve.stretches()[-1].mean_length), 1, MOST_EPISODES))
    how = Conditions(episodes=episodes, max_steps=most_steps, time_limit=GREEDY_TIME, known=config, is_for_report=False)
    random_steps = int(np.clip(RANDOM_SHARE * curve.steps, FEWEST_RANDOM_STEPS, MOST_RANDOM_STEPS))
    found: list[Symptom] = []
    stored, unchecked = read_checkpoint(checkpoint), ""
    with Aside(new_backend(), _Examiner) as examiner:
        if curve.has_failed_to_learn:
            try:
                of_env = examiner.ask(PATIENCE_SECONDS, "of_env", checkpoint, config, random_steps)
                found += env_symptoms_for(stored, of_env, curve)
            except CoveyError as error:
                unchecked = f"The env could not be examined for symptoms: {error}"
        try:
            found += examiner.ask(PATIENCE_SECONDS, "of_policy", checkpoint, how, _networks_in_script(stored))
        except CoveyError as error:
            unchecked = unchecked or f"The policy could not be examined for symptoms: {error}"
    return found, unchecked


def _networks_in_script(stored: Stored) -> dict[str, object]:
    """By name, the code of the user's script that the policies need. Another process has not run that script."""
    bodies = [policy["description"]["body"] for policy in stored.state["policies"].values()]
    script, found = vars(sys.modules["__main__"]), {}
    for code in code_in(bodies):
        module, _, name = code.name.partition(":")
        if module == "__main__" and name in script:
            found[name] = script[name]
    return found


def ignores_observations(checkpoint: Path) -> bool:
    """Whether its one policy gives the same action for made-up observations. No env is needed for that."""
    stored = read_checkpoint(checkpoint)
    try:
        policy = stored_policy(stored, stored.policy_name(None))
        policy.observation_space.seed(0)
        actions = policy.act_batch([policy.observation_space.sample() for _ in range(MADE_UP_OBSERVATIONS)])
    except CoveyError:  # a made-up action mask may allow nothing
        return False
    return len({repr(action) for action in actions}) == 1
