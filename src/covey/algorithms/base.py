"""The settings that all algorithms have, and their way into a trial's config."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple, Self, TypeAlias

from covey import nn
from covey.common.errors import OptionError
from covey.common.nested import Config, unflatten
from covey.common.recipes import recipe_of
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.data.step import Step
from covey.rl.setting_types import Count, Fraction, MemoryCell, Whole

OBSERVATION_CLIP = 10.0  # standard deviations
LAST_SHARE = 0.05  # of a value that decays

Schedule: TypeAlias = Sequence[tuple[Whole, float]]
"""Points of (env steps, value). The value moves in a straight line between them, and stays as it is after the last."""


class Job(NamedTuple):
    """What an algorithm needs to know of the run that it is part of."""

    steps: int
    workers: int
    is_warm: bool  # whether it has a warm start


def decayed(value: float | Schedule, job: Job) -> object:
    """A schedule from a number down to a share of it at the run's end. A schedule is left as it is."""
    if isinstance(value, int | float):
        return [[0, value], [job.steps, LAST_SHARE * value]]
    return value


class _KnowsItsKeywords:
    """It keeps the names that it was made with, which tell a default that was asked for from any other."""

    __slots__ = ("_keywords",)  # so that `vars` has only the settings
    _keywords: tuple[str, ...]

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        made = super().__new__(cls)
        object.__setattr__(made, "_keywords", tuple(keywords))
        return made

    def __getstate__(self) -> dict[str, object]:
        return vars(self)


@dataclass(frozen=True, kw_only=True)
class Algorithm(_KnowsItsKeywords):
    """The settings that every algorithm has. Any of them may be a range from `covey.search`.

    Attributes:
        network: What turns an observation into features. The algorithm adds the last layer. It is an `nn.MLP`, an
            `nn.Sets` for lists of things, or a subclass of `nn.Module` that is made from the number of its inputs.
            Images are convolved before it.
        gamma: How much a reward counts for each step that it lies in the future, or for each unit of time if the
            env says how long its steps take.
        envs: How many copies of the env are played side by side, over all workers. Each worker has at least one.
        frames: How many of the latest observations the network sees. By default that is 1, or 4 for Atari games.
        normalize_observations: Whether each number is standardised by its running mean and standard deviation.
        keep_fields: The names of the observation's fields that the network sees. By default it sees all.
        drop_fields: The names of fields that it does not see. A field inside another is named as in "robot.camera".
        embed_grids: Whether a small grid of whole numbers is taken for categories, which are embedded and convolved.
            Otherwise it is flattened.
        reshape_rewards: A function that gives the reward to learn from for each `Step`. Results still show the env's.
        info_keys: The numbers in each step's `info` that a loss of your own needs.
    """

    network: nn.Network = nn.MLP(64, 64)
    gamma: Fraction = 0.99
    envs: Count = 8
    frames: Count | None = None
    normalize_observations: bool = True
    keep_fields: Sequence[str] | None = None
    drop_fields: Sequence[str] = ()
    embed_grids: bool = True
    reshape_rewards: Callable[[Step], float] | None = None
    info_keys: Sequence[str] = ()

    _spec: ClassVar[AlgorithmSpec]
    # By setting: its slash path in a trial's config. `_config` deals with those that take more than a new name.
    _paths: ClassVar[Mapping[str, str]] = {"gamma": "gamma"}

    def _config(self, job: Job) -> Config:
        """A trial's config, by slash path. No setting is a range by now."""
        config = {path: getattr(self, name) for name, path in self._paths.items()}
        config |= self._network_config()
        config |= {
            "model/keep_fields": _as_list(self.keep_fields),
            "model/drop_fields": _as_list(self.drop_fields),
            "model/embed_grids": self.embed_grids,
        }
        envs_in_each, left_over = divmod(max(self.envs, job.workers), job.workers)
        if left_over:
            raise OptionError(
                f"{self.envs} envs cannot be shared equally among {job.workers} workers. Set envs to a multiple of "
                f"workers, such as {(envs_in_each + 1) * job.workers}.",
                "envs",
            )
        config["num_envs_per_worker"] = envs_in_each
        if self.frames is not None:
            config["model/framestack"] = self.frames
        if self.normalize_observations:
            config |= {"observation_filter": "MeanStdFilter", "observation_clip": OBSERVATION_CLIP}
        if self.reshape_rewards is not None:
            config["reshape_rewards"] = recipe_of(self.reshape_rewards, "reshape_rewards")
        if isinstance(self.info_keys, str):
            raise OptionError(f"info_keys takes a list of keys, as in [{self.info_keys!r}].", "info_keys")
        config["info_keys"] = list(self.info_keys)
        return config

    def _network_config(self) -> Config:
        if isinstance(self.network, nn.Sets):
            return _sets_config(self.network)
        if not isinstance(self.network, nn.MLP):
            return {"model/network": recipe_of(self.network, "network")}
        return {
            "model/fcnet_hiddens": list(self.network.layers),
            "model/fcnet_activation": self.network.activation,
            "model/fcnet_use_layernorm": self.network.layer_norm,
            "model/images_first": True,
        }

    @classmethod
    def _algorithm_spec(cls) -> AlgorithmSpec:
        return cls._spec


def _as_list(names: object) -> object:
    """A single name stands for a list of one. Anything else is left for the settings to check."""
    return [names] if isinstance(names, str) else list(names) if isinstance(names, tuple) else names


def _sets_config(plan: nn.Sets) -> Config:
    return {
        "model/fcnet_hiddens": list(plan.layers),
        "model/fcnet_activation": plan.activation,
        "model/images_first": True,
        "model/use_sets": True,
        "model/set_picks": _as_list(plan.picks or ()),
        "model/set_options_before": plan.options_before,
        "model/set_options_after": plan.options_after,
        "model/set_longest": plan.longest,
        "model/set_masks": plan.masks or {},
        "model/set_width": plan.width,
        "model/set_attention": plan.attention,
        "model/set_heads": plan.heads,
    }


def given_settings(algorithm: Algorithm) -> Config:
    """Those that were named when it was made, or that are not at their defaults."""
    defaults = {field.name: field.default for field in fields(algorithm)}
    return {
        name: value for name, value in vars(algorithm).items() if name in algorithm._keywords or value != defaults[name]
    }


def config_of(algorithm: Algorithm, job: Job) -> Config:
    """The part of a trial's config that the algorithm's settings make."""
    return unflatten(algorithm._config(job))


@dataclass(frozen=True, kw_only=True)
class BuiltInAlgorithm(Algorithm):
    """What the built-in algorithms have besides.

    Attributes:
        max_gradient_norm: A longer gradient is shortened to this.
        extra_loss: A subclass of `nn.Module`, made from the number of the network's features. It turns a `Batch`
            into a `Loss`, which is added to the policy's.
    """

    max_gradient_norm: float | None = None
    extra_loss: Callable[[int], nn.Module] | None = None

    _paths: ClassVar[Mapping[str, str]] = {**Algorithm._paths, "max_gradient_norm": "grad_clip"}

    def _config(self, job: Job) -> Config:
        config = super()._config(job)
        if self.extra_loss is not None:
            config["extra_loss"] = recipe_of(self.extra_loss, "extra_loss")
        return config


@dataclass(frozen=True, kw_only=True)
class AlgorithmWithMemory(BuiltInAlgorithm):
    """What the built-in algorithms that play an env have besides.

    Attributes:
        memory: The size of a recurrent layer, such as 64. It lets the policy remember the episode's earlier
            observations and actions, where one observation does not show all that matters.
        memory_cell: The kind of that layer.
    """

    memory: Count | None = None
    memory_cell: MemoryCell = "gru"

    def _config(self, job: Job) -> Config:
        config = super()._config(job)
        if self.memory is not None:
            config |= {
                "model/use_lstm": True,
                "model/lstm_cell_size": self.memory,
                "model/memory_cell": self.memory_cell,
                # The position of a row that was picked says nothing about the next list.
                "model/lstm_use_prev_action": not config.get("model/set_picks"),
            }
        elif self.memory_cell != AlgorithmWithMemory.memory_cell:
            raise OptionError("memory_cell needs memory, the size of that layer. Add memory=64.", "memory_cell")
        return config
