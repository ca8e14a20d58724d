"""DQN's policy, its exploration and its learners."""

from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.dqn.native_learner import NativeDQN
from covey.rl.algorithms.dqn.settings import STATISTICS, DQNSettings
from covey.rl.learner_choice import torch_device
from covey.rl.off_policy.trainer import COUNTS, OffPolicyTrainer, ReplayLearner, copied, is_one_choice, unsuitable
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.settings import scheduled


def describe_policy(settings: DQNSettings, spaces: PolicySpaces) -> PolicyDescription:
    if not is_one_choice(spaces[1]):
        raise unsuitable("DQN", spaces[1], "one Discrete action")
    body, atoms = Body.of(settings, settings.model, spaces[0]), settings.num_atoms
    head = Head(
        "q_values",
        hidden=() if body.is_custom else settings.hiddens,
        is_dueling=settings.dueling and not (body.is_custom and atoms > 1),
        atoms=atoms,
        value_range=(settings.v_min, settings.v_max) if atoms > 1 else None,
        is_noisy=settings.noisy,
    )
    return PolicyDescription.of(settings, spaces, body, head)


class DQNTrainer(OffPolicyTrainer[DQNSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings, description, rng = self.settings, self.description, self._initial_parameters_rng()
        if device := torch_device(settings, description, self.resources.cpus, self.resources.gpus):
            from covey.rl.algorithms.dqn.torch_learner import TorchDQN

            return TorchDQN(description, settings, device, rng)
        return NativeDQN(description, settings, rng, self.threads)

    def exploration(self, env_steps: int) -> Exploration:
        if (own := self.settings.exploration_config).type == "SoftQ":
            return Exploration(0.0, own.temperature)
        return Exploration(self.settings.epsilon_at(env_steps), 0.0)

    def statistics(self) -> dict[str, float]:
        rate, share = (
            scheduled(self.settings.learning_rates[0], self.env_steps),
            self.exploration(self.env_steps).random_share,
        )
        return super().statistics() | {"cur_lr": rate, "cur_epsilon": share}


DQN = AlgorithmSpec(
    "DQN",
    DQNSettings,
    describe_policy,
    DQNTrainer,
    kernels=("covey.rl.kernels.replay", "covey.rl.algorithms.dqn.kernels"),
    statistics=(*STATISTICS, "cur_lr", "cur_epsilon"),
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or a smaller network would help",
)
