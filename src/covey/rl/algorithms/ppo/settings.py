"""PPO's own settings."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from covey.common import limits
from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.settings import Amount, Count, Limited, ModelSettings, Positive, Schedule, schedule_conflicts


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
        yield from schedule_conflicts(self, "clip_param")

    def notices(self) -> Iterator[str]:
        yield from self.idle("kl_target", not (self.use_kl_loss and self.kl_coeff), "the KL term is off")
        yield from super().notices()
