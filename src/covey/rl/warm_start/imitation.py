"""Fitting a policy of any kind to a teacher's actions, so that it still explores a little."""

import math

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import ConfigError
from covey.envs.actions import continuous_spread
from covey.rl.data.steps import Steps
from covey.rl.gradient_step import Controls, GradientStep, Losses
from covey.rl.learner import Learner
from covey.rl.policy.inputs import unpack
from covey.rl.row_function import RowFunction

BATCH_ROWS = 128
EPOCHS, FEWEST_UPDATES, MOST_UPDATES = 40, 500, 20_000
SMOOTHING = 0.02  # of each choice's probability, which goes to all options alike
SPREAD = 0.2  # the standard deviation that a Gaussian starts with, in half ranges of the action
MOST_SQUASHED = 0.98  # tanh is too flat beyond it to learn anything later
HELD_OUT, MOST_HELD_OUT = 0.05, 4096


class Imitation:
    """It changes the weights of `learner`. The last few of `steps` are held out, to measure the copy."""

    def __init__(self, learner: Learner, steps: Steps, filter_moments: Doubles) -> None:
        if learner.network.has_own_distribution:
            raise ConfigError("warm_start cannot fit a distribution of yours. Start from a checkpoint of this network.")
        description = self._description = learner.description
        self._learner, self._steps, self._moments = learner, steps, filter_moments
        self._trained = steps.count - min(int(steps.count * HELD_OUT), MOST_HELD_OUT)
        self._is_squashed = description.head.kind != "stochastic"
        some = steps.actions(np.linspace(0, steps.count - 1, 1000).astype(np.int64))
        seen = some[:, len(description.actions.choices) :].std(axis=0)
        spread = continuous_spread(description.action_space, description.normalize_actions)
        self._log_stds = np.log(SPREAD * np.where(np.isnan(spread), seen, spread).clip(1e-3))

    def _rows(self, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """The network's inputs, which options are allowed, and the teacher's actions."""
        description = self._description
        frames = self._steps.frames(rows, description.body.frames)
        masks = frames[:, -1, description.mask] != 0
        allowed = masks if masks.shape[1] else np.ones((len(rows), sum(description.actions.choices)))
        return description.network_inputs(frames, self._moments), allowed.astype(np.float32), self._steps.actions(rows)

    def _outputs(self, inputs: Array, allowed: Array) -> tuple[list[Array], Array, Array]:
        """The masked logits of each choice, the means, and any log-stds."""
        shape = self._description.actions
        heads = self._learner.network(unpack(self._description, inputs), with_values=False).heads
        count = sum(shape.choices)
        logits, means, log_stds = xp.split(heads, [count, shape.continuous, heads.shape[1] - count - shape.continuous])
        return xp.split(nn.masked(logits, allowed), shape.choices), means, log_stds

    def _losses(self, inputs: Array, allowed: Array, actions: Array) -> Losses:
        """The cross-entropy of the choices, and the errors of the amounts and of the log-stds."""
        choices = self._description.actions.choices
        with nn.training():
            logits, means, log_stds = self._outputs(inputs, allowed)
        errors = []
        for index, (scores, own) in enumerate(zip(logits, xp.split(allowed, choices), strict=True)):
            evenly = own / xp.sum(own, 1, keepdims=True)
            wanted = xp.lerp(xp.one_hot(actions[:, index], choices[index]), evenly, SMOOTHING)
            errors.append(-xp.where(own, wanted * xp.log_softmax(scores), 0))
        amounts = actions[:, len(choices) :]
        if self._is_squashed:
            errors.append(nn.tanh_cross_entropy(means, xp.clip(amounts, -MOST_SQUASHED, MOST_SQUASHED)))
        else:
            errors.append(0.5 * xp.square(means - amounts))
        if log_stds.shape[1]:
            errors.append(0.05 * xp.square(log_stds - self._log_stds))
        return Losses({"network": {"the imitation loss": xp.mean(xp.sum(xp.concat(errors, 1), 1))}}, {})

    def fit(self, rng: np.random.Generator, rate: float) -> None:
        updates = min(max(math.ceil(EPOCHS * self._trained / BATCH_ROWS), FEWEST_UPDATES), MOST_UPDATES)
        batch, controls = self._rows(np.zeros(BATCH_ROWS, np.int64)), Controls(1, ())
        step = GradientStep(self._learner, controls, [lambda: self._losses(*map(xp.Input, batch))])
        with self._learner.on_torch():
            for done in range(updates):
                drawn = self._rows(np.sort(rng.integers(self._trained, size=BATCH_ROWS)))
                for place, values in zip(batch, drawn, strict=True):
                    place[:] = values
                controls.rates[0] = rate * min(1, (done + 1) / 50) * (1 - done / updates)
                step()

    def _best_actions(self, inputs: Array, allowed: Array) -> list[Array]:
        logits, means, _ = self._outputs(inputs, allowed)
        picks = [xp.argmax(scores, 1, keepdims=True) for scores in logits]
        return [xp.concat([*picks, xp.tanh(means) if self._is_squashed else means], 1)]

    def agreement(self) -> float:
        """The share of held-out choices that it gets right, or of the amounts' variance that it explains: the lower."""
        held_out, choices = np.arange(self._trained, self._steps.count), len(self._description.actions.choices)
        if len(held_out) < BATCH_ROWS:
            return math.nan
        inputs, allowed, wanted = self._rows(held_out)
        (best,) = RowFunction(self._learner, self._best_actions)(inputs, allowed)
        shares = list(np.mean(best[:, :choices] == wanted[:, :choices], axis=0))
        if spread := wanted[:, choices:].var(axis=0).sum():
            shares.append(1 - np.square(best - wanted)[:, choices:].mean(axis=0).sum() / spread)
        return float(min(shares, default=1.0))
