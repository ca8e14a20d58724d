"""Fitting a policy of any kind to a teacher's actions, so that it still explores a little."""

import math
from typing import Protocol

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.envs.actions import continuous_spread
from covey.rl.data.steps import Steps
from covey.rl.kernels.layout import CHUNK_ROWS
from covey.rl.policy.description import PolicyDescription

EPOCHS, FEWEST_UPDATES, MOST_UPDATES = 40, 500, 20_000
SMOOTHING = 0.02  # of each choice's probability, which goes to all options alike
SPREAD = 0.2  # the standard deviation that a Gaussian starts with, in half ranges of the action
MOST_SQUASHED = 0.98  # tanh is too flat beyond it to learn anything later
HELD_OUT, MOST_HELD_OUT = 0.05, 4096


class Fitter(Protocol):
    def outputs(self, inputs: Floats, learns: bool) -> Floats: ...

    def step(self, slopes: Floats, rate: float) -> None:
        """Along the loss's slopes at the last outputs."""

    def get_weights(self) -> dict[str, Floats]: ...


class Imitation:
    """The last few of `steps` are held out, to measure the copy."""

    def __init__(self, description: PolicyDescription, steps: Steps, filter_moments: Doubles, fitter: Fitter) -> None:
        self._description, self._steps, self._moments, self._fitter = description, steps, filter_moments, fitter
        self._trained = steps.count - min(int(steps.count * HELD_OUT), MOST_HELD_OUT)
        shape = description.actions
        self._starts, self._logits = np.cumsum([0, *shape.choices])[:-1], sum(shape.choices)
        self._is_squashed = description.head.kind != "stochastic"
        seen = steps.actions(np.linspace(0, steps.count - 1, 1000).astype(np.int64))[:, len(shape.choices) :].std(
            axis=0
        )
        spread = continuous_spread(description.action_space, description.normalize_actions)
        self._log_stds = np.log(SPREAD * np.where(np.isnan(spread), seen, spread).clip(1e-3))

    def _evaluated(self, rows: Ints, learns: bool) -> tuple[Doubles, Doubles, Floats]:
        """The outputs, with masked options far down, which options are allowed, and the teacher's actions."""
        frames = self._steps.frames(rows, self._description.body.frames)
        masks = frames[:, -1, self._description.mask] != 0
        allowed = masks if masks.shape[1] else np.ones((len(rows), self._logits), bool)
        inputs = self._description.network_inputs(frames, self._moments)
        outputs = self._fitter.outputs(inputs, learns).astype(np.float64)
        outputs[:, : self._logits][~allowed] = -1e30
        return outputs, allowed, self._steps.actions(rows)

    def _slopes(self, outputs: Doubles, allowed: Doubles, actions: Floats) -> Floats:
        """Of the cross-entropy of the choices, and of the squared error of the amounts and the log-stds."""
        shape, slopes, rows = self._description.actions, np.zeros_like(outputs), np.arange(len(outputs))
        for index, (start, size) in enumerate(zip(self._starts, shape.choices, strict=True)):
            logits, own = outputs[:, start : start + size], allowed[:, start : start + size]
            shares = np.exp(logits - logits.max(axis=1, keepdims=True))
            wanted = SMOOTHING * own / own.sum(axis=1, keepdims=True)
            wanted[rows, actions[:, index].astype(np.int64)] += 1 - SMOOTHING
            slopes[:, start : start + size] = own * (shares / shares.sum(axis=1, keepdims=True) - wanted)
        means, wanted = slice(self._logits, self._logits + shape.continuous), actions[:, len(shape.choices) :]
        if self._is_squashed:  # without tanh's own slope, as in a cross-entropy
            slopes[:, means] = np.tanh(outputs[:, means]) - wanted.clip(-MOST_SQUASHED, MOST_SQUASHED)
        else:
            slopes[:, means] = outputs[:, means] - wanted
        if outputs.shape[1] > means.stop:
            slopes[:, means.stop :] = 0.1 * (outputs[:, means.stop :] - self._log_stds)
        return (np.where(np.abs(slopes) < 1e-12, 0, slopes) / len(rows)).astype(np.float32)

    def fit(self, rng: np.random.Generator, rate: float) -> None:
        updates = min(max(math.ceil(EPOCHS * self._trained / CHUNK_ROWS), FEWEST_UPDATES), MOST_UPDATES)
        for done in range(updates):
            slopes = self._slopes(*self._evaluated(np.sort(rng.integers(self._trained, size=CHUNK_ROWS)), True))
            self._fitter.step(slopes, rate * min(1, (done + 1) / 50) * (1 - done / updates))

    def agreement(self) -> float:
        """The share of held-out choices that it gets right, or of the amounts' variance that it explains: the lower."""
        shape, held_out = self._description.actions, np.arange(self._trained, self._steps.count)
        if len(held_out) < CHUNK_ROWS:
            return math.nan
        parts = [self._evaluated(held_out[at : at + CHUNK_ROWS], False) for at in range(0, len(held_out), CHUNK_ROWS)]
        outputs, _, actions = map(np.concatenate, zip(*parts, strict=True))
        shares = [
            np.mean(outputs[:, start : start + size].argmax(axis=1) == actions[:, index])
            for index, (start, size) in enumerate(zip(self._starts, shape.choices, strict=True))
        ]
        means, wanted = outputs[:, self._logits :][:, : shape.continuous], actions[:, len(shape.choices) :]
        if shape.continuous and (spread := wanted.var(axis=0).sum()):
            shares.append(
                1 - np.square((np.tanh(means) if self._is_squashed else means) - wanted).mean(0).sum() / spread
            )
        return float(min(shares, default=1.0))
