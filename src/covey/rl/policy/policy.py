"""A trained policy that acts in the caller's process. It makes no env, and a built-in network needs NumPy alone."""

import functools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.common import limits
from covey.common.arguments import whole_number
from covey.common.arrays import Array, Doubles, Floats
from covey.common.errors import ConfigError, EnvError
from covey.common.notices import notify
from covey.envs.actions import Decode
from covey.envs.agents import masks
from covey.envs.correction import Corrector, with_arrays
from covey.envs.list_encoder import ListEncoder
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.spaces import gymnasium_space
from covey.rl.data import moments
from covey.rl.kernels.layout import MEAN
from covey.rl.policy import resizing
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Chooser, Exploration, allowed_options
from covey.rl.policy.history import History
from covey.rl.policy.inference import Inference, inference_for

KEPT_LENGTHS = 64  # of lists, for which a policy keeps its traced network


class Weights(dict[str, Floats]):
    """They know the observation filter that they were trained behind, for a frozen copy to take."""

    def __init__(self, weights: Mapping[str, Floats], filter_moments: Doubles | None) -> None:
        super().__init__(weights)
        self.filter_moments = None if filter_moments is None else filter_moments.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Weights":
        return Weights({name: weight.copy() for name, weight in self.items()}, self.filter_moments)


class Assessment(NamedTuple):
    """What a network makes of some observations."""

    outputs: Floats
    values: Floats  # no columns unless they were asked for
    masks: Floats  # no columns if the env has no action mask


class Decision(NamedTuple):
    actions: list[Any]
    rows: Floats  # the same actions, on the policy's own scale
    assessment: Assessment


class Policy:
    """Observations go in as the env gives them, and actions come out as the env takes them.

    One whose spaces were inferred from a log takes a row as a dict by the log's headings, and gives the action as the
    log has it.

    One that `has_memory` keeps it from call to call, so `reset` it when an episode begins.
    """

    def __init__(
        self,
        description: PolicyDescription,
        weights: Mapping[str, Floats],
        filter_moments: Doubles,
        exploration: Exploration,
        seed: Any = None,
        is_shared: bool = False,
    ) -> None:
        self._is_shared = is_shared  # by several agents
        self._trained, self._filter_moments = description, filter_moments
        self.weights = Weights(weights, filter_moments)
        self._rng = np.random.default_rng(seed)
        self._choose = Chooser(description.head, description.actions, exploration, self._rng)
        self._memory: History | None = None
        self._agents_memories: dict[Any, History] = {}
        self._by_lengths: dict[resizing.Lengths, tuple[PolicyDescription, ObservationEncoder, Decode, Inference]] = {}
        self._corrector: Corrector | None = None
        if description.correction:
            assert description.correction.rule
            self._corrector = Corrector(description.correction.rule, description.action_space)
        self._use_lengths(description.lengths)
        self.weights.update(self._inference.network.checked(self.weights))
        self._inference.load(self.weights)

    def _use_lengths(self, lengths: resizing.Lengths) -> None:
        """Set up all that depends on how many rows the observation's lists have room for."""
        if lengths not in self._by_lengths:
            if len(self._by_lengths) >= KEPT_LENGTHS:
                self._by_lengths.clear()
            own = resizing.resized(self._trained, lengths)
            self._by_lengths[lengths] = own, own.new_encoder(), own.new_decoder(), inference_for(own)
        self._description, self._encoder, self._decode, self._inference = self._by_lengths[lengths]
        self._choose.actions = self._description.actions
        self._use_filter()

    def _use_filter(self) -> None:
        own = resizing.resized_moments(self._trained, self._description, self._filter_moments)
        self._mean, self._divisor = own[MEAN], moments.divisor(own)

    def _make_room(self, observations: Sequence[Any]) -> None:
        """For lists of other lengths than those of training."""
        if not (observations and isinstance(self._encoder, ListEncoder)):
            return
        before = self._description
        least = before if before.body.frames > 1 else self._trained  # earlier frames must keep their rows
        lengths = resizing.lengths_for(least, self._encoder, observations)
        if lengths == before.lengths:
            return
        self._use_lengths(lengths)
        self._inference.load(self.weights)
        moved = functools.partial(resizing.resized_history, before, self._description)
        self._memory = self._memory and moved(self._memory)
        self._agents_memories = {agent: moved(memory) for agent, memory in self._agents_memories.items()}

    @functools.cached_property
    def observation_space(self) -> Any:
        """The Gymnasium space of the observations that it was trained on, without the fields that it does not see."""
        return gymnasium_space(self._trained.observation_space)

    @functools.cached_property
    def action_space(self) -> Any:
        """The Gymnasium space of its actions."""
        return gymnasium_space(self._trained.action_space)

    @property
    def has_memory(self) -> bool:
        """Whether an action depends on earlier steps: through a recurrent layer, or stacked frames."""
        return self._description.layout.has_memory

    def reset(self, env: int | None = None, *, agent_id: Any = None) -> None:
        """Forget the episode so far: of one place in the batch of `act_batch`, of one agent, or else of all."""
        if agent_id is not None:
            self._agents_memories.pop(agent_id, None)
        elif env is None:
            self._memory, self._agents_memories = None, {}
        elif self._memory:
            self._memory.forget(env)

    def act(
        self,
        observation: Any,
        explore: bool = False,
        reward: float | None = None,
        *,
        agent_id: Any = None,
        info: Any = None,
    ) -> Any:
        """The most probable action, or with `explore` one drawn as in training.

        `reward` and `info` are those that came with the observation. They are needed only for lstm_use_prev_reward,
        and for an action mask in `info`. Memory is kept apart for each `agent_id`.
        """
        observations, rewards = [self._joined(observation, info)], None if reward is None else [reward]
        if agent_id is not None and self.has_memory:
            if agent_id not in self._agents_memories:
                self._agents_memories[agent_id] = self._new_memory(1)
            decision = self._act(self._encode(observations), self._agents_memories[agent_id], explore, rewards)
            return self._as_given(observations, decision.actions)[0]
        if self._is_shared and self.has_memory:
            notify("This policy has memory, and played several agents. To play more than one, give act() an agent_id.")
        return self.act_batch(observations, explore, rewards)[0]

    def _joined(self, observation: Any, info: Any) -> Any:
        key = self._description.action_mask_key
        if not (self._description.mask_in_info and key) or masks.mask_in(key, observation) is not None:
            return observation
        if info is None:
            raise ConfigError(f"This policy's env gives its {key} in info. Pass that too, as info=.")
        return masks.with_mask(key, sum(self._description.actions.choices), observation, info)

    def act_batch(
        self, observations: Iterable[Any], explore: bool = False, rewards: Sequence[float] | None = None
    ) -> list[Any]:
        """An action for each observation, as `act` gives it. Each place in the batch has its own memory."""
        observations = list(observations)
        raw = self._encode(observations)
        decision = self._act(raw, self._kept_memory(len(raw)), explore, rewards)
        return self._as_given(observations, decision.actions)

    def _as_given(self, observations: Sequence[Any], actions: list[Any]) -> list[Any]:
        """The env's or the log's actions. Those of a policy that corrects a rule are amounts to add to the rule's."""
        if log_format := self._trained.log_format:
            return list(map(log_format.action, actions, map(log_format.is_row, observations)))
        if not self._corrector:
            return actions
        given = [with_arrays(observation, self._trained.spaces.observations) for observation in observations]
        return list(map(self._corrector.action, given, actions))

    def value(self, observation: Any, *, info: Any = None) -> float:
        """The estimate of the discounted return, on the scale of the rewards that it learned from.

        Where actions are what is valued, it is that of the greedy action. Like the other estimates, it leaves the
        policy's memory as it is.
        """
        return float(self.value_batch([self._joined(observation, info)])[0])

    def value_batch(self, observations: Iterable[Any]) -> Floats:
        """The `value` of each observation."""
        if self._description.state_size:
            raise ConfigError("This policy's critic is centralised, so one agent's observation has no value by itself.")
        return self._greedy_values(self._looked_at(observations, with_values=True))

    def _greedy_values(self, assessment: Assessment) -> Floats:
        """Where each option has a value, the first choice's best is the whole action's."""
        outputs, values, allowed = assessment
        if not values.size:
            return np.full(len(outputs), math.nan, np.float32)
        if values.ndim == 1 or values.shape[1] == 1:
            return values.reshape(-1)
        options = self._choose(outputs, allowed, False).astype(int)
        return np.take_along_axis(values, options, axis=1)[:, 0]

    def probabilities(self, observation: Any, *, info: Any = None) -> Floats:
        """How likely the policy is to take each discrete action when it explores. A masked action has 0.

        For a `MultiDiscrete` action, the options of one choice follow those of the one before.
        """
        probabilities: Floats = self.probabilities_batch([self._joined(observation, info)])[0]
        return probabilities

    def probabilities_batch(self, observations: Iterable[Any]) -> Floats:
        """A row of `probabilities` for each observation."""
        if self._description.actions.continuous or self._inference.network.explores_by_itself:
            raise ConfigError(
                "Probabilities are given for discrete actions that are drawn from the network's outputs. This policy "
                "has continuous actions or noise of its own. Draw some actions with act(observation, explore=True)."
            )
        outputs, _, allowed = self._looked_at(observations, with_values=False)
        return self._choose.probabilities(outputs, allowed)

    def q_values(self, observation: Any, *, info: Any = None) -> Floats:
        """The estimated return after each discrete action. A masked action has minus infinity.

        For a `MultiDiscrete` action, the options of one choice follow those of the one before. Each is valued with the
        greedy options of the earlier choices, and the best of the later ones.
        """
        q_values: Floats = self.q_values_batch([self._joined(observation, info)])[0]
        return q_values

    def q_values_batch(self, observations: Iterable[Any]) -> Floats:
        """A row of `q_values` for each observation."""
        if self._description.has_state_value or self._description.actions.continuous:
            raise ConfigError(
                "Q values come from DQN, CQL or SAC, for discrete actions. This policy has only value(observation)."
            )
        return self._q_values(self._looked_at(observations, with_values=True))

    def _q_values(self, assessment: Assessment) -> Floats:
        outputs, values, allowed = assessment
        q_values: Floats = np.where(allowed_options(outputs, allowed), values, -np.inf).astype(np.float32)
        if (factor := self._description.head.gap_factor) != 1:
            best = q_values.max(axis=1, keepdims=True)
            q_values = best - (best - q_values) / factor
        return q_values

    def _looked_at(self, observations: Iterable[Any], with_values: bool) -> Assessment:
        raw = self._encode(observations)
        rows = self._kept_memory(len(raw)).next_rows(slice(None), self._filtered(raw))
        outputs, values, _ = self._inference(rows, with_values)
        return Assessment(outputs, values, raw[:, self._encoder.mask])

    def _greedy_rows(self, frames: Floats) -> Floats:
        """Rows of actions, for raw frames as (rows, stack, width)."""
        outputs, _, _ = self._inference(self._description.network_inputs(frames.copy(), self._filter_moments))
        return self._choose(outputs, frames[:, -1, self._encoder.mask], False)

    def export(self, path: str | os.PathLike[str], *, rows: int | None = None) -> None:
        """Write an ONNX model that maps a batch of raw observations to the greedy actions.

        Each list in an observation is padded to as many rows as it had in training, or else to `rows`.
        """
        from covey.rl.policy.export.files import write_model

        description = self._trained
        if description.correction:
            raise ConfigError(
                f"This policy corrects {description.correction.rule_name}, and an ONNX model cannot hold that code. "
                "Use covey.load_policy or covey serve, or train with warm_start in the place of correct."
            )
        if rows is not None:
            if not description.lists:
                raise ConfigError("rows is for a policy whose network is an nn.Sets. Leave it out.")
            lengths = (whole_number("rows", rows, 1, limits.LIST_ROWS),) * len(description.lists)
            description = resizing.resized(description, lengths)
        filter_moments = resizing.resized_moments(self._trained, description, self._filter_moments)
        write_model(Path(path), description, self.weights, filter_moments)

    def _replace_weights(self, weights: Mapping[str, Floats]) -> None:
        found = getattr(weights, "filter_moments", None)
        if self._description.filters_observations and found is not None:
            self._filter_moments = found
            self._use_filter()
        self.weights.update(self._inference.network.checked(self.weights | dict(weights)))
        self._inference.load(self.weights)

    def _new_memory(self, envs: int) -> History:
        return History(self._description.layout, self._description.actions, envs)

    def _kept_memory(self, envs: int) -> History:
        if not (self._memory and self.has_memory):
            self._memory = self._new_memory(envs)
        elif len(self._memory.rows) != envs:
            raise ConfigError(
                f"This policy remembers {len(self._memory.rows)} episodes, and got {envs} observations. Give one for "
                "each, or call reset() first."
            )
        return self._memory

    def _act(
        self,
        raw: Floats,
        memory: History,
        explore: bool,
        rewards: Sequence[float] | None,
        with_value: bool = False,
    ) -> Decision:
        frames = self._filtered(raw)
        allowed = raw[:, self._encoder.mask]
        if self._description.body.sees_reward and not memory.is_fresh.all():
            if rewards is None or len(rewards) != len(raw):
                raise ConfigError("This policy has lstm_use_prev_reward, so give it each observation's reward too.")
            for env in np.flatnonzero(~memory.is_fresh).tolist():
                memory.note_rewards(env, rewards[env])
        rows = memory.next_rows(slice(None), frames)
        noise_seed = int(self._rng.integers(2**62)) if explore and self._inference.needs_seed else None
        outputs, values, state = self._inference(rows, with_value, noise_seed)
        chosen = self._choose(outputs, allowed, explore)
        memory.remember(slice(None), rows, chosen, state)
        return Decision(list(self._decode(chosen)), chosen, Assessment(outputs, values, allowed))

    def _initial_state(self) -> list[Array]:
        return self._new_memory(1).as_state()

    def _step(
        self, observation: Any, state: Sequence[Any] | None, explore: bool, reward: float | None, info: Any
    ) -> tuple[Decision, list[Array]]:
        """The decision and the next state, for callers that keep the state themselves."""
        raw = self._encode([self._joined(observation, info)])
        memory, has_value = self._new_memory(1), not self._description.state_size
        if self.has_memory:
            memory.take_state(state if state is not None else [])
        rewards = None if reward is None else [reward]
        decision = self._act(raw, memory, explore, rewards, has_value)
        return decision._replace(actions=self._as_given([observation], decision.actions)), memory.as_state()

    def _decide(self, observations: Sequence[Any], explore: bool) -> Decision:
        """As `act_batch`, with values wherever the network has them for one agent."""
        raw = self._encode(observations)
        decision = self._act(raw, self._kept_memory(len(raw)), explore, None, not self._description.state_size)
        return decision._replace(actions=self._as_given(observations, decision.actions))

    def _encode(self, observations: Iterable[Any]) -> Floats:
        observations, log_format = list(observations), self._trained.log_format
        try:
            if log_format:
                observations = list(map(log_format.observation, observations))
            self._make_room(observations)
            rows = [self._encoder.encode(observation) for observation in observations]
            for row in rows:
                self._encoder.require_usable(row)
        except BadValueError as error:
            advice = "as the env returns it (reset() returns a pair, whose first item is the observation)"
            if log_format:
                advice = f"as a dict with the log's columns {log_format.headings_text}"
            raise EnvError(f"The policy cannot act: {error}. Pass one observation {advice}.") from None
        return np.array(rows, np.float32).reshape(-1, self._encoder.width)

    def _filtered(self, raw: Floats) -> Floats:
        if not self._description.filters_observations:
            return raw
        frames, size, clip = raw.copy(), self._encoder.size, self._description.observation_clip
        frames[:, :size] = ((raw[:, :size] - self._mean) / self._divisor).clip(-clip, clip)
        return frames
