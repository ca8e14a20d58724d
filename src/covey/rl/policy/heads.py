"""What a network's outputs mean, and how they become an action. `kernels/acting.py` does the same for workers."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.common.arrays import Floats
from covey.envs.actions import ActionShape
from covey.nn import FORBIDDEN

USUAL_SUPPORT = 10.0  # a distribution of values first reaches this far to each side (Bellemare et al. 2017)


@dataclass(frozen=True)
class Head:
    """The outputs of each kind:

    - stochastic: the logits of each choice, then the means, then the log-stds;
    - q_values: a value for each option of each choice;
    - squashed: the means and the log-stds of a Gaussian, whose draws go through tanh;
    - deterministic: values that go through tanh.
    """

    kind: Literal["stochastic", "q_values", "squashed", "deterministic"] = "stochastic"
    log_std_range: tuple[float, float] = field(default=(-20.0, 20.0), compare=False)
    free_log_std: bool = False
    shares_body: bool = False  # with a state value
    has_value_unit: bool = False  # Q values are learned in a unit, which is among the weights
    has_value_centre: bool = False  # they are then counted from a centre, which is among the weights too
    has_state_value: bool = False  # beside critics
    # Of q_values
    hidden: tuple[int, ...] = ()
    is_dueling: bool = False
    atoms: int = 1
    # Of the atoms. An end that is None widens with the returns, and the atoms' values are then among the weights.
    value_range: tuple[float | None, float | None] | None = field(default=None, compare=False)
    is_noisy: bool = False
    gap_factor: float = field(default=1.0, compare=False)  # how much too far below the best the other values lie
    first_range: tuple[float, float] = field(init=False)  # before any widening

    def __post_init__(self) -> None:
        low, high = self.value_range or (None, None)
        if low is None:
            low = -USUAL_SUPPORT
            if high is not None and high <= low:
                low = 2 * high
        if high is None:
            high = USUAL_SUPPORT
            if high <= low:
                high = 2 * low
        object.__setattr__(self, "first_range", (low, high))

    @property
    def has_open_range(self) -> bool:
        return self.value_range is not None and None in self.value_range

    def outputs(self, actions: ActionShape) -> int:
        return actions.continuous if self.kind == "deterministic" else actions.outputs

    def __str__(self) -> str:
        parts = {
            self.kind.replace("q_values", "Q values"): True,
            "free_log_std": self.free_log_std,
            "vf_share_layers": self.shares_body,
            f"hiddens {list(self.hidden)}": self.hidden,
            "dueling": self.is_dueling,
            f"{self.atoms} atoms over {self.first_range}": self.atoms > 1,
            "noisy": self.is_noisy,
            "normalize_values": self.has_value_unit and not self.has_value_centre,
            "values on a log's scale": self.has_value_centre,
        }
        return ", ".join(text for text, is_there in parts.items() if is_there)


class Exploration(NamedTuple):
    """How far a policy that explores departs from its best action, at one point of training."""

    random_share: float = 0.0  # of the actions, which are drawn uniformly. For continuous ones it is 0 or 1
    temperature: float = 1.0  # of the other choices; 0 takes the best
    # A deterministic policy adds noise_gain * x, where at each step x becomes noise_decay * x + noise_step * N(0, 1).
    noise_decay: float = 0.0
    noise_step: float = 0.0
    noise_gain: float = 0.0


def allowed_options(scores: Floats, masks: Floats) -> NDArray[np.bool_]:
    """Those that neither the env's mask nor a module of the user's forbids."""
    allowed = scores > FORBIDDEN
    return allowed & (masks != 0) if masks.shape[1] else allowed


class Chooser:
    def __init__(self, head: Head, actions: ActionShape, exploration: Exploration, rng: np.random.Generator) -> None:
        self._head, self.actions, self._exploration, self._rng = head, actions, exploration, rng
        self._drift = np.zeros((0, 0))

    def __call__(self, outputs: Floats, masks: Floats, explore: bool) -> Floats:
        """Action rows."""
        choices = self.actions.choices
        logits, rest = np.split(outputs, [sum(choices)], axis=1)
        logits = self._perturbed(logits) if explore else logits
        if masks.shape[1]:
            logits = np.where(masks != 0, logits, -np.inf)
        ends = np.cumsum(choices, dtype=int)
        picks = [logits[:, end - size : end].argmax(axis=1) for size, end in zip(choices, ends, strict=True)]
        return np.column_stack([*picks, self._continuous(rest, explore)]).astype(np.float32)

    def probabilities(self, outputs: Floats, masks: Floats) -> Floats:
        """Of each option of each choice, when it explores."""
        exploration, ends = self._exploration, np.cumsum(self.actions.choices)[:-1]
        parts = []
        for logits, allowed in zip(
            np.split(outputs, ends, axis=1), np.split(allowed_options(outputs, masks), ends, axis=1), strict=True
        ):
            logits = np.where(allowed, logits.astype(np.float64), -np.inf)
            if exploration.temperature:
                shares = np.exp((logits - logits.max(axis=1, keepdims=True)) / exploration.temperature)
                shares /= shares.sum(axis=1, keepdims=True)
            else:
                shares = np.arange(logits.shape[1]) == logits.argmax(axis=1, keepdims=True)
            uniform = allowed / allowed.sum(axis=1, keepdims=True)
            parts.append((1 - exploration.random_share) * shares + exploration.random_share * uniform)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _perturbed(self, logits: Floats) -> Floats:
        exploration, noise = self._exploration, self._rng.gumbel(size=logits.shape)
        perturbed: Floats = (logits + exploration.temperature * noise).astype(np.float32)
        if exploration.random_share:
            choices = self.actions.choices
            draws = self._rng.random((len(logits), len(choices)))
            is_random = np.repeat(draws < exploration.random_share, choices, axis=1)
            return np.where(is_random & (logits > FORBIDDEN), noise, perturbed)
        return perturbed

    def _continuous(self, outputs: Floats, explore: bool) -> Floats:
        kind, count, exploration = self._head.kind, self.actions.continuous, self._exploration
        means = outputs[:, :count]
        if explore and exploration.random_share:
            return self._rng.uniform(-1, 1, means.shape).astype(np.float32)
        if explore and kind == "deterministic":
            before = self._drift if self._drift.shape == means.shape else 0
            self._drift = exploration.noise_decay * before + exploration.noise_step * self._rng.normal(size=means.shape)
            noisy: Floats = (np.tanh(means) + exploration.noise_gain * self._drift).clip(-1, 1)
            return noisy
        if explore:
            spread = np.exp(outputs[:, count : 2 * count].clip(*self._head.log_std_range))
            means = means + spread * self._rng.standard_normal(means.shape)
        return np.tanh(means) if kind in ("squashed", "deterministic") else means
