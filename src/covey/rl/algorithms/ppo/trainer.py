"""PPO's update of one policy."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from covey.common.errors import DivergenceError
from covey.common.notices import notify
from covey.rl.algorithm import AlgorithmSpec, PolicyTrainer
from covey.rl.algorithms.ppo.advantages import RewardScale, learning_batch
from covey.rl.algorithms.ppo.learner import Learner, Losses, UpdateSettings
from covey.rl.algorithms.ppo.native_learner import NativeLearner
from covey.rl.algorithms.ppo.settings import PPOSettings
from covey.rl.data import moments
from covey.rl.data.fragment import Fragment
from covey.rl.learner_choice import torch_device
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Head
from covey.rl.sampling.sampler import Resources
from covey.rl.settings import scheduled
from covey.rl.streams import Purpose, stream
from covey.store.state import State

MOST_KL_COEFF = 1e12  # Adam's steps need not shrink as it grows, and squared gradients would overflow


def describe_policy(settings: PPOSettings, spaces: PolicySpaces) -> PolicyDescription:
    model, clip = settings.model, settings.model.log_std_clip_param
    is_shared = (model.vf_share_layers or model.use_lstm) and not spaces.state_size
    head = Head("stochastic", (-clip, clip), model.free_log_std, is_shared)
    return PolicyDescription.of(settings, spaces, Body.of(settings, model, spaces[0]), head)


class PPOTrainer(PolicyTrainer[PPOSettings, Learner]):
    def __init__(self, settings: PPOSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._kl_coeff, self._reward_scale = settings.kl_coeff, RewardScale()
        self._rng = np.random.default_rng(stream(settings.seed, Purpose.MINIBATCHES))
        self._statistics = dict.fromkeys(PPO.statistics, math.nan)
        self._state_moments = moments.empty(description.state_size)

    def _new_learner(self) -> Learner:
        """Both learners start an MLP from the same weights."""
        settings, description = self.settings, self.description
        rng = np.random.default_rng(stream(settings.seed, Purpose.WEIGHTS))
        if device := torch_device(settings, description, self.resources.cpus, self.resources.gpus):
            from covey.rl.algorithms.ppo.torch_learner import TorchLearner

            return TorchLearner(description, settings.model, device, rng)
        return NativeLearner(description, description.network.initial(settings.model.initializer, rng), self.threads)

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        settings, rows = self.settings, sum(len(fragment.rewards) for fragment in fragments)
        if not rows:  # none of its agents has acted
            return
        in_effect, description = self._update_settings(env_steps), self.description
        state_moments = self._state_moments if description.state_size and description.filters_observations else None
        orders = np.tile(np.arange(rows, dtype=np.int64), (settings.num_sgd_iter, 1))
        if settings.shuffle_sequences:
            self._rng.permuted(orders, axis=1, out=orders)
        try:
            batch, explained = learning_batch(
                fragments, settings, description, self.learner, self._reward_scale, state_moments
            )
            losses = self.learner.update(batch, orders, in_effect)
        except DivergenceError as error:
            raise DivergenceError(
                f"{error}. Lower lr (now {in_effect.learning_rate:g}), set grad_clip, or scale the env's observations "
                "and rewards down."
            ) from None
        if settings.use_kl_loss and losses.kl > 2 * settings.kl_target:
            self._kl_coeff = min(1.5 * self._kl_coeff, MOST_KL_COEFF)
        elif settings.use_kl_loss and losses.kl < 0.5 * settings.kl_target:
            self._kl_coeff *= 0.5
        self.steps_trained += rows
        self._statistics = _statistics(losses, in_effect, explained)

    def _update_settings(self, steps: int) -> UpdateSettings:
        settings = self.settings
        return UpdateSettings(
            learning_rate=scheduled(settings.lr_schedule or settings.lr, steps),
            clip=scheduled(settings.clip_param, steps),
            vf_clip=settings.vf_clip_param or math.inf,
            vf_weight=settings.vf_loss_coeff if settings.use_critic else 0.0,
            entropy_weight=scheduled(settings.entropy_coeff_schedule or settings.entropy_coeff, steps),
            kl_weight=self._kl_coeff if settings.use_kl_loss else 0.0,
            grad_clip=settings.grad_clip or math.inf,
            adam_epsilon=settings.adam_epsilon,
            minibatch_size=settings.sgd_minibatch_size,
            standardise_minibatches=settings.normalize_advantages == "minibatch",
        )

    def statistics(self) -> dict[str, float]:
        """NaN if it has had no rows since the last call."""
        measured, self._statistics = self._statistics, dict.fromkeys(self._statistics, math.nan)
        settings, share = self.settings, measured["vf_clipped_share"]
        if share > 0.5 and settings.use_critic and settings.vf_loss_coeff:
            notify(
                f"vf_clip_param={settings.vf_clip_param:g} left the critic without gradient on {share:.0%} of the "
                "samples, as it does in RLlib. If learning stalls, set vf_clip_param=None or normalize_rewards=True.",
                topic="vf_clip_param",
            )
        return measured

    def save(self, folder: Path) -> State:
        return super().save(folder) | {
            "reward_scale": self._reward_scale.save(),
            "state_filter": self._state_moments,
            "kl_coeff": self._kl_coeff,
            "initial_kl_coeff": self.settings.kl_coeff,
            "rng": self._rng.bit_generator.state,
        }

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._reward_scale.load(state["reward_scale"])
        self._state_moments = state.get("state_filter", self._state_moments)
        if state["initial_kl_coeff"] == self.settings.kl_coeff:
            self._kl_coeff = min(state["kl_coeff"], MOST_KL_COEFF)
        self._rng.bit_generator.state = state["rng"]


def _statistics(losses: Losses, settings: UpdateSettings, explained_variance: float) -> dict[str, float]:
    penalties = settings.kl_weight * losses.kl - settings.entropy_weight * losses.entropy
    return {
        "total_loss": losses.policy + settings.vf_weight * losses.value + penalties,
        "policy_loss": losses.policy,
        "vf_loss": losses.value,
        "vf_loss_unclipped": losses.value_unclipped,
        "vf_explained_var": explained_variance,
        "vf_clipped_share": losses.value_clipped_share,
        "clipped_share": losses.clipped_share,
        "kl": losses.kl,
        "entropy": losses.entropy,
        "entropy_coeff": settings.entropy_weight,
        "cur_kl_coeff": settings.kl_weight,
        "cur_lr": settings.learning_rate,
        "cur_clip_param": settings.clip,
        "grad_gnorm": losses.gradient_norm,
    }


def _copied(donor: State, own: State, is_alike: bool) -> State:
    carried = own["reward_scale"]["carried"] if is_alike else np.zeros(0)
    return donor | {"rng": own["rng"], "reward_scale": donor["reward_scale"] | {"carried": carried}}


PPO = AlgorithmSpec(
    "PPO",
    PPOSettings,
    describe_policy,
    PPOTrainer,
    kernels=("covey.rl.algorithms.ppo.kernels.returns", "covey.rl.algorithms.ppo.kernels.update"),
    statistics=tuple(_statistics(Losses(*[0.0] * 8), UpdateSettings(*[1] * 9, False), 0.0)),  # type: ignore[call-arg,arg-type]
    copied=_copied,
    learning_advice="fewer epochs (num_sgd_iter) or a smaller network would help",
)
