"""What random play shows of an env's needs: hidden state, rare rewards, lists of things, and goals."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.autotune.entities import Entities, RawStep, entities_in, lists_in
from covey.common.arrays import Floats
from covey.common.errors import CoveyError
from covey.diagnosis.env_symptoms import env_symptoms
from covey.diagnosis.hidden_state import HiddenState, hidden_state
from covey.diagnosis.symptom import Symptom
from covey.diagnosis.transcript import random_transcript
from covey.envs import goals
from covey.envs.agents.adapter import Cast
from covey.envs.fields import field_name
from covey.envs.observations import BadValueError, value_at
from covey.envs.source import EnvContext, EnvSource
from covey.envs.spaces import TEXT, SpaceData, leaves
from covey.rl.compiled_envs import compile_if_asked

MOST_STEPS, MOST_RAW_STEPS = 20_000, 3000


@dataclass(frozen=True)
class Traits:
    """The defaults are those of an env that needs nothing."""

    hidden: HiddenState | None = None  # None where that cannot be measured
    has_seen_reward: bool = True  # false if all episodes earned the same
    rewarded_share: float = 1.0  # of the episodes, that earned something else than the usual
    has_been_paid: bool = True  # whether any reward was above 0
    entities: Entities = dataclasses.field(default_factory=Entities)
    has_goals: bool = False
    changing_texts: tuple[str, ...] = ()  # the names of those fields
    symptoms: tuple[Symptom, ...] = ()
    random_returns: tuple[float, ...] = ()
    steps: int = 0  # that it took to find these


def traits_of(source: EnvSource, cast: Cast, steps: int, seconds: float | None) -> Traits:
    """From at most so many steps. Without `seconds`, they are the same every time."""
    (observed, acted), *others = cast.spaces.values()
    raw_steps: list[RawStep] = []
    texts = {path: set[str]() for path, leaf in (leaves(observed) if observed else ()) if leaf["kind"] == TEXT}
    needs_raw = bool(observed and acted and not others and (lists_in(observed, acted) or _shows_goals(observed)))

    def watch(observation: Any, action: Floats, reward: float, next_observation: Any) -> None:
        for path, seen in texts.items():
            seen.add(str(value_at(observation, path)))
        if needs_raw and len(raw_steps) < MOST_RAW_STEPS:
            raw_steps.append(RawStep(observation, action, reward, next_observation))

    watching = watch if texts or needs_raw else None  # it costs a copy of each observation
    transcript = random_transcript(source, min(steps, MOST_STEPS), seconds, compile_if_asked, watch=watching)
    if not len(transcript):  # training will say what is wrong
        return Traits(steps=transcript.steps)
    hidden = hidden_state(transcript)
    traits = Traits(
        hidden=hidden if hidden.is_measured else None,
        has_seen_reward=transcript.has_seen_reward,
        rewarded_share=transcript.rewarded_share,
        has_been_paid=bool((transcript.rewards > 0).any()),
        changing_texts=tuple(field_name(path) for path, seen in texts.items() if len(seen) > 1),
        symptoms=tuple(env_symptoms(transcript, hidden)),
        random_returns=() if others else tuple(transcript.returns.tolist()),
        steps=transcript.steps,
    )
    if not (observed and acted and raw_steps):
        return traits
    with contextlib.suppress(BadValueError):  # training says where
        traits = dataclasses.replace(traits, entities=entities_in(observed, acted, raw_steps))
    return dataclasses.replace(traits, has_goals=_pays_for_goals(source, observed, raw_steps))


def _shows_goals(observed: SpaceData) -> bool:
    return {goals.ACHIEVED, goals.DESIRED} <= dict(leaves(observed)).keys()


def _pays_for_goals(source: EnvSource, observed: SpaceData, steps: list[RawStep]) -> bool:
    """Whether the env's `compute_reward` gives the rewards of these steps from the two goals alone."""
    if not _shows_goals(observed):
        return False
    try:
        goals.goal_space(observed)
        with contextlib.closing(source.make(EnvContext(source.config, 0, 0, 1))) as env:
            reward_for = goals.goal_function(env.env, env.name, "compute_reward")
        if reward_for is None:
            return False
        achieved = np.array([step.next_observation["achieved_goal"] for step in steps])
        desired = np.array([step.observation["desired_goal"] for step in steps])
        return bool(np.allclose(reward_for(achieved, desired), [step.reward for step in steps], atol=1e-5))
    except CoveyError:
        return False
