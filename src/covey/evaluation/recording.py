"""Records what a checkpoint's policies do and see while they are evaluated, for their symptoms."""

import dataclasses

import numpy as np

from covey.diagnosis.learning_curve import LEAST_STEPS
from covey.diagnosis.play import Familiar, Play, PlayRecorder
from covey.envs.agents import masks
from covey.envs.agents.episode import Seat
from covey.envs.spaces import FieldPath, leaves
from covey.rl.checkpoint import Stored
from covey.rl.policy.policy import Policy

LEAST_OBSERVATIONS = 2000  # in training, for another env's to be held against them


class Recording:
    """It leaves out a policy that has hardly trained, of which nothing better is expected."""

    def __init__(self, stored: Stored, policy_id: str | None, is_same_env: bool, explores: bool) -> None:
        self._judges_actions = not explores and stored.state["counters"]["env_steps"] >= LEAST_STEPS
        self._recorders: dict[str, PlayRecorder] = {}
        self._mask_keys: dict[str, str] = {}  # of the policies whose mask comes in info
        self._is_named = len(stored.state["policies"]) > 1
        trained = stored.state.get("trained") or list(stored.state["policies"])
        for name in [stored.policy_name(policy_id)] if policy_id else trained:
            familiar = _familiar_fields(stored, name, LEAST_STEPS if is_same_env else LEAST_OBSERVATIONS)
            if familiar or self._judges_actions:
                description = stored.description(name)
                self._recorders[name] = PlayRecorder(description.action_space, familiar, is_same_env)
                if description.mask_in_info and description.action_mask_key:
                    self._mask_keys[name] = description.action_mask_key

    def note_choice(self, seat: Seat) -> None:
        if seat.policy not in self._recorders or not isinstance(seat.player, Policy):
            return
        observation = seat.observation
        if seat.policy in self._mask_keys and masks.mask_in(self._mask_keys[seat.policy], observation) is None:
            observation = {masks.OBSERVATION: observation}  # as the policy's space has it
        self._recorders[seat.policy].note(observation, seat.action)

    def plays(self) -> list[Play]:
        plays = [one.play(name if self._is_named else "") for name, one in self._recorders.items() if one.steps]
        if self._judges_actions:
            return plays
        return [dataclasses.replace(play, usual_share=0.0, never_varied=False, bound_share=0.0) for play in plays]


def _familiar_fields(stored: Stored, name: str, least_count: int) -> dict[FieldPath, Familiar]:
    """From the statistics by which it normalises observations. Images, lists and the action mask are left out."""
    count, mean, squares = stored.state["policies"][name]["filter"]
    if not count.size or count.max() < least_count:
        return {}
    description, deviation = stored.description(name), np.sqrt(squares / np.maximum(count - 1, 1))
    fields = {}
    for path, leaf in leaves(description.observation_space):
        columns = description.columns.get(path)
        if columns and columns.stop <= description.vector_size and path[:1] != (description.action_mask_key,):
            fields[path] = Familiar(leaf, mean[columns], deviation[columns])
    return fields
