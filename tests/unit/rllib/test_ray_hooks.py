"""Where a Ray project reaches into training: a model's loss, a training step, and what comes with an action."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import same_bits, small, tiny, trained, weights
from torch import nn
from toy_envs import Aim, AnySpaces, Counting, Masked, Toy
from toy_ray_models import Plain, Remembering

import covey
from covey import PPO, ConfigError, tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.ppo import PPOTorchPolicy
from covey.rllib.policy.policy import Policy

pytestmark = pytest.mark.usefixtures("local_mode")
thorough = pytest.mark.thorough
SEEN = []


class Decoding(Plain):
    """Only its own loss trains the decoder, from what `forward` has left behind."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.decoder = nn.Linear(16, 2)

    def custom_loss(self, policy_loss, loss_inputs):
        self.error = nn.functional.mse_loss(self.decoder(self.features), loss_inputs["obs"])
        return [loss + self.error for loss in policy_loss]

    def metrics(self):
        return {"error": self.error}


class Noting:
    def custom_loss(self, policy_loss, loss_inputs):
        SEEN.append({name: column.detach().clone() for name, column in loss_inputs.items()})
        SEEN[-1] |= {"loss": policy_loss[0].item(), "values": self.value_function().detach()}
        return super().custom_loss(policy_loss, loss_inputs)


class NotingPlain(Noting, Plain):
    pass


class NotingRemembering(Noting, Remembering):
    pass


def of_model(result):
    return result["info"]["learner"]["default_policy"]["model"]


def test_a_custom_loss_trains_what_the_algorithm_does_not_and_resumes_exactly():
    algorithm = tiny(Toy, lr=0.02, num_workers=2, model={"custom_model": Decoding}).build()
    first = of_model(algorithm.train())["error"]
    saved = algorithm.save()
    later = [of_model(algorithm.train())["error"] for _ in range(2)]
    assert later[-1] < first / 4
    restored = Algorithm.from_checkpoint(saved, env=Toy)
    assert [of_model(restored.train())["error"] for _ in range(2)] == later
    assert same_bits(weights(restored), weights(algorithm))


@pytest.mark.parametrize("name", ["PPO", "A2C", "IMPALA", "APPO", "MARWIL"])
@thorough
def test_a_custom_loss_that_adds_nothing_changes_nothing(name):
    plain, _ = trained(small(name, learner="torch", model={"custom_model": Plain}), 1)
    noting, _ = trained(small(name, model={"custom_model": NotingPlain}), 1)
    assert all(np.allclose(plain[key], noting[key], atol=1e-6) for key in plain)


@pytest.mark.parametrize("model", [NotingPlain, pytest.param(NotingRemembering, marks=thorough)])
def test_a_custom_loss_gets_the_rows_of_the_last_forward(model):
    SEEN.clear()
    trained(tiny(Counting, env_config={"truncates": True}, model={"custom_model": model, "max_seq_len": 3}), 1)
    batch = SEEN[0]
    if "seq_lens" in batch:
        steps = len(batch["obs"]) // len(batch["seq_lens"])
        is_real = (torch.arange(steps) < batch.pop("seq_lens")[:, None]).flatten()
        assert not is_real.all()
        batch = {name: column[is_real] for name, column in batch.items() if name != "loss"}
    assert torch.equal(batch["new_obs"], batch["obs"] + torch.tensor([1, 0]))
    assert torch.equal(batch["truncateds"], batch["obs"][:, 0] == 4) and not batch["terminateds"].any()
    assert torch.allclose(batch["values"], batch["vf_preds"], atol=1e-5)
    logs = batch["action_dist_inputs"].log_softmax(1).gather(1, batch["actions"][:, None])[:, 0]
    assert torch.allclose(logs, batch["action_logp"], atol=1e-5)


@thorough
def test_a_custom_loss_weighs_against_a_sum_where_rllibs_loss_is_one():
    SEEN.clear()
    config = small("A2C", model={"custom_model": NotingPlain}, timesteps_per_iteration=0, normalize_values=False)
    _, (result,) = trained(config, 1)
    mean = result["info"]["learner"]["default_policy"]["learner_stats"]["total_loss"]
    assert SEEN[-1]["loss"] == pytest.approx(len(SEEN[-1]["obs"]) * mean, rel=1e-4)


@thorough
def test_a_models_metric_can_stop_a_trial():
    config = tiny(Toy, model={"custom_model": Decoding})
    (trial,) = tune.run("PPO", config=config, stop={"info/learner/default_policy/model/error": 0}, verbose=0).trials
    assert trial.last_result["training_iteration"] == 1


class Shrinking(PPO):
    def training_step(self):
        results = super().training_step()
        self.set_weights({"default_policy": {name: 0 * weight for name, weight in weights(self).items()}})
        self._counters["shrunk"] += 1
        return results | {"sampled": self._counters["num_env_steps_sampled"]}


def test_a_training_step_adds_its_work_before_the_evaluation():
    config = tiny(Aim, evaluation_interval=1, evaluation_duration=1, evaluation_config={"explore": False})
    algorithm = Shrinking(config)
    result = algorithm.train()
    env = Aim()
    assert result["evaluation"]["episode_reward_mean"] == pytest.approx(5 * env.reward(np.array([15], np.float32)))
    assert result["info"]["learner"]["sampled"] == result["timesteps_total"]
    assert "learner_stats" in result["info"]["learner"]["default_policy"]
    assert Shrinking.from_checkpoint(algorithm.save(), env=Aim).train()["info"]["shrunk"] == 2


@pytest.mark.parametrize(("calls", "fault"), [(0, "did not run"), (2, "more than once")])
def test_a_training_step_must_run_the_built_in_one_once(calls, fault):
    class Mine(PPO):
        def training_step(self):
            for _ in range(calls):
                super().training_step()

    with pytest.raises(ConfigError, match=f"{fault}.*own-mathematics"):
        Mine(tiny()).train()


def test_a_subclass_of_rllibs_policy_is_pointed_to_the_docs():
    class Mine(PPOTorchPolicy):
        def loss(self, model, dist_class, train_batch):
            return 0

    with pytest.raises(ConfigError, match="own-mathematics"):
        Mine(Toy.observation_space, Toy.action_space, {})
    with pytest.raises(ConfigError, match="own-mathematics"):
        tiny().multi_agent(policies={"default_policy": (Mine, None, None, {})}).build()


def test_an_exported_policy_loads_alone():
    algorithm = tiny().build()
    algorithm.train()
    algorithm.get_policy().export_checkpoint("exported")
    loaded = Policy.from_checkpoint("exported")
    assert same_bits(loaded.get_weights(), weights(algorithm))
    doubled = {name: 2 * weight for name, weight in weights(algorithm).items()}
    loaded.set_weights(doubled)
    loaded.export_checkpoint("again")
    assert same_bits(covey.load_policy("again").weights, doubled)


def test_extras_are_those_of_the_distribution_in_rllibs_order():
    acts = spaces.Tuple([spaces.Box(-100, 100, (1,)), spaces.Discrete(3)])
    config = tiny(AnySpaces, env_config={"acts": acts}, normalize_actions=False)
    policy, seen = config.build().get_policy(), np.array([[0.3, -0.7]] * 4, np.float32)
    rng = np.random.default_rng(0)
    policy.set_weights({name: rng.normal(0, 0.2, own.shape) for name, own in policy.get_weights().items()})
    actions, _, extras = policy.compute_actions(seen)
    inputs = torch.from_numpy(extras["action_dist_inputs"])
    amounts, picks = (torch.tensor(np.array(part)) for part in zip(*actions, strict=True))
    expected = torch.distributions.Normal(inputs[:, 0], inputs[:, 1].exp()).log_prob(amounts[:, 0])
    expected += torch.distributions.Categorical(logits=inputs[:, 2:]).log_prob(picks)
    assert extras["action_logp"] == pytest.approx(expected.numpy(), abs=1e-5)
    assert policy.compute_log_likelihoods(actions, seen).numpy() == pytest.approx(expected.numpy(), abs=1e-5)
    assert policy.compute_single_action(seen[0], explore=False)[2]["action_prob"] == 1


@pytest.mark.parametrize(("name", "grid"), [("PPO", (-9, 9)), ("SAC", (-1, 1))])
def test_a_density_sums_to_one_on_the_policys_scale(name, grid):
    policy, actions = small(name, env=Aim).build().get_policy(), np.linspace(*grid, 402)[1:-1, None]
    seen = np.zeros((400, 2), np.float32)
    logs = np.asarray(policy.compute_log_likelihoods(actions, seen, actions_normalized=True))
    assert np.exp(logs).sum() * (actions[1, 0] - actions[0, 0]) == pytest.approx(1, abs=0.01)
    assert float(policy.compute_log_likelihoods([15 + 5 * actions[210]], seen[:1])[0]) == pytest.approx(logs[210], 1e-4)


def test_dqn_gives_its_q_values_and_the_chance_of_its_action():
    algorithm = small("DQN", env=Masked).build()
    seen, _ = Masked().reset(seed=0)
    action, _, extras = algorithm.compute_single_action(seen, full_fetch=True)
    policy = covey.load_policy(algorithm.save())
    assert np.array_equal(extras["q_values"], policy.q_values(seen))
    assert extras["action_logp"] == pytest.approx(-math.log(seen["action_mask"].sum()))  # epsilon is still 1
    assert seen["action_mask"][action - 10]
