"""A TorchModelV2 or an RLModule as one of covey's modules. `rl/policy/custom_model.py` has the contract."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.compat.ray.rllib.models import networks, own_loss
from covey.compat.ray.rllib.models.action_layout import ActionLayout
from covey.compat.ray.rllib.models.filters import OwnFilter
from covey.compat.ray.rllib.models.layers import SlimFC
from covey.compat.ray.rllib.models.model_v2 import flat_rows
from covey.compat.ray.rllib.models.preprocessors import flat_space
from covey.compat.ray.rllib.models.rl_module import RLModule, as_config
from covey.compat.ray.rllib.models.views import Views
from covey.compat.ray.rllib.policy.sample_batch import Columns, SampleBatch
from covey.compat.ray.rllib.utils.arrays import map_leaves
from covey.compat.ray.rllib.utils.spaces import leaves_of
from covey.envs.actions import action_shape
from covey.envs.spaces import space_data
from covey.rl.policy.custom_model import is_adapter, require_loaded
from covey.rl.with_torch.custom import certain_outputs
from covey.store.values import Code

_PASSES_FOR_ACTING = "_forward_inference", "forward_inference", "_forward_exploration", "forward_exploration"


class _OwnDistribution:
    """One of RLlib's, on covey's action rows."""

    def __init__(self, theirs: Any, layout: ActionLayout) -> None:
        self._theirs, self._layout = theirs, layout

    def sample(self) -> Tensor:
        return self._layout.our_rows(self._theirs.sample())

    def mode(self) -> Tensor:
        theirs = self._theirs
        is_new = hasattr(theirs, "to_deterministic")
        return self._layout.our_rows(theirs.to_deterministic().sample() if is_new else theirs.deterministic_sample())

    def log_prob(self, rows: Tensor) -> Tensor:
        return _per_row(self._theirs.logp(self._layout.their_actions(rows)))

    def entropy(self) -> Tensor:
        return _per_row(self._theirs.entropy())

    def kl(self, other: "_OwnDistribution") -> Tensor:
        return _per_row(self._theirs.kl(other._theirs))


def _per_row(values: Tensor) -> Tensor:
    return values.reshape(values.shape[0], -1).sum(1)


class _Adapter(nn.Module):
    """`flattens` says whether the wrapped class sees flat rows, or the env's own values as tensors."""

    model: Any
    wraps: str | None = None  # the kind of RLlib's class that `model` is, if it is a policy's
    has_greedy_pass = has_own_loss = False

    def __init__(self, observed: Any, acted: Any, flattens: bool, frames: int, sees: Sequence[str]) -> None:
        super().__init__()
        if frames > 1:
            if not isinstance(observed, spaces.Box):
                raise ConfigError(f"Frames are stacked for this model only if they are a Box; got {observed}.")
            ends = observed.low, observed.high
            low, high = (np.tile(end[..., None] if end.ndim == 2 else end, frames) for end in ends)
            observed = spaces.Box(low, high, dtype=observed.dtype.type)
        self._observed, self._flattens, self._frames, self._sees = observed, flattens, frames, sees
        self._layout, self._initial = ActionLayout(acted), list[Tensor]()
        self._filter: OwnFilter | None = None

    def _take_filter(self, chosen: Any) -> None:
        """As in RLlib, it sees a Box as it is, and any other observation as a flat row."""
        if chosen is None:
            return
        if not (self._flattens or isinstance(self._observed, spaces.Box)):
            raise ConfigError("An observation_filter of your own needs flat rows. Leave out _disable_preprocessor_api.")
        self._filter = OwnFilter(chosen, flat_space(self._observed))

    def _views_of(self, acted: Any, has_state: bool) -> Views:
        """Without `has_state`, the algorithm carries nothing from one step to the next."""
        example: dict[str, Any] = {Columns.OBS: None}
        if self._flattens or isinstance(self._observed, spaces.Box):
            example[Columns.OBS] = torch.zeros(1, *flat_space(self._observed).shape)
        if Columns.PREV_REWARDS in self._sees:
            example[Columns.PREV_REWARDS] = torch.zeros(1)
        if Columns.PREV_ACTIONS in self._sees:
            shape = action_shape(space_data(acted, "action_space"))
            one_hot = torch.zeros(1, sum(shape.choices) + shape.continuous)
            example[Columns.PREV_ACTIONS] = self._layout.from_one_hot(one_hot)
        views = Views(self.model, example)
        if views.state_sizes and not has_state:
            raise ConfigError(
                f"{type(self.model).__name__}'s view_requirements {views.keys} ask for earlier steps, which needs PPO "
                "or its like. With a replay buffer, use framestack."
            )
        return views

    @staticmethod
    def arguments_with(stored: dict[str, Any], model_class: Any, own_config: Mapping[str, Any] | None) -> Any:
        """A checkpoint's, with what the caller has brought, and with the code that is loaded."""
        arguments = stored | ({"model_class": model_class} if model_class else {})
        if own_config is not None and "role" in stored:
            arguments["model_config"] = stored["model_config"] | {"custom_model_config": dict(own_config)}
        elif own_config is not None:
            arguments["model_config"] = dict(own_config)
        return map_leaves(lambda leaf: require_loaded(leaf) if isinstance(leaf, Code) else leaf, arguments)

    def state_sizes(self) -> list[int]:
        return [part.numel() for part in self._initial]

    def _remember_initial(self, parts: Sequence[Any]) -> None:
        self._initial = [torch.as_tensor(part).detach().float().cpu() for part in parts]

    def _state_in(self, state: Sequence[Tensor]) -> list[Tensor]:
        """covey's state begins at zero, so it holds the difference from the model's first."""
        pairs = zip(state, self._initial, strict=True)
        return [part.reshape(-1, *first.shape) + first.to(part.device) for part, first in pairs]

    def _state_out(self, state: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(state, self._initial, strict=True)
        return [part.reshape(-1, first.numel()) - first.to(part.device).flatten() for part, first in pairs]

    def _batch(self, observation: Any, previous: Tensor | None, is_in_sequences: bool) -> SampleBatch:
        """With one row for each step."""
        seen = map_leaves(lambda part: part.flatten(0, 1), observation) if is_in_sequences else observation
        if self._frames > 1:
            seen = torch.cat((seen[..., None] if seen.ndim == 4 else seen).unbind(1), -1)
        is_nested = not isinstance(self._observed, spaces.Box)
        batch = SampleBatch(obs=flat_rows(seen) if self._flattens and is_nested else _as_given(seen, self._observed))
        if self._filter:
            batch["obs"] = torch.from_numpy(self._filter(batch["obs"].detach().cpu().numpy())).to(batch["obs"].device)
        batch.set_training(self.training)
        if previous is not None and Columns.PREV_REWARDS in self._sees:
            previous, batch[Columns.PREV_REWARDS] = previous[:, :-1], previous[:, -1]
        if previous is not None and Columns.PREV_ACTIONS in self._sees:
            batch[Columns.PREV_ACTIONS] = self._layout.from_one_hot(previous)
        return batch


def _as_given(seen: Any, space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _as_given(seen[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_given(*pair) for pair in zip(seen, space, strict=True))
    if isinstance(space, spaces.Discrete):
        return seen.argmax(1) + int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        picks = torch.stack([part.argmax(1) for part in seen.flatten(1).split(space.nvec.ravel().tolist(), 1)], 1)
        return picks.reshape(-1, *space.shape) + torch.as_tensor(space.start, device=seen.device)
    return seen


def _stream(sizes: Sequence[int], activation: Any) -> nn.Sequential:
    last = len(sizes) - 2
    return nn.Sequential(
        *(SlimFC(sizes[at], sizes[at + 1], None, None if at == last else activation) for at in range(last + 1))
    )


class ModelV2Adapter(_Adapter):
    """`role` is "policy_and_value", "policy", or "features", which `hidden` layers then turn into the outputs.

    With `values`, a second such stream gives that many values, for a dueling DQN.
    """

    wraps = "ModelV2"

    def __init__(
        self,
        observation_space: Any,
        num_outputs: int,
        *,
        action_space: Any,
        model_class: Any,
        model_config: dict[str, Any],
        role: str,
        frames: int = 1,
        sees: Sequence[str] = (),
        distribution_class: Any = None,
        features: int = 0,
        hidden: Sequence[int] = (),
        activation: str = "relu",
        values: int = 0,
        runs_losses: bool = False,
        observation_filter: Any = None,
    ) -> None:
        flattens = not model_config.get("_disable_preprocessor_api")
        super().__init__(observation_space, action_space, flattens, frames, sees)
        self._role, self._distribution_class, self._config = role, distribution_class, model_config
        self._has_constant_value = False
        if distribution_class:
            num_outputs = int(np.prod(distribution_class.required_model_output_shape(action_space, model_config)))
            self.distribution = self._distribution
        has_lstm, observed = model_config.get("use_lstm"), flat_space(self._observed) if flattens else self._observed
        asked = None if has_lstm else features or num_outputs
        self.model = networks.build(model_class, observed, action_space, asked, model_config, "default_model", {})
        _require_runnable(self.model)
        self.has_own_loss, self._own_loss = runs_losses, own_loss.OwnLoss()
        self._take_filter(observation_filter)
        self._views = self._views_of(action_space, has_state=role == "policy_and_value")
        if has_lstm:
            self._add_lstm(num_outputs, action_space)
        else:
            self._remember_initial(self.model.get_initial_state())
        if role == "features":
            self._features = features
            self.head = _stream([features, *hidden, num_outputs], activation)
            self.value_head = _stream([features, *hidden, values], activation) if values else None

    def state_sizes(self) -> list[int]:
        return super().state_sizes() + self._views.state_sizes

    def _add_lstm(self, outputs: int, action_space: Any) -> None:
        if not self.model.num_outputs:
            raise ConfigError(f"Under use_lstm, {type(self.model).__name__} must set num_outputs to its own width.")
        cells, previous = self._config["lstm_cell_size"], int(bool(self._config["lstm_use_prev_reward"]))
        previous += spaces.flatdim(action_space) if self._config["lstm_use_prev_action"] else 0
        self.lstm = nn.LSTM(int(self.model.num_outputs) + previous, cells, batch_first=True)
        self.head, self.value_head = SlimFC(cells, outputs), SlimFC(cells, 1)  # type: ignore[assignment]
        self._remember_initial([torch.zeros(cells)] * 2)

    def _distribution(self, outputs: Tensor) -> _OwnDistribution:
        return _OwnDistribution(self._distribution_class(outputs, self.model), self._layout)

    def forward(self, observation: Any, state: Sequence[Tensor] = (), previous: Tensor | None = None) -> Any:
        batch = self._batch(observation, previous, bool(state))
        rows = leaves_of(batch["obs"])[0].shape[0]
        sequences = state[0].shape[0] if state else 0
        state, earlier_steps = state[: len(self._initial)], state[len(self._initial) :]
        earlier_steps = self._views.add_to(batch, earlier_steps)
        if self._config.get("use_lstm"):
            outputs, values, state_out = self._through_lstm(batch, state, previous)
        else:
            lengths = torch.full((state[0].shape[0],), rows // state[0].shape[0]) if state else None
            outputs, state_out = self.model(batch, self._state_in(state), lengths)
            values = self.model.value_function() if self._role == "policy_and_value" else outputs.new_zeros(rows)
            if isinstance(values, Tensor) and values.numel() == 1:  # squeeze() leaves one row's with no axis
                if rows > 1:
                    self._require_constant_value(batch, state, lengths)
                values = values.to(outputs.device).reshape(1).expand(rows)
        if self._role == "features":
            self._require_features(outputs)
            outputs, values = self.head(outputs), self.value_head(outputs) if self.value_head else values
        outputs = outputs if self._distribution_class else self._layout.our_outputs(_finite(outputs))
        if not sequences:
            return outputs, values
        state_out = self._state_out(state_out if state else []) + earlier_steps
        return outputs.unflatten(0, (sequences, -1)), values.reshape(sequences, -1), state_out

    def _require_constant_value(self, batch: SampleBatch, state: Sequence[Tensor], lengths: Tensor | None) -> None:
        """RLlib's loss spreads one value over a batch. That is right only if it was not computed from the rows."""
        if self._has_constant_value:
            return
        name = f"{type(self.model).__name__}.value_function"
        with torch.enable_grad():
            self.model(batch, self._state_in(state), lengths)
            if self.model.value_function().grad_fn is not None:
                raise ConfigError(f"{name} computes one value for a whole batch. Return one for each row.")
        self._has_constant_value = True
        notify(f"{name} returns one constant, so there is no critic to learn from. A value for each row learns faster.")

    def own_loss(self, built_in: Tensor, given: dict[str, Any]) -> Tensor:
        """With a state, all that is `given` has the axes (sequences, steps). The model gets a row for each step."""
        is_in_sequences = given["shares"].ndim == 2
        seen, following = given.pop("observations"), given.pop("next_observations", None)
        columns = {name: column.flatten(0, 1) if is_in_sequences else column for name, column in given.items()}
        batch = self._batch(seen, columns.get("previous"), is_in_sequences)
        batch.update(own_loss.further_inputs(columns, self._layout, bool(self._distribution_class)))
        if following is not None:
            batch[Columns.NEXT_OBS] = self._batch(following, None, is_in_sequences)[Columns.OBS]
        if is_in_sequences:
            batch[Columns.SEQ_LENS] = (given["shares"] > 0).sum(1)
        return self._own_loss(self.model, built_in, batch)

    def take_statistics(self) -> dict[str, float]:
        return self._own_loss.take_statistics()

    def _require_features(self, outputs: Tensor) -> None:
        if outputs.shape[-1] != self._features:
            raise ConfigError(
                f"{type(self.model).__name__}.forward returned {outputs.shape[-1]} numbers a row, but num_outputs is "
                f"{self._features}: further layers follow it. For it to give DQN's Q values, as a model that masks "
                "actions must, set hiddens=[]."
            )

    def _through_lstm(self, batch: SampleBatch, state: Sequence[Tensor], previous: Tensor | None) -> Any:
        inputs = [self.model(batch)[0]]
        if previous is not None:
            action, reward = previous.tensor_split([previous.shape[1] - (Columns.PREV_REWARDS in self._sees)], 1)
            inputs += [
                part for part, name in ((action, "action"), (reward, "reward")) if self._config[f"lstm_use_prev_{name}"]
            ]
        sequences = torch.cat(inputs, 1).unflatten(0, (state[0].shape[0], -1))
        features, after = self.lstm(sequences, (state[0][None], state[1][None]))
        assert self.value_head is not None
        return self.head(features.flatten(0, 1)), self.value_head(features), after


def _finite(outputs: Tensor) -> Tensor:
    """Models mask actions with -inf or FLOAT_MIN, whose sums and differences would overflow."""
    return outputs.clamp(min=-1e30)


def _require_runnable(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, nn.Module):
        raise ConfigError(f"{name} must derive from torch.nn.Module too.")


class CriticAdapter(_Adapter):
    """SAC's `q_model_config`. As in RLlib, a flat observation and the action come as one row, and others as a Tuple."""

    def __init__(
        self,
        observation_space: Any,
        _: Any,
        *,
        action_space: Any,
        model_class: Any,
        model_config: Any,
        frames: int = 1,
        observation_filter: Any = None,
    ) -> None:
        super().__init__(observation_space, action_space, True, frames, ())
        observed = flat_space(self._observed)
        if isinstance(action_space, spaces.Box):
            is_flat = isinstance(self._observed, spaces.Box) and len(observed.shape) == 1
            joined = spaces.Box(-np.inf, np.inf, (math.prod(observed.shape) + math.prod(action_space.shape),))
            observed = joined if is_flat else flat_space(spaces.Tuple([self._observed, action_space]))
        outputs = int(getattr(action_space, "n", 1))
        self.model = networks.build(model_class, observed, action_space, outputs, model_config, "q", {})
        _require_runnable(self.model)
        self._take_filter(observation_filter)
        self._views = self._views_of(action_space, has_state=False)

    def forward(self, observation: Any, action: Tensor | None = None) -> Any:
        batch = self._batch(observation, None, False)
        if action is not None:
            batch["obs"] = flat_rows([batch["obs"], action])
        self._views.add_to(batch, ())
        return self.model(batch)[0]


class RLModuleAdapter(_Adapter):
    """For PPO. Updates use `_forward_train`, and acting `_forward_exploration` or `_forward_inference`."""

    wraps = "RLModule"

    def __init__(
        self,
        observation_space: Any,
        num_outputs: int,
        *,
        action_space: Any,
        model_class: Any,
        model_config: dict[str, Any],
        flattens: bool = False,
        frames: int = 1,
    ) -> None:
        super().__init__(observation_space, action_space, flattens, frames, ())
        observed = self._observed
        if flattens:
            observed = spaces.Box(-np.inf, np.inf, (spaces.flatdim(observed),), np.float32)
        self.model = new_module(model_class, observed, action_space, model_config)
        self._initial_state = self.model.get_initial_state() or {}
        self._remember_initial(leaves_of(self._initial_state))
        if (kind := self.model.get_train_action_dist_cls()) and not is_adapter(kind):
            self.distribution = self._distribution
        self._actions, self._is_greedy = action_shape(space_data(action_space, "action_space")), False
        self.has_greedy_pass = any(map(self._overrides, _PASSES_FOR_ACTING))
        for name in ("get_exploration_action_dist_cls", "get_inference_action_dist_cls"):
            if self._overrides(name) and _name_of(getattr(self.model, name)()) != _name_of(kind):
                notify(f"{type(self.model).__name__}.{name} has no effect: acting uses get_train_action_dist_cls too.")

    def _overrides(self, method: str) -> bool:
        return getattr(type(self.model), method) is not getattr(RLModule, method)

    @contextlib.contextmanager
    def acting_greedily(self) -> Iterator[None]:
        self._is_greedy = True
        try:
            yield
        finally:
            self._is_greedy = False

    def _returned(self, batch: dict[str, Any]) -> Any:
        """What the pass for this use gives. Each gets a copy, since a module may take things out of the batch."""
        if self.training:
            return self.model.forward_train(_copy(batch))
        if self._is_greedy:
            returned = self.model.forward_inference(_copy(batch))
            if self._gives_action(returned) or Columns.ACTION_DIST_INPUTS in returned:
                return returned
        returned = self.model.forward_exploration(_copy(batch))
        if isinstance(returned, Mapping) and Columns.ACTIONS in returned:
            notify(
                f"{type(self.model).__name__}'s own 'actions' are not used: they are drawn from 'action_dist_inputs'."
            )
        return returned

    def _gives_action(self, returned: Any) -> bool:
        return self._is_greedy and not hasattr(self, "distribution") and Columns.ACTIONS in returned

    def _outputs(self, returned: Any, sequences: int) -> Tensor:
        if self._gives_action(returned):
            actions = returned[Columns.ACTIONS]
            if sequences:
                actions = map_leaves(lambda part: part.flatten(0, 1), actions)
            outputs = certain_outputs(self._layout.our_rows(actions), self._actions)
            return outputs.unflatten(0, (sequences, -1)) if sequences else outputs
        if not (isinstance(returned, Mapping) and Columns.ACTION_DIST_INPUTS in returned):
            raise ConfigError(f"{type(self.model).__name__} must return a dict with 'action_dist_inputs'.")
        outputs = returned[Columns.ACTION_DIST_INPUTS]
        return outputs if hasattr(self, "distribution") else self._layout.our_outputs(_finite(outputs))

    def _distribution(self, outputs: Tensor) -> _OwnDistribution:
        return _OwnDistribution(self.model.get_train_action_dist_cls().from_logits(outputs), self._layout)

    def forward(self, observation: Any, state: Sequence[Tensor] = ()) -> Any:
        batch: dict[str, Any] = dict(self._batch(observation, None, bool(state)))
        batch["obs"] = flat_rows(batch["obs"]) if self._flattens else batch["obs"]
        if state:
            batch["obs"] = map_leaves(lambda part: part.unflatten(0, (state[0].shape[0], -1)), batch["obs"])
            batch[Columns.STATE_IN] = _shaped_as(self._initial_state, iter(self._state_in(state)))
        returned = self._returned(batch)
        outputs = self._outputs(returned, state[0].shape[0] if state else 0)
        values, embeddings = returned.get(Columns.VF_PREDS), returned.get(Columns.EMBEDDINGS)
        if hasattr(self.model, "compute_values"):
            values = self.model.compute_values(_copy(batch), **{} if embeddings is None else {"embeddings": embeddings})
        if values is None and (values := self.model.forward_train(_copy(batch)).get(Columns.VF_PREDS)) is None:
            raise ConfigError(f"{type(self.model).__name__} needs ValueFunctionAPI's compute_values, for PPO.")
        return outputs, values, *([self._state_out(leaves_of(returned[Columns.STATE_OUT]))] if state else [])


def _name_of(distribution_class: Any) -> str:
    """A partial distribution is a new class each time, so classes cannot be compared."""
    return getattr(distribution_class, "__name__", "")


def _copy(batch: dict[str, Any]) -> Any:
    return map_leaves(lambda leaf: leaf, batch)


def _shaped_as(example: Any, leaves: Any) -> Any:
    if isinstance(example, Mapping):
        return {key: _shaped_as(example[key], leaves) for key in sorted(example)}
    return [_shaped_as(part, leaves) for part in example] if isinstance(example, list | tuple) else next(leaves)


def new_module(module_class: Any, observed: Any, acted: Any, model_config: Mapping[str, Any]) -> Any:
    if list(inspect.signature(module_class.__init__).parameters)[1:] == ["config"]:
        return module_class(as_config(observed, acted, model_config))
    given = {"observation_space": observed, "action_space": acted, "model_config": dict(model_config)}
    parameters = inspect.signature(module_class.__init__).parameters
    return module_class(**given | {name: None for name in ("inference_only", "catalog_class") if name in parameters})
