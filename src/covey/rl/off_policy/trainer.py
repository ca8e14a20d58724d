"""Learning from a replay buffer. When updates and target copies are due follows from counters alone."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError, DivergenceError, EnvError
from covey.common.notices import notify
from covey.envs.actions import UNBOUNDED, action_shape, discrete_options
from covey.envs.spaces import SpaceData, box_bounds, gymnasium_space, leaves
from covey.rl.algorithm import PolicyTrainer, Rounds
from covey.rl.data.fragment import Fragment
from covey.rl.data.replay_buffer import Drawing, ReplayBuffer, RowShape, Transitions
from covey.rl.data.steps import Steps
from covey.rl.kernels import ROUNDS
from covey.rl.kernels.layout import REWARD
from covey.rl.off_policy import value_unit
from covey.rl.off_policy.cost_critics import CostPrices
from covey.rl.off_policy.hindsight import Hindsight
from covey.rl.off_policy.learner import ReplayLearner
from covey.rl.off_policy.logged_fragments import LoggedFragments
from covey.rl.off_policy.sequence_buffer import SequenceBuffer, Stretch
from covey.rl.off_policy.settings import OffPolicySettings, ramp
from covey.rl.policy.description import PolicyDescription
from covey.rl.sampling.resources import Resources
from covey.rl.schedules import scheduled
from covey.rl.streams import Purpose, stream
from covey.store.state import State

if TYPE_CHECKING:
    from covey.rl.off_policy.compiled_rounds import CompiledRounds

KERNELS = "covey.rl.kernels.replay", "covey.rl.kernels.updates"
COUNTS = ("num_updates", "num_target_updates", "last_target_update_ts", "replay_buffer_size")
BRIEF_FLOP = 1e9
WARM_PULL = 16.0


OwnSettings = TypeVar("OwnSettings", bound=OffPolicySettings)


class OffPolicyTrainer(PolicyTrainer[OwnSettings, ReplayLearner]):
    def __init__(self, settings: OwnSettings, description: PolicyDescription, resources: Resources) -> None:
        if description.layout.states and description.body.is_custom:
            raise ConfigError("A module with state_sizes() needs PPO. From replay, use_lstm gives a built-in memory.")
        super().__init__(settings, description, resources)
        self.buffer = self._new_buffer()
        self._hindsight = Hindsight(settings, description, self.buffer) if settings.hindsight_share else None
        self._cost_prices = CostPrices(self.steering) if self.steering else None
        self._rng = np.random.default_rng(stream(settings.seed, Purpose.MINIBATCHES))
        self._rate, self._rates = settings.update_rate, tuple[float, ...]()
        self._has_schedule = any(isinstance(rate, list) for rate in settings.learning_rates)
        self._target_interval = settings.target_network_update_freq
        self._rounds: CompiledRounds | None = None
        self.env_steps = self._updates = self._target_updates = self._last_target_update = 0
        self._log_name: str | None = None  # of the log that the buffer has been filled from
        self._passing_log: LoggedFragments | None = None  # one that is learned from alone, and outgrows the buffer

    def _new_buffer(self) -> ReplayBuffer:
        settings, description = self.settings, self.description
        encoder, replay, clip = description.new_encoder(), settings.replay_buffer_config, settings.clip_rewards
        costs = len(settings.steering_limits)
        kept_with_action = description.actions.width + len(settings.info_keys) + costs
        shape = RowShape(encoder.width, kept_with_action, description.body.frames, encoder.mask, costs)
        drawing = Drawing(
            settings.train_batch_size,
            settings.gamma,
            settings.step_range,
            0.0 if clip is True else clip or math.inf,
            description.observation_clip,
            replay.prioritized_replay_alpha if replay.prioritized_replay else None,
            replay.prioritized_replay_eps,
            replay.has_exact_weights,
        )
        if description.body.memory_size:
            stretch = Stretch(settings.model.max_seq_len, replay.replay_burn_in)
            inputs = description.layout, description.actions.choices
            return SequenceBuffer(replay.capacity, shape, drawing, stretch, *inputs)
        return ReplayBuffer(replay.capacity, shape, drawing)

    @property
    def needs_data(self) -> bool:
        """A checkpoint's buffer has what is left of a log that the env's steps follow, so that is not read again."""
        wanted = self.settings.prefill_from
        return super().needs_data or (wanted is not None and self._log_name != str(wanted))

    @property
    def reads_rewards(self) -> bool:
        return True

    def use_data(self, steps: Steps) -> None:
        before = self._read, self.division and self.division.first_trained_key
        super().use_data(steps)
        assert self.log and self.division
        settings, logged = self.settings, LoggedFragments(self.log, self.division)
        if self._log_name is None or before != (self._read, self.division.first_trained_key):
            self._fill_buffer(logged)
        self._log_name = str(settings.data_set)
        if not settings.learns_from_data:
            self.data = self.log = None  # which frees their files
        elif logged.buffer_rows > settings.replay_buffer_config.capacity:
            self._passing_log = logged

    def _fill_buffer(self, logged: LoggedFragments) -> None:
        settings, capacity = self.settings, self.settings.replay_buffer_config.capacity
        if settings.learns_from_data and len(self.buffer):  # it holds other steps than this log's
            self.buffer = self._new_buffer()
            self._hindsight = self._hindsight and Hindsight(settings, self.description, self.buffer)
        elif not settings.learns_from_data and logged.buffer_rows > capacity:
            notify(
                f"The log needs {logged.buffer_rows:,} rows, and the replay buffer has {capacity:,}, so only its last "
                "episodes are learned from. To use them all, enlarge the buffer (buffer_steps, or in Ray capacity)."
            )
        # A few steps more than fit, so that those without their earlier frames are pushed out again.
        first = max(0, logged.count - capacity - self.description.body.frames)
        for fragment in logged.between(first, logged.count):
            self._add_logged(fragment)
        self.buffer.steps_added += logged.count

    def _add_logged(self, fragment: Fragment) -> None:
        self.buffer.add([fragment])
        if fragment.durations is not None:
            self.horizon_watch.observe(fragment.durations)

    @property
    def _awaits_unit(self) -> bool:
        """With a log, updates begin before the first regular look at the rewards."""
        return self._log_name is not None and not self._updates and self.settings.normalize_values

    @property
    def learns_briefly(self) -> bool:
        settings = self.settings
        body = self.description.body
        if self.learner.device or self.description.has_users_modules or body.images or body.memory_size:
            return False
        if self._hindsight or settings.learns_from_data:  # one runs the env's code, and the other has no workers
            return False
        flop = 10 * self.learner.size * settings.train_batch_size * math.ceil(self._rate * settings.batch_steps)
        return settings.batch_mode == "truncate_episodes" and flop < BRIEF_FLOP

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        settings, buffer, learner, now = self.settings, self.buffer, self.learner, env_steps + new_steps
        if settings.info_keys:
            fragments = [_with_columns(fragment, fragment.infos) for fragment in fragments]
        if self.steering:
            fragments = [_with_columns(fragment, self.steering.costs_of(fragment)) for fragment in fragments]
        buffer.add(fragments)
        if self._passing_log:
            for fragment in self._passing_log.between(env_steps, now):
                self._add_logged(fragment)
        buffer.steps_added += new_steps
        self.env_steps = now
        if self._hindsight and self.description.filters_observations:
            self.filter_moments = self._hindsight.with_one_scale(self.filter_moments)
        if (settings.normalize_values and now >= value_unit.next_look(env_steps)) or self._awaits_unit:
            rewards = self._rewards_in_unit * self._rewards_to_learn()
            value_unit.follow_rewards(learner, rewards, bool(self._updates or self.is_warm))
        if self.steering and now >= value_unit.next_look(env_steps):
            for number in range(len(self.steering.limits)):
                value_unit.follow_costs(learner, number, buffer.costs(number), bool(self._updates))
        owed, blends = self._due(env_steps, now, buffer.steps_added) if buffer.can_draw else (0, 0)
        if not owed:
            return
        if self._has_schedule or self.is_warm or not self._rates or self._rounds:
            self._rates = self._rates_at(now)
            learner.set_rates(*self._rates)
        moments = self.filter_moments if self.description.filters_observations else None
        beta = settings.replay_buffer_config.beta(now)
        if self._cost_prices:
            learner.set_prices(*self._cost_prices.current())
        for update in range(owed):
            try:
                learner.update(self._draw(moments, beta), self._rng)
            except DivergenceError as error:
                raise self._diverged(error) from None
            buffer.reprioritise()
            self._count_updates(1)
            if update < blends:
                learner.update_target(settings.tau)
            self._after_update()
        if self._cost_prices:
            self._cost_prices.observe(*learner.cost_measures, owed)

    def _draw(self, filter_moments: Doubles | None, beta: float) -> Transitions:
        batch = self.buffer.draw(self._rng, filter_moments, beta)
        if self._hindsight:
            self._hindsight.relabel(self._rng, filter_moments)
        return batch

    @property
    def _rewards_in_unit(self) -> float:
        """How many rewards of the usual size make the critics' unit, under `normalize_values`."""
        return 1.0

    def _rewards_to_learn(self) -> Doubles:
        """In hindsight they are those of a few batches, since the buffer itself may hold no success yet."""
        if not (self._hindsight and self.buffer.can_draw):
            return self.settings.clipped(self.buffer.rewards())
        return np.concatenate([self._draw(None, 0.0).facts[REWARD].astype(np.float64) for _ in range(8)])

    def _after_update(self) -> None:
        """For an algorithm that has more to do after each gradient step. Compiled rounds do not call it."""

    def _due(self, before: int, now: int, steps_added: int) -> tuple[int, int]:
        """The updates after a round, and how many of them the targets follow. Those are counted as done."""
        owed = int(now * self._rate + 1e-9) - int(before * self._rate + 1e-9)
        if not owed or steps_added <= self.settings.num_steps_sampled_before_learning_starts:
            return 0, 0
        blends = self._blends_due(now, owed)
        if blends:
            self._target_updates, self._last_target_update = self._target_updates + blends, now
        return owed, blends

    def _blends_due(self, now: int, updates: int) -> int:
        interval = self._target_interval
        if not interval:
            return updates
        return int(now // interval != self._last_target_update // interval)

    def _rates_at(self, env_steps: int) -> tuple[float, ...]:
        rates = [scheduled(rate, env_steps) for rate in self.settings.learning_rates]
        if self.held_until and self.description.critics:
            # After a warm start the actor waits for the critics, and then takes as long again to reach its rate.
            rates[0] *= ramp(0.0, 1.0, env_steps / self.held_until - 1)
        return tuple(rates)

    def start_from(self, weights: Mapping[str, Floats], filter_moments: Doubles) -> None:
        super().start_from(weights, filter_moments)
        self.held_until += self.settings.num_steps_sampled_before_learning_starts if self.held_until else 0
        self._set_pull()

    def _set_pull(self) -> None:
        """A critic that has seen only good play is wrong about the rest, and a free actor heads straight there."""
        held = self.settings.warm_start_critic_steps * self._rate if self.held_until else 0
        self.learner.set_pull(WARM_PULL * held, held)

    def _count_updates(self, count: int) -> None:
        self._updates += count
        self.steps_trained += count * self.settings.train_batch_size

    def _diverged(self, error: DivergenceError) -> DivergenceError:
        return DivergenceError(
            f"{error} after {self._updates:,} updates. Lower the learning rate (now {max(self._rates):g}), set "
            "grad_clip, or scale the env's observations and rewards down."
        )

    @property
    def has_rounds(self) -> bool:
        return self.settings.batch_mode == "truncate_episodes" and not self._hindsight

    def learn_in_rounds(self, worker: Any, env_steps: int, wanted_steps: int) -> Rounds | None:
        settings, buffer, learner = self.settings, self.buffer, self.learner
        if learner.device or not buffer.can_draw or self._awaits_unit:
            return None
        if not self._rounds or self._rounds.worker is not worker:
            ensure_compiled(ROUNDS)
            from covey.rl.off_policy.compiled_rounds import CompiledRounds

            self._rounds = CompiledRounds(worker, settings.fragment_lengths[0], settings.explore)
        rounds, snapshot = self._rounds, self.snapshot(env_steps)
        count = min(rounds.pace.count, math.ceil(wanted_steps / rounds.rows) if wanted_steps > 0 else rounds.pace.count)
        if settings.normalize_values:  # the round that reaches the next look at the rewards is left to `learn`
            count = min(count, (value_unit.next_look(env_steps) - 1 - env_steps) // rounds.rows)
            if not count:
                return None
        plan = self._plan(env_steps, count, rounds.rows)
        try:
            return rounds.run(plan, snapshot, buffer, learner, settings.tau, self._rng)
        except DivergenceError as error:
            self._count_updates(rounds.take_updates())
            raise self._diverged(error) from None
        finally:
            self._count_updates(rounds.take_updates())
            if self.description.filters_observations:
                self.filter_moments = rounds.filter_moments.copy()

    def _plan(self, env_steps: int, count: int, steps: int) -> Doubles:
        """A row for each of the next rounds, with all that `learn` and the workers would be told in it."""
        plan: list[float] = []
        beta, added, rates = self.settings.replay_buffer_config.beta, self.buffer.steps_added, self._rates_at(env_steps)
        for now in range(env_steps + steps, env_steps + (count + 1) * steps, steps):
            rates = self._rates_at(now) if self._has_schedule or self.is_warm else rates
            plan += self.exploration(now - steps)
            plan += *self._due(now - steps, now, added + now - env_steps), beta(now), *rates
        self.env_steps, self.buffer.steps_added, self._rates = now, added + count * steps, rates
        return np.array(plan, np.float64).reshape(count, -1)

    def follow(self, description: PolicyDescription) -> None:
        super().follow(description)
        self._rates = ()
        self._set_pull()

    def statistics(self) -> dict[str, float]:
        return self.learner.statistics() | (self._cost_prices.statistics() if self._cost_prices else {})

    def counts(self) -> dict[str, int]:
        counts = self._updates, self._target_updates, self._last_target_update, len(self.buffer)
        return dict(zip(COUNTS, counts, strict=True))

    def save(self, folder: Path) -> State:
        state = super().save(folder)
        if self._cost_prices:
            state["cost_prices"] = self._cost_prices.save()
        if self._log_name is not None:
            state["log_name"] = self._log_name
        return state | {
            "buffer": self.buffer.save(folder) if self.settings.store_buffer_in_checkpoints else None,
            "rng": self._rng.bit_generator.state,
            "updates": {
                "count": self._updates,
                "of_target": self._target_updates,
                "target_at": self._last_target_update,
            },
        }

    def note_saved(self, folder: Path) -> None:
        self.buffer.note_saved(folder)

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._set_pull()
        self._rng.bit_generator.state = state["rng"]
        if self._cost_prices and "cost_prices" in state:
            self._cost_prices.load(state["cost_prices"])
        counts = (state["updates"][name] for name in ("count", "of_target", "target_at"))
        self._updates, self._target_updates, self._last_target_update = counts
        if state["buffer"]:
            self.buffer.load(state["buffer"], folder)
            self._log_name = state.get("log_name")
        elif self.settings.data_set is None:
            notify(
                "This checkpoint has no replay buffer (store_buffer_in_checkpoints was off), so learning waits for "
                f"{self.settings.num_steps_sampled_before_learning_starts:,} new steps.",
                topic="no buffer",
            )


def _with_columns(fragment: Fragment, columns: Floats | Doubles | None) -> Fragment:
    """At the end of its records, where the buffer keeps them with the action."""
    assert columns is not None
    return fragment._replace(records=np.hstack([fragment.records, columns], dtype=np.float32))


def copied(donor: State, own: State, is_alike: bool) -> State:
    """With the donor's buffer."""
    return donor | {"rng": own["rng"], "updates": own["updates"]}


def is_one_choice(space: SpaceData) -> bool:
    shape = action_shape(space)
    return len(shape.choices) == 1 and not shape.continuous


def require_bounded(algorithm: str, space: SpaceData, suitable: str) -> None:
    """That all of the space is continuous, and has bounds for tanh to span."""
    if any(discrete_options(leaf) is not None for _, leaf in leaves(space)):
        raise unsuitable(algorithm, space, suitable)
    if any(np.abs(box_bounds(leaf)).max(initial=0) >= UNBOUNDED for _, leaf in leaves(space)):
        raise EnvError(
            f"{algorithm} needs finite bounds on its actions, and the env's action_space is {gymnasium_space(space)}. "
            "Give it bounds, or use PPO."
        )


def unsuitable(algorithm: str, space: SpaceData, suitable: str) -> EnvError:
    others = "PPO"
    if is_one_choice(space):
        others = "DQN, SAC or PPO"
    elif not action_shape(space).continuous:
        others = "DQN or PPO"
    elif not action_shape(space).choices:
        others = "SAC, TD3 or PPO"
    return EnvError(
        f"{algorithm} needs {suitable}, and the env's action_space is {gymnasium_space(space)}. Use {others}."
    )
