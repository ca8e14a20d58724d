"""A policy under RLlib's method names."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from covey.common.arrays import Array, Floats
from covey.rl.checkpoint import load_policy
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.policy import policy as core


class Policy:
    """From `Algorithm.get_policy()`, it follows the algorithm's weights. Actions are ready for the env."""

    def __init__(
        self, current: Callable[[], core.Policy], explore: bool, set_weights: Callable[[Mapping[str, Floats]], None]
    ) -> None:
        self._current, self._explore, self.set_weights = current, explore, set_weights

    @staticmethod
    def from_checkpoint(checkpoint: str | os.PathLike[str]) -> dict[str, "Policy"]:
        """By policy id, as RLlib gives them for an algorithm's checkpoint. `covey.load_policy` is more direct."""
        policy = load_policy(checkpoint)
        return {DEFAULT_POLICY: Policy(lambda: policy, True, policy._replace_weights)}

    @property
    def observation_space(self) -> Any:
        return self._current().observation_space

    @property
    def action_space(self) -> Any:
        return self._current().action_space

    def get_weights(self) -> dict[str, Floats]:
        return {name: weight.copy() for name, weight in self._current().weights.items()}

    def is_recurrent(self) -> bool:
        return self._current().has_memory

    def get_initial_state(self) -> list[Array]:
        return self._current()._initial_state()

    def compute_single_action(
        self,
        obs: Any,
        state: Sequence[Any] | None = None,
        *,
        explore: bool | None = None,
        prev_action: Any = None,
        prev_reward: float | None = None,
    ) -> tuple[Any, list[Array], dict[str, Any]]:
        """(action, next state, extras). Where the previous action is an input, the state carries it."""
        explores = self._explore if explore is None else explore
        action, state, value = self._current()._step(obs, state, explores, prev_reward)
        return action, state, {"vf_preds": value}
