"""A learner that takes its steps on minibatches of a batch, for a policy with a state value."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array, Variable
from covey.array.cpu.threads import Threads
from covey.common.arrays import Array as Values
from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import DivergenceError
from covey.common.notices import notify
from covey.envs.batch.protocol import CONTINUES, TERMINATED, TRUNCATED
from covey.rl.extra_loss import ExtraLoss
from covey.rl.gradient_step import Controls, GradientStep, Losses, total
from covey.rl.learner import Learner
from covey.rl.minibatch_steps import MinibatchStep
from covey.rl.policy.architectures import PolicyWithValue
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, unpack
from covey.rl.policy.network import LossRows
from covey.rl.policy.towers import Scheme
from covey.rl.policy_gradient import minibatches
from covey.rl.policy_gradient.cost_critics import CostCritic
from covey.rl.policy_gradient.losses import STATISTICS, Coefficients, Minibatch
from covey.rl.row_function import RowFunction
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings

Loss = Callable[[Minibatch], Losses]

KEPT_STEPS = 48  # compiled ones, for the shapes of minibatch that have been seen
LARGEST_UNSCALED_UNIT = 64  # values of about this size are still within reach of a head that takes unscaled steps


class Outcomes(NamedTuple):
    """What only a module's own loss may want to know of a batch."""

    rewards: Doubles
    values: Floats  # before the update
    final_observations: Floats  # what followed each TRUNCATED or CUT row


@dataclass(frozen=True)
class Batch:
    observations: Floats
    masks: Floats  # no columns if the env has no action mask
    actions: Floats
    advantages: Floats
    value_targets: Floats
    endings: Values  # for a network with memory, whose sequences must not run across one
    old_outputs: Floats | None = None  # of the policy that a ratio and the KL are measured from
    references: Doubles | None = None  # the log of each ratio's denominator, where that is not the old policy's
    infos: Floats | None = None
    cost_targets: Floats | None = None  # a column for each cost's critic
    outcomes: Outcomes | None = None


@dataclass(frozen=True)
class UpdateSettings:
    """The values in effect for one update. A limit that is off is infinite."""

    learning_rate: float
    clip: float = 0.0  # of the ratio
    vf_clip: float = math.inf
    vf_weight: float = 0.0
    entropy_weight: float = 0.0
    kl_weight: float = 0.0
    grad_clip: float = math.inf
    adam_epsilon: float = 1e-8
    minibatch_size: int = 1
    standardise_minibatches: bool = False
    # Adam sees the value head's weights divided by this, so its steps there are this many times as long. It is a power
    # of two, so that the division loses nothing.
    value_unit: float = 1.0
    adds_extra_loss: bool = False
    is_summed: bool = False  # whether the loss stands for a sum over the rows, of which it is the mean
    cost_weight: float = 0.0  # of each cost critic's loss
    cost_scales: tuple[tuple[float, float], ...] = ()  # for each: what its errors are divided by, and its `value_unit`


class _Form(NamedTuple):
    """All that the graph of a step depends on, besides the shape of its minibatch."""

    loss: Loss
    observation_width: int
    fact_widths: tuple[int, ...]  # of the columns that `_facts` joins
    standardises: bool
    learns_values: bool
    seeks_entropy: bool
    adds_extra_loss: bool
    is_summed: bool


class GradientLearner(Learner):
    network: PolicyWithValue

    def __init__(
        self,
        settings: Settings,
        description: PolicyDescription,
        resources: Resources,
        threads: Threads | None = None,
        reported: Sequence[str] = (),
    ) -> None:
        """`reported` are the names of the algorithm's statistics."""
        super().__init__(settings, description, resources, threads)
        self._longest = settings.model.max_seq_len if description.layout.states else 0
        self.extra_statistics = dict.fromkeys(self._extra_loss.statistics if self._extra_loss else (), math.nan)
        if self._extra_loss:
            self._extra_loss.require_new_names([*STATISTICS, *reported])
        self._controls = Controls(1, [*STATISTICS, *self.extra_statistics])
        self._coefficients = np.zeros(len(Coefficients._fields), np.float32)
        self._cost_numbers = np.ones((len(self.cost_critics), 3), np.float32)  # each one's weight, scale and unit
        self._found_value_head: dict[Variable, Floats] | None = None
        self._compiled = functools.lru_cache(KEPT_STEPS)(self._compile)
        self._values = RowFunction(self, lambda rows: self._outputs_of(rows)[1:])
        self._outputs_and_values = RowFunction(self, self._outputs_of)
        self._log_probabilities = RowFunction(self, self._log_probabilities_of)
        self._cost_values = RowFunction(self, self._cost_values_of)

    def _new_extra_module(self, settings: Settings) -> nn.Module | None:
        self._extra_loss = ExtraLoss(settings, self.description, self.network) if settings.extra_loss else None
        return self._extra_loss.module if self._extra_loss else None

    def _new_cost_critics(self, network: PolicyWithValue, scheme: Scheme, count: int) -> list[CostCritic]:
        return [CostCritic(self.description, network, scheme) for _ in range(count)]

    def _cost_values_of(self, rows: Array) -> list[Array]:
        inputs = unpack(self.description, rows)
        return [xp.stack([critic(inputs) for critic in self.cost_critics], 1)]

    def cost_values(self, observations: Floats) -> Floats:
        """With a column for each cost's critic."""
        if not len(observations):
            return np.zeros((0, len(self.cost_critics)), np.float32)
        return self._cost_values(observations)[0]

    def _outputs_of(self, rows: Array) -> list[Array]:
        heads, values, _ = self.network(unpack(self.description, rows))
        assert values is not None
        return [heads, values]

    def _log_probabilities_of(self, outputs: Array, masks: Array, actions: Array) -> list[Array]:
        return [self.network.distribution(outputs, masks).log_probability(actions)]

    def values(self, observations: Floats) -> Floats:
        return self._values(observations)[0] if len(observations) else np.zeros(0, np.float32)

    def outputs_and_values(self, observations: Floats) -> tuple[Floats, Floats]:
        outputs, values = self._outputs_and_values(observations)
        return outputs, values

    def log_probabilities(self, outputs: Floats, masks: Floats, actions: Floats) -> Doubles:
        return self._log_probabilities(outputs, masks, actions)[0].astype(np.float64)

    def _value_head(self, observations: Floats) -> dict[Variable, Floats]:
        if self._found_value_head is None:
            with self.on_torch():
                self._found_value_head = self.network.value_head(observations)
        return self._found_value_head

    def clear_value_head(self, observations: Floats) -> None:
        """Make every value 0. `observations` are any that the network can take."""
        head = self._value_head(observations)
        for name, variable in self.variables.items():
            if variable in head:
                self.set_variable(name, self.backend.read(variable) * (1 - head[variable]))

    def update(self, loss: Loss, batch: Batch, orders: Ints, settings: UpdateSettings) -> dict[str, float]:
        """One epoch for each row of `orders`. Returns the means of the statistics over its minibatches."""
        self._set_numbers(settings)
        if not self._value_head(batch.observations) and settings.value_unit > LARGEST_UNSCALED_UNIT:
            notify(
                f"Returns vary by about {settings.value_unit:g}, but normalize_values cannot scale the critic's steps "
                "to that: the model's value does not come straight from a trainable nn.Linear. End it with one, or "
                "set normalize_rewards=True.",
                topic="value head",
            )
        lengths = minibatches.sequence_lengths(batch.endings, self._longest) if self._longest else None
        with_own_loss = self.network.with_own_loss if settings.adds_extra_loss else None
        columns = [*_facts(batch, lengths), _outcome_columns(batch) if with_own_loss else batch.actions[:, :0]]
        tables = np.ascontiguousarray(batch.observations), np.concatenate(columns, axis=1, dtype=np.float32)
        widths = tuple(column.shape[1] for column in columns)
        switches = settings.standardise_minibatches, settings.vf_weight > 0, settings.entropy_weight != 0
        form = _Form(loss, tables[0].shape[1], widths, *switches, settings.adds_extra_loss, settings.is_summed)

        sums, steps_before = np.zeros(len(self._controls.names)), int(self.steps[0])
        self._controls.statistics[:] = 0  # a loss need not report all of them
        try:
            with self.on_torch():
                for order in orders:
                    for compiled, rows in self._minibatches(form, order, settings.minibatch_size, lengths):
                        compiled.take(self, tables, rows, sums)
        except DivergenceError as error:
            raise DivergenceError(f"{error} after {self.steps[0] - steps_before} minibatches") from None
        means = dict(zip(self._controls.names, (sums / (self.steps[0] - steps_before)).tolist(), strict=True))
        if with_own_loss:
            self.extra_statistics = with_own_loss.take_statistics()
        elif settings.adds_extra_loss:
            self.extra_statistics = {name: means[name] for name in self.extra_statistics}
        return means | {name: means[name] * settings.value_unit**2 for name in ("vf_loss", "vf_loss_unclipped")}

    def _set_numbers(self, settings: UpdateSettings) -> None:
        unit, controls = settings.value_unit, self._controls
        of_values = settings.vf_clip / unit**2, settings.vf_weight * unit**2
        with np.errstate(over="ignore"):
            self._coefficients[:] = settings.clip, *of_values, settings.entropy_weight, settings.kl_weight, unit
            controls.rates[0], controls.limits[:] = settings.learning_rate, (settings.grad_clip, settings.adam_epsilon)
            for numbers, (scale, cost_unit) in zip(self._cost_numbers, settings.cost_scales, strict=True):
                numbers[:] = settings.cost_weight, scale, cost_unit

    @functools.cached_property
    def _may_pad(self) -> bool:
        """Whether rows that count for nothing may be added to a minibatch, so that fewer shapes are compiled."""
        if self.device:
            return False
        rows = np.zeros((2, self.description.input_width), np.float32)
        with nn.tracing(xp.asarray(0)) as trace, nn.training():
            self.network(unpack(self.description, xp.Input(rows)), with_values=False)
        return not trace.couples_rows

    def _minibatches(
        self, form: _Form, order: Ints, size: int, lengths: Ints | None
    ) -> Iterator[tuple[MinibatchStep, Ints]]:
        """An epoch's, as matrices with a row for each, and with the step that takes them."""
        if lengths is None:
            for rows in minibatches.of_rows(order, size):
                rows = minibatches.with_padding(rows) if self._may_pad else rows
                yield self._compiled(form, rows.shape[1], 1), rows
            return
        for starts in minibatches.of_sequences(order, size, lengths):
            if self.description.body.is_custom:  # it cannot be told to start afresh within a sequence
                rows = minibatches.side_by_side(starts, lengths, self._may_pad)
            else:
                rows = minibatches.packed(starts, lengths, minibatches.columns_for(size, self._longest))
            yield self._compiled(form, rows.size, len(rows)), rows.reshape(1, -1)

    def _compile(self, form: _Form, rows: int, steps: int) -> MinibatchStep:
        observations, facts = (
            np.zeros((rows, width), np.float32) for width in (form.observation_width, sum(form.fact_widths))
        )
        shares = np.zeros(rows, np.float32)
        coefficients = Coefficients(*(xp.Input(self._coefficients)[at] for at in range(len(self._coefficients))))

        def losses() -> Losses:
            *columns, outcomes = xp.split(xp.Input(facts), form.fact_widths)
            masks, actions, advantages, targets, old_outputs, references, restarts, infos, cost_targets = columns
            inputs = unpack(self.description, xp.Input(observations), steps, restarts[:, 0] if self._longest else None)
            with nn.training():
                heads, values, _ = self.network(inputs)
            assert values is not None
            policy = old_policy = self.network.distribution(heads, masks)
            if old_outputs.shape[1]:
                old_policy = self.network.distribution(old_outputs, masks)
            reference = (
                references[:, 0] if references.shape[1] else xp.stop_gradient(old_policy.log_probability(actions))
            )
            batch = Minibatch(
                *(policy, values, old_policy, reference, actions, advantages[:, 0], targets[:, 0]),
                *(xp.Input(shares), coefficients, form.learns_values, form.seeks_entropy),
            )
            built_in = form.loss(_standardised(batch) if form.standardises else batch)
            if (module := self.network.with_own_loss) and form.adds_extra_loss:
                rows_seen = self._loss_rows(inputs, batch, old_outputs, outcomes)
                scale = xp.sum(batch.shares > 0) if form.is_summed else 1.0
                changed = module.own_loss(scale * total(built_in.by_optimiser["network"]), rows_seen) / scale
                built_in = built_in._replace(by_optimiser={"network": {"the loss after custom_loss": changed}})
            if self.cost_critics:
                built_in = self._with_cost_errors(built_in, inputs, cost_targets, batch)
            if self._extra_loss and form.adds_extra_loss:
                return self._extra_loss.added_to(built_in, "network", inputs, actions, infos, batch.mean)
            return built_in

        head = self._found_value_head or {}
        units = {variable: xp.where(mask, coefficients.value_unit, 1) for variable, mask in head.items()}
        for critic, numbers in zip(self.cost_critics, self._cost_numbers, strict=True):
            units |= dict.fromkeys(critic.head.variables().values(), xp.Input(numbers)[2])
        return MinibatchStep(
            GradientStep(self, self._controls, [losses], units=units), self._controls, observations, facts, shares
        )

    def _loss_rows(self, inputs: Inputs, batch: Minibatch, old_outputs: Array, outcomes: Array) -> LossRows:
        """`outcomes` are those of `_outcome_columns`."""
        columns = {"actions": batch.actions, "advantages": batch.advantages, "value_targets": batch.value_targets}
        if old_outputs.shape[1]:
            columns |= {"old_outputs": old_outputs, "old_log_probabilities": batch.references}
        if not outcomes.shape[1]:
            return LossRows(inputs, None, batch.shares, columns)
        for column, name in enumerate(("rewards", "old_values", "terminated", "truncated")):
            columns[name] = outcomes[:, column]
        return LossRows(inputs, unpack(self.description, outcomes[:, 4:], inputs.steps), batch.shares, columns)

    def _with_cost_errors(self, losses: Losses, inputs: Inputs, targets: Array, batch: Minibatch) -> Losses:
        terms = dict(losses.by_optimiser["network"])
        for column, (critic, numbers) in enumerate(zip(self.cost_critics, self._cost_numbers, strict=True)):
            weight, scale = xp.Input(numbers)[0], xp.Input(numbers)[1]
            with nn.training():
                errors = (critic(inputs) - targets[:, column]) / scale
            terms[f"the loss of cost critic {column + 1}"] = weight * batch.mean(xp.square(errors))
        return losses._replace(by_optimiser={"network": terms})


def _facts(batch: Batch, lengths: Ints | None) -> Sequence[Values]:
    """What is fixed for each row during an update. What a batch lacks has no columns."""
    nothing = batch.actions[:, :0]
    return (
        batch.masks,
        batch.actions,
        batch.advantages[:, None],
        batch.value_targets[:, None],
        nothing if batch.old_outputs is None else batch.old_outputs,
        nothing if batch.references is None else batch.references[:, None],
        nothing if lengths is None else lengths[:, None] > 0,
        nothing if batch.infos is None else batch.infos,
        nothing if batch.cost_targets is None else batch.cost_targets,
    )


def _outcome_columns(batch: Batch) -> Floats:
    """The reward, the value, both kinds of ending, and the next observation. A terminated row repeats its own."""
    if batch.outcomes is None:
        return batch.actions[:, :0]
    (rewards, values, finals), endings = batch.outcomes, batch.endings
    following = batch.observations[np.arange(len(endings)) + (endings == CONTINUES)]
    following[(endings != CONTINUES) & (endings != TERMINATED)] = finals
    numbers = np.column_stack([rewards, values, endings == TERMINATED, endings == TRUNCATED]).astype(np.float32)
    return np.hstack([numbers, following])


def _standardised(batch: Minibatch) -> Minibatch:
    centred = batch.advantages - batch.mean(batch.advantages)
    return batch._replace(advantages=centred / xp.maximum(xp.sqrt(batch.mean(xp.square(centred))), 1e-4))
