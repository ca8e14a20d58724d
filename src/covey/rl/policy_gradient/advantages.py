"""From fragments to one batch of experience, and from that to advantages."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.common.errors import DivergenceError
from covey.common.notices import notify
from covey.envs.batch.protocol import CUT, TRUNCATED
from covey.rl.data import moments
from covey.rl.data.discounts import discounts_of, joined_durations
from covey.rl.data.fragment import Fragment
from covey.rl.kernels.layout import MEAN
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient.learner import Batch, Outcomes
from covey.store.state import State

SCALED_REWARD_CLIP = 10.0


class Penalties(NamedTuple):
    """What the limits that steer training add to a batch."""

    amounts: Doubles  # that are taken from each row's advantage, once that is normalised
    reward_share: float  # of the advantage that they are taken from
    cost_targets: Floats  # a column for each cost's critic


class Experience(NamedTuple):
    observations: Floats  # with a centralised critic's state
    log_probabilities: Floats  # of the policy that acted: one column, where they are recorded
    masks: Floats
    actions: Floats
    rewards: Doubles
    endings: Array
    spans: Ints
    final_observations: Floats  # what followed each TRUNCATED or CUT row
    infos: Floats  # a column for each of `info_keys`
    costs: Doubles | None = None  # a column for each limit that steers training
    penalties: Penalties | None = None
    durations: Doubles | None = None
    estimates: Doubles | None = None  # as a fragment has them

    @classmethod
    def of(cls, fragments: Sequence[Fragment], description: PolicyDescription, has_logs: bool) -> "Experience":
        parts = [(f.records, f.rewards, f.endings, f.spans, _final_observations(f), _infos(f)) for f in fragments]
        records, rewards, endings, spans, finals, infos = map(np.concatenate, zip(*parts, strict=True))
        seen = description.input_width + description.state_size
        columns = np.split(records, [seen, seen + has_logs, -description.actions.width], axis=1)
        observations, log_probabilities, masks, actions = map(np.ascontiguousarray, columns)
        rows = observations, log_probabilities, masks, actions, rewards, endings
        return cls(*rows, spans, finals, infos, durations=joined_durations(fragments), estimates=_estimates(fragments))

    def discounts(self, gamma: float) -> Doubles:
        return discounts_of(gamma, self.durations, len(self.rewards))

    def filter_states(self, description: PolicyDescription, state_moments: Doubles) -> None:
        """`state_moments` first take them in."""
        width, clip = description.input_width, description.observation_clip
        state_moments[:] = moments.merged(state_moments, moments.of(self.observations[:, width:].astype(np.float64)))
        for rows in (self.observations, self.final_observations):
            filtered = (rows[:, width:] - state_moments[MEAN]) / moments.divisor(state_moments)
            rows[:, width:] = filtered.clip(-clip, clip)


def _estimates(fragments: Sequence[Fragment]) -> Doubles | None:
    if all(fragment.estimates is None for fragment in fragments):
        return None
    return np.concatenate(
        [np.full((len(f.rewards), 2), np.nan) if f.estimates is None else f.estimates for f in fragments]
    )


def _infos(fragment: Fragment) -> Floats:
    return fragment.records[:, :0] if fragment.infos is None else fragment.infos


def _final_observations(fragment: Fragment) -> Floats:
    endings = fragment.endings
    is_cut = endings[(endings == TRUNCATED) | (endings == CUT)] == CUT
    finals = np.empty((len(is_cut), fragment.last_observations.shape[1]), np.float32)
    finals[~is_cut] = fragment.truncated_observations
    finals[is_cut] = fragment.last_observations[endings[np.cumsum(fragment.spans[:, 0]) - 1] == CUT]
    return finals


class RewardScale:
    """Divides rewards by the running standard deviation of their discounted sums."""

    def __init__(self) -> None:
        self._moments, self._carried = moments.empty(1), np.zeros(0)

    def scaled(self, rewards: Doubles, experience: Experience, gamma: float) -> Doubles:
        from covey.rl.kernels.returns import running_returns

        self._carried = np.pad(self._carried, (0, max(0, experience.spans[:, 2].max() + 1 - len(self._carried))))
        returns = np.empty_like(rewards)
        running_returns(
            rewards, experience.endings, experience.spans, experience.discounts(gamma), self._carried, returns
        )
        self._moments = moments.merged(self._moments, moments.of(returns[:, None]))
        divisor = float(moments.divisor(moments.without_rounding(self._moments))[0])
        if math.isinf(divisor):  # all sums have been the same, so their size stands in for their spread
            divisor = abs(float(self._moments[MEAN, 0])) or 1.0
        scaled = rewards / divisor
        if np.abs(scaled).max() > SCALED_REWARD_CLIP:
            notify(
                f"normalize_rewards has cut a reward of {rewards[np.abs(scaled).argmax()]:g} to "
                f"{SCALED_REWARD_CLIP:g} standard deviations, so such rewards count for less than they are. Without "
                "it, normalize_values handles rewards of any size and cuts none.",
                topic="normalize_rewards",
            )
        return scaled.clip(-SCALED_REWARD_CLIP, SCALED_REWARD_CLIP)

    def save(self) -> State:
        return {"moments": self._moments, "carried": self._carried}

    def load(self, state: State) -> None:
        self._moments, self._carried = state["moments"], state["carried"]


class Estimates(NamedTuple):
    advantages: Doubles
    targets: Doubles  # for the critic
    values: Floats

    def checked(self) -> "Estimates":
        if not max(np.abs(self.targets).max(), np.abs(self.advantages).max()) < np.finfo(np.float32).max:
            culprit = "the returns" if np.isfinite(self.values).all() else "the critic's values"
            raise DivergenceError(f"{culprit} stopped being finite")
        return self

    def revised(self, experience: Experience) -> "Estimates":
        """With those that the workers' observers have put in their place."""
        if (given := experience.estimates) is None:
            return self
        advantages, targets = np.where(np.isnan(given.T), [self.advantages, self.targets], given.T)
        return self._replace(advantages=advantages, targets=targets).checked()

    @property
    def explained_variance(self) -> float:
        spread = self.targets.var()
        return max(-1.0, float(1 - (self.targets - self.values).var() / spread)) if spread else 0.0

    def standardised(self) -> "Estimates":
        advantages = self.advantages
        return self._replace(advantages=(advantages - advantages.mean()) / max(1e-4, advantages.std()))

    def centred(self) -> "Estimates":
        return self._replace(advantages=self.advantages - self.advantages.mean())

    def divided_by(self, scale: float) -> "Estimates":
        """The same, with the advantages in units of `scale`."""
        return self._replace(advantages=self.advantages / scale)

    def batch(self, experience: Experience, old: Floats | None = None, references: Doubles | None = None) -> Batch:
        advantages, cost_targets = self.advantages, None
        if penalties := experience.penalties:
            advantages, cost_targets = penalties.reward_share * advantages - penalties.amounts, penalties.cost_targets
        columns = advantages.astype(np.float32), self.targets.astype(np.float32), experience.endings
        rows = experience.observations, experience.masks, experience.actions
        outcomes = Outcomes(experience.rewards, self.values, experience.final_observations)
        return Batch(*rows, *columns, old, references, experience.infos, cost_targets, outcomes)


def generalised(
    experience: Experience, final_values: Floats, values: Floats, gamma: float, lambda_: float
) -> Estimates:
    from covey.rl.kernels.returns import generalised_advantages

    advantages, discounts = np.empty_like(experience.rewards), experience.discounts(gamma)
    generalised_advantages(experience.rewards, values, experience.endings, final_values, discounts, lambda_, advantages)
    return Estimates(advantages, advantages + values, values).checked()
