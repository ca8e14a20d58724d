"""The batches of `on_postprocess_trajectory`, and what a change to one does to learning.

As in RLlib, the hook comes after the advantages. So an algorithm that has those learns from them and from the value
targets, and any other from the rewards.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.compat.ray.rllib.callbacks.batch_uses import OF_THE_POLICY
from covey.compat.ray.rllib.policy import likelihoods
from covey.compat.ray.rllib.policy.policy import NetworkPolicy, as_torch
from covey.compat.ray.rllib.policy.sample_batch import Columns, SampleBatch
from covey.compat.ray.rllib.postprocessing import compute_advantages
from covey.envs.batch.episodes import Episode
from covey.rl.algorithms.impala import IMPALASettings
from covey.rl.off_policy.settings import OffPolicySettings
from covey.rl.policy import policy as core
from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.sampling.recipe import Snapshot
from covey.rl.settings import Settings

HOOK = "on_postprocess_trajectory"
FIXED = Columns.OBS, Columns.NEXT_OBS, Columns.ACTIONS, Columns.TERMINATEDS, Columns.TRUNCATEDS, Columns.DONES
FIXED_FOR_LOSSES = Columns.ACTION_LOGP, Columns.ACTION_DIST_INPUTS
ESTIMATES = Columns.ADVANTAGES, Columns.VALUE_TARGETS
ONLY_THESE_CHANGE = "Only rewards, advantages and value_targets can be changed. For the rest, wrap the env."


def columns_of(episode: Episode, start: int, stop: int) -> dict[str, Array]:
    """Copies of some steps of one agent."""
    steps, observations = np.arange(start, stop), episode.get_observations(slice(start, stop + 1))
    is_last = steps == len(episode) - 1
    columns = {
        Columns.OBS: observations[:-1],
        Columns.NEXT_OBS: observations[1:],
        Columns.ACTIONS: episode.get_actions(slice(start, stop)),
        Columns.REWARDS: np.array(episode.get_rewards(slice(start, stop)), np.float64),
        Columns.INFOS: episode.get_infos(slice(start + 1, stop + 1)),
        Columns.TERMINATEDS: is_last & episode.is_terminated,
        Columns.TRUNCATEDS: is_last & episode.is_truncated,
        Columns.DONES: is_last & episode.is_done,
        Columns.T: steps,
        Columns.EPS_ID: np.full(len(steps), episode.episode_id),
    }
    return {
        name: np.fromiter(column, object) if isinstance(column[0], dict | tuple) else np.array(column)
        for name, column in columns.items()
    }


def has_advantages(settings: Settings) -> bool:
    return isinstance(settings, OnPolicySettings) and not (isinstance(settings, IMPALASettings) and settings.vtrace)


class WorkersPolicy(NetworkPolicy):
    """The policy that a worker is acting with. It is made only if a callback uses it."""

    def __init__(self, settings: Settings, config: Any, snapshot: Callable[[], Snapshot]) -> None:
        self.settings, self._snapshot = settings, snapshot
        self._loaded: tuple[Snapshot, core.Policy] | None = None
        self._lent: Any = None
        super().__init__(self._latest, settings.explore, self._refuse_weights, self._lend, config)

    def _latest(self) -> core.Policy:
        snapshot = self._snapshot()
        if not snapshot.whole:
            raise ConfigError(f"With a replay buffer, {HOOK} cannot run the policy. Use on_train_result's algorithm.")
        description, weights = snapshot.whole
        if not self._loaded:
            policy = core.Policy(
                description, weights, snapshot.filter_moments, snapshot.exploration, np.random.randint(2**31)
            )
            self._loaded = snapshot, policy
        elif self._loaded[0] is not snapshot:
            self._loaded[1]._replace_weights(core.Weights(weights, snapshot.filter_moments))
            self._loaded = snapshot, self._loaded[1]
        return self._loaded[1]

    def _lend(self) -> Any:
        policy = self._latest()
        self._lent = self._lent or as_torch(policy)
        return self._lent

    def _refuse_weights(self, weights: Any) -> None:
        raise ConfigError(f"In {HOOK} a policy is a copy. Set weights on the algorithm, as in on_train_result.")

    def with_advantages(self, batch: SampleBatch) -> Any:
        own = self.settings
        if not (isinstance(own, OnPolicySettings) and has_advantages(own)):
            raise ConfigError("This algorithm's batches have no advantages. Change their rewards instead.")
        last = batch[Columns.VALUES_BOOTSTRAPPED][-1] if own.use_critic else 0.0
        return compute_advantages(batch, last, own.gamma, own.lambda_, own.use_gae and own.use_critic, own.use_critic)

    def postprocess_trajectory(self, sample_batch: Any, other_agent_batches: Any = None, episode: Any = None) -> Any:
        return self.with_advantages(sample_batch) if has_advantages(self.settings) else sample_batch


class Piece(SampleBatch):
    """Some steps of one agent, which may be changed. The columns that need its policy are computed on first use."""

    def __init__(self, episode: Episode, start: int, stop: int, policy: WorkersPolicy | None) -> None:
        """A script has no `policy`."""
        self._episode, self.steps, self._policy = episode, range(start, stop), policy
        self._as_given = columns_of(episode, start, stop)
        if policy:
            self._as_given[Columns.REWARDS] = policy.settings.clipped(self._as_given[Columns.REWARDS])
        super().__init__({name: column.copy() for name, column in self._as_given.items()})
        self._counted_rewards = self._as_given[Columns.REWARDS]

    def begin_own_turn(self) -> None:
        """What the calls for other agents have done to its rewards comes before its advantages."""
        self._counted_rewards = self._numbers(Columns.REWARDS)

    def _can_compute(self, key: Any) -> bool:
        if not (self._policy and isinstance(self._policy.settings, OnPolicySettings) and key in OF_THE_POLICY):
            return False
        return key not in ESTIMATES or has_advantages(self._policy.settings)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or self._can_compute(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def copy(self, shallow: bool = True) -> SampleBatch:
        twin = Piece(self._episode, self.steps.start, self.steps.stop, self._policy)
        twin.update({name: column if shallow else np.array(column) for name, column in self.items()})
        return twin

    def __missing__(self, key: str) -> Any:
        if not self._can_compute(key):
            return super().__missing__(key)
        self[key] = self._original(key).copy()
        return self[key]

    def _original(self, key: str) -> Array:
        assert self._policy
        if key in self._as_given:
            return self._as_given[key]
        if key in ESTIMATES:
            self._as_given |= self._estimates()
        elif key == Columns.ACTION_DIST_INPUTS:
            self._as_given[key] = likelihoods.distribution_inputs(self._policy._current(), self._assessment)[
                : len(self.steps)
            ]
        elif key in (Columns.ACTION_LOGP, Columns.ACTION_PROB):
            logs = self._log_probabilities()
            self._as_given |= {Columns.ACTION_LOGP: logs, Columns.ACTION_PROB: np.exp(logs)}
        else:
            values = np.append(self._assessment.values, np.float32(0))[: len(self.steps) + 1]
            self._as_given |= {Columns.VF_PREDS: values[:-1], Columns.VALUES_BOOTSTRAPPED: values[1:]}
        return self._as_given[key]

    @functools.cached_property
    def _assessment(self) -> core.Assessment:
        """Of each observation, and of the one that follows unless that is terminal."""
        assert self._policy
        policy = self._policy._current()
        if policy.has_memory or policy._description.state_size:
            raise ConfigError(
                f"In {HOOK}, a policy with memory, stacked frames or a centralised critic has no vf_preds, advantages "
                "or other outputs. To change what it learns from, wrap the env."
            )
        seen = slice(self.steps.start, self.steps.stop + (not self._as_given[Columns.TERMINATEDS][-1]))
        observations = map(policy._joined, self._episode.get_observations(seen), self._episode.get_infos(seen))
        return policy._looked_at(observations, with_values=True)

    def _log_probabilities(self) -> Array:
        assert self._policy
        policy = self._policy._current()
        if policy._description.actions.continuous:
            raise ConfigError(f"In {HOOK}, continuous actions are as the env got them, so they have no action_logp.")
        outputs, values, masks = (part[: len(self.steps)] for part in self._assessment)
        return likelihoods.log_likelihoods(
            policy, core.Assessment(outputs, values, masks), list(self._as_given[Columns.ACTIONS]), False
        )

    def _estimates(self) -> dict[str, Array]:
        assert self._policy
        settings = self._policy.settings
        assert isinstance(settings, OnPolicySettings)
        if settings.normalize_rewards or settings.reshape_rewards:
            raise ConfigError(f"{HOOK} has no advantages under normalize_rewards or reshape_rewards. Leave those out.")
        batch = SampleBatch({Columns.REWARDS: self._counted_rewards})
        for key in (Columns.VF_PREDS, Columns.VALUES_BOOTSTRAPPED) if settings.use_critic else ():
            batch[key] = self._original(key)
        self._policy.with_advantages(batch)
        return {key: batch[key] for key in ESTIMATES}

    def _numbers(self, key: str) -> Doubles:
        try:
            numbers = np.array(self[key], np.float64)
        except (TypeError, ValueError):
            numbers = np.array(np.nan)
        if numbers.shape != (len(self.steps),) or not np.isfinite(numbers).all():
            raise ConfigError(f"{HOOK} must leave {key!r} with a finite number for each of {len(self.steps)} steps.")
        return numbers

    def _has_changed(self, key: str) -> bool:
        if key not in self.keys():
            return False
        if key not in self._as_given:
            return True
        now, before = self[key], self._as_given[key]
        if before.dtype == object:
            return len(now) != len(before) or any(one is not other for one, other in zip(now, before, strict=True))
        return not np.array_equal(now, before, equal_nan=before.dtype.kind == "f")

    def changes(self) -> Doubles | None:
        """For each step: what to add to its reward, and then its advantage and its value target, or NaN for those."""
        if not self._policy:
            return None
        settings = self._policy.settings
        for key in (*FIXED, *FIXED_FOR_LOSSES):
            if self._has_changed(key):
                raise ConfigError(f"{HOOK} has changed the batch's {key!r}. {ONLY_THESE_CHANGE}")
        rewards, estimates = self._numbers(Columns.REWARDS), np.full((2, len(self.steps)), np.nan)
        if has_advantages(settings) and any(map(self._has_changed, ESTIMATES)):
            estimates[:] = [self._numbers(key) for key in ESTIMATES]
            added = 0 * rewards if settings.clip_rewards else rewards - self._as_given[Columns.REWARDS]
            return np.column_stack([added, *estimates])
        if has_advantages(settings) and not np.array_equal(rewards, self._counted_rewards):
            notify(
                f"{HOOK} has changed rewards, which has no effect, as in RLlib: the advantages are computed before it. "
                "To use them, end it with compute_gae_for_sample_batch(policies[policy_id], postprocessed_batch)."
            )
            rewards = self._counted_rewards
        if not (added := rewards - self._as_given[Columns.REWARDS]).any():
            return None
        _require_free_rewards(settings)
        return np.column_stack([added, *estimates])


def _require_free_rewards(settings: Settings) -> None:
    """Refuses the options under which the learner would not take a changed reward as it is."""
    obstacles: Mapping[str, Any] = {"clip_rewards": settings.clip_rewards}
    if isinstance(settings, OffPolicySettings):
        sees_rewards = settings.model.use_lstm and settings.model.lstm_use_prev_reward
        obstacles = {**obstacles, "hindsight_share": settings.hindsight_share, "lstm_use_prev_reward": sees_rewards}
    for option, is_set in obstacles.items():
        if is_set:
            raise ConfigError(f"{HOOK} has changed rewards, which cannot go with {option}. Turn that off.")
