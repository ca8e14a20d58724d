"""Proximal policy optimisation (Schulman et al. 2017)."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from covey.common import limits
from covey.common.notices import notify
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.gradient_step import Losses
from covey.rl.model_settings import ModelSettings
from covey.rl.novelty import episodes
from covey.rl.novelty.bonus import NoveltyBonus, without_episodes
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient import losses
from covey.rl.policy_gradient import trainer as on_policy
from covey.rl.policy_gradient.advantages import Estimates, Experience
from covey.rl.policy_gradient.learner import UpdateSettings
from covey.rl.policy_gradient.losses import Minibatch
from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.policy_gradient.trainer import KLWeight, OnPolicyTrainer, describe_policy, statistics_of
from covey.rl.sampling.resources import Resources
from covey.rl.schedules import Schedule, schedule_conflicts, scheduled
from covey.rl.setting_types import Amount, Count, Limited, Positive
from covey.store.state import State


@dataclass(frozen=True)
class PPOSettings(OnPolicySettings):
    model: ModelSettings = field(default_factory=ModelSettings)
    lr: Amount | Schedule = 5e-5
    vf_loss_coeff: Amount = 1.0
    entropy_coeff: Amount | Schedule = 0.0
    sgd_minibatch_size: Count = 128
    num_sgd_iter: Count = 30
    shuffle_sequences: bool = True
    clip_param: Amount | Schedule = 0.3
    use_kl_loss: bool = True
    kl_coeff: Amount = 0.2
    kl_target: Positive = 0.01
    vf_clip_param: Positive | None = None
    novelty: bool | Amount | Schedule = False

    @property
    def epochs(self) -> int:
        return self.num_sgd_iter

    @property
    def minibatch_rows(self) -> int:
        return self.sgd_minibatch_size

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield Limited("num_sgd_iter", self.num_sgd_iter, limits.EPOCHS)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "clip_param", "novelty")

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        facts = super().facts(vector_size, image_words, action_width)
        if not self.novelty:
            return facts
        if isinstance(self.novelty, list):
            weight = ", then ".join(f"{value:g} at step {steps:,}" for steps, value in self.novelty)
        else:
            weight = f"{self.novelty:g} throughout"
        return facts | {"Novelty": f"a bonus for what is new to the episode. Its weight is at most {weight}"}

    def notices(self) -> Iterator[str]:
        yield from self.idle("kl_target", not (self.use_kl_loss and self.kl_coeff), "the KL term is off")
        yield from super().notices()


def loss(batch: Minibatch) -> Losses:
    return losses.combined(
        losses.clipped_surrogate(batch),
        losses.value_error(batch),
        losses.entropy_bonus(batch),
        losses.kl_penalty(batch),
    )


class PPOTrainer(OnPolicyTrainer[PPOSettings]):
    reported = (
        *("total_loss", "policy_loss", "vf_loss", "vf_loss_unclipped", "vf_explained_var", "vf_clipped_share"),
        *("clipped_share", "kl", "entropy", "entropy_coeff", "cur_kl_coeff", "cur_lr", "cur_clip_param", "grad_gnorm"),
    )
    centres_advantages = True

    def __init__(self, settings: PPOSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._kl_weight = KLWeight(settings.kl_coeff, settings.kl_target, settings.use_kl_loss)
        self._novelty = NoveltyBonus(description, settings.seed) if settings.novelty else None

    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        settings = self.settings
        outputs, values = self._outputs_and_values(experience.observations)
        estimates = self._generalised(experience, values)
        self._measure(experience, estimates)
        estimates = self._with_novelty(estimates, experience, env_steps)
        update = dataclasses.replace(
            self._with_value_scale(update),
            clip=scheduled(settings.clip_param, env_steps),
            vf_clip=settings.vf_clip_param or math.inf,
            kl_weight=self._kl_weight.value,
        )
        batch = self._normalised(estimates).batch(experience, outputs)
        measured = self._update(loss, batch, update, settings.num_sgd_iter, settings.shuffle_sequences)
        self._kl_weight.adapt(measured["kl"])
        return statistics_of(measured, update, estimates)

    def _with_novelty(self, estimates: Estimates, experience: Experience, env_steps: int) -> Estimates:
        """At a weight of 1, the bonus's advantages have the same spread as the reward's, whatever its scale."""
        if not self._novelty:
            return estimates
        of_bonus = self._novelty.advantages(experience, float(scheduled(self.settings.novelty, env_steps)))
        unit = self._return_scale.of_centred_advantages
        return estimates._replace(advantages=estimates.advantages + unit * of_bonus)

    def statistics(self) -> dict[str, float]:
        measured, settings = super().statistics(), self.settings
        if (share := measured["vf_clipped_share"]) > 0.5 and settings.use_critic and settings.vf_loss_coeff:
            notify(
                f"vf_clip_param={settings.vf_clip_param:g} left the critic without gradient on {share:.0%} of the "
                "samples, as it does in RLlib. Leave vf_clip_param out, and the critic learns at any scale.",
                topic="vf_clip_param",
            )
        return measured | (self._novelty.take_statistics() if self._novelty else {})

    def save(self, folder: Path) -> State:
        state = super().save(folder) | self._kl_weight.save()
        if self._novelty:
            state["novelty"] = self._novelty.save()
        return state

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._kl_weight.load(state)
        if self._novelty and "novelty" in state:  # else it has only now been switched on
            self._novelty.load(state["novelty"])


def copied(donor: State, own: State, is_alike: bool) -> State:
    state = on_policy.copied(donor, own, is_alike)
    if "novelty" in state:
        state["novelty"] = without_episodes(state["novelty"])  # the trial goes on with its own
    return state


PPO = AlgorithmSpec(
    "PPO",
    PPOSettings,
    describe_policy,
    PPOTrainer,
    (*on_policy.KERNELS, *episodes.KERNELS),
    PPOTrainer.reported,
    copied,
    learning_advice="fewer epochs (num_sgd_iter) or a smaller network would help",
)
