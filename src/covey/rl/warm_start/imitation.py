"""Fitting a policy of any kind to a teacher's actions, so that it still explores a little."""

import math
from typing import NamedTuple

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
from covey.rl.policy.history import as_input
from covey.rl.policy.inputs import unpack
from covey.rl.warm_start.stretches import Stretches

BATCH_ROWS = 128
STRETCH_STEPS, BATCH_STRETCHES = 16, 16  # for a network with memory
EPOCHS, FEWEST_UPDATES, MOST_UPDATES = 40, 500, 20_000
SMOOTHING = 0.02  # of each choice's probability, which goes to all options alike
SPREAD = 0.2  # the standard deviation that a Gaussian starts with, in half ranges of the action
MOST_SQUASHED = 0.98  # tanh is too flat beyond it to learn anything later
HELD_OUT, MOST_HELD_OUT, JUDGED_AT_ONCE = 0.05, 4096, 256


class _Batch(NamedTuple):
    inputs: Floats
    allowed: Floats  # by option
    actions: Floats  # the teacher's
    restarts: Floats  # for a network with memory: not 0 where an episode begins
    shares: Floats  # of each row in the loss. A burn-in has none


class Imitation:
    """It changes the weights of `learner`. The last few of `steps` are held out, to measure the copy."""

    def __init__(self, learner: Learner, steps: Steps, filter_moments: Doubles) -> None:
        if learner.network.has_own_distribution:
            raise ConfigError("warm_start cannot fit a distribution of yours. Start from a checkpoint of this network.")
        description = self._description = learner.description
        self._learner, self._steps, self._moments = learner, steps, filter_moments
        self._trained = steps.count - min(int(steps.count * HELD_OUT), MOST_HELD_OUT)
        self._stretches = Stretches(steps, STRETCH_STEPS) if description.body.memory_size else None
        self._is_squashed = description.head.kind != "stochastic"
        some = steps.actions(np.linspace(0, steps.count - 1, 1000).astype(np.int64))
        seen = some[:, len(description.actions.choices) :].std(axis=0)
        spread = continuous_spread(description.action_space, description.normalize_actions)
        self._log_stds = np.log(SPREAD * np.where(np.isnan(spread), seen, spread).clip(1e-3))

    def _batch(self, rows: Ints, rng: np.random.Generator) -> _Batch:
        """Of those rows, or for a network with memory of the stretches that start there."""
        description, restarts, is_learned = self._description, np.zeros(len(rows), bool), np.ones(len(rows), bool)
        if self._stretches:
            rows, restarts, is_learned = self._stretches.windows(rows)
        frames = self._steps.frames(rows, description.body.frames)
        masks = frames[:, -1, description.mask] != 0
        allowed = masks if masks.shape[1] else np.ones((len(rows), sum(description.actions.choices)))
        inputs = description.network_inputs(frames, self._moments)
        if self._stretches:
            inputs = np.pad(inputs, ((0, 0), (0, description.layout.width - inputs.shape[1])))
        if description.body.sees_action:
            # Any other step's, since a copy that saw the true one would learn to repeat it, and never begin to change.
            others = self._steps.actions(rng.integers(self._steps.count, size=len(rows)))
            inputs[:, description.layout.action] = as_input(others, description.actions.choices) * ~restarts[:, None]
        parts = inputs, allowed, self._steps.actions(rows), restarts, is_learned / is_learned.sum()
        return _Batch(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def _outputs(self, batch: _Batch) -> tuple[list[Array], Array, Array]:
        """The masked logits of each choice, the means, and any log-stds."""
        shape, rows = self._description.actions, xp.Input(batch.inputs)
        if self._stretches:
            inputs = unpack(self._description, rows, 2 * STRETCH_STEPS, xp.Input(batch.restarts))
        else:
            inputs = unpack(self._description, rows)
        heads = self._learner.network(inputs, with_values=False).heads
        count = sum(shape.choices)
        logits, means, log_stds = xp.split(heads, [count, shape.continuous, heads.shape[1] - count - shape.continuous])
        return xp.split(nn.masked(logits, xp.Input(batch.allowed)), shape.choices), means, log_stds

    def _losses(self, batch: _Batch) -> Losses:
        """The cross-entropy of the choices, and the errors of the amounts and of the log-stds."""
        choices, allowed, actions = self._description.actions.choices, xp.Input(batch.allowed), xp.Input(batch.actions)
        with nn.training():
            logits, means, log_stds = self._outputs(batch)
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
        loss = xp.sum(xp.Input(batch.shares) * xp.sum(xp.concat(errors, 1), 1))
        return Losses({"network": {"the imitation loss": loss}}, {})

    def _drawn(self, rng: np.random.Generator) -> _Batch:
        if not self._stretches:
            return self._batch(np.sort(rng.integers(self._trained, size=BATCH_ROWS)), rng)
        trained = np.searchsorted(self._stretches.starts, self._trained)
        return self._batch(self._stretches.starts[rng.integers(trained, size=BATCH_STRETCHES)], rng)

    def fit(self, rng: np.random.Generator, rate: float) -> None:
        rows = STRETCH_STEPS * BATCH_STRETCHES if self._stretches else BATCH_ROWS
        updates = min(max(math.ceil(EPOCHS * self._trained / rows), FEWEST_UPDATES), MOST_UPDATES)
        batch, controls = self._drawn(np.random.default_rng(0)), Controls(1, ())
        step = GradientStep(self._learner, controls, [lambda: self._losses(batch)])
        with self._learner.on_torch():
            for done in range(updates):
                for place, values in zip(batch, self._drawn(rng), strict=True):
                    place[:] = values
                controls.rates[0] = rate * min(1, (done + 1) / 50) * (1 - done / updates)
                step()

    def _best_actions(self, batch: _Batch) -> Floats:
        with nn.tracing():
            logits, means, _ = self._outputs(batch)
        picks = [xp.argmax(scores, 1, keepdims=True) for scores in logits]
        best = np.zeros_like(batch.actions)
        graph = xp.Graph([(best, xp.concat([*picks, xp.tanh(means) if self._is_squashed else means], 1))])
        with self._learner.on_torch():
            self._learner.backend.compile(graph)()
        return best

    def agreement(self) -> float:
        """The share of held-out choices that it gets right, or of the amounts' variance that it explains: the lower."""
        held_out, choices = np.arange(self._trained, self._steps.count), len(self._description.actions.choices)
        if len(held_out) < BATCH_ROWS:
            return math.nan
        if self._stretches:
            starts = self._stretches.starts
            held_out = starts[min(np.searchsorted(starts, self._trained), len(starts) - 1) :]
        rng, found, taught = np.random.default_rng(0), [], []
        for rows in np.array_split(held_out, -(-len(held_out) // JUDGED_AT_ONCE)):
            batch = self._batch(rows, rng)
            found.append(self._best_actions(batch)[batch.shares > 0])
            taught.append(batch.actions[batch.shares > 0])
        best, wanted = np.concatenate(found), np.concatenate(taught)
        shares = list(np.mean(best[:, :choices] == wanted[:, :choices], axis=0))
        if spread := wanted[:, choices:].var(axis=0).sum():
            shares.append(1 - np.square(best - wanted)[:, choices:].mean(axis=0).sum() / spread)
        return float(min(shares, default=1.0))
