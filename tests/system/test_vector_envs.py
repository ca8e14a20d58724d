"""Vector envs. Each test env shows where it is, so every stored step can be checked."""

import collections
import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from in_process import invoke
from support import comparable, policy_trainer, same_bits, small, trained, weights

import covey
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.kernels.layout import DISCOUNT, REWARD

ENVS = {"num_workers": 0, "num_envs_per_worker": 3}


class Clock(gym.Env):
    """It shows its name and the time, and pays the time. Odd names are cut short, and even ones end."""

    observation_space, action_space = spaces.Box(0, 99, (2,)), spaces.Discrete(2)

    def __init__(self, name, risk=0):
        self.name, self.risk = name, risk

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def seen(self):
        return np.float32([self.name, self.time])

    def step(self, action):
        assert action in self.action_space
        if self.np_random.random() < self.risk:
            raise OSError("it broke")
        self.time += 1
        is_over = self.time == 2 + 2 * self.name
        return self.seen(), self.time, is_over and self.name % 2 == 0, is_over and self.name % 2 == 1, {"t": self.time}


class Rich(Clock):
    observation_space = spaces.Dict(
        name=spaces.Discrete(3), rest=spaces.Tuple([spaces.MultiDiscrete([9, 2]), spaces.Box(0, 9, ())])
    )
    action_space = spaces.Dict(
        a=spaces.Discrete(3, start=4), b=spaces.Tuple([spaces.Box(0, 2, (2,)), spaces.MultiBinary(2)])
    )

    def seen(self):
        return {"name": self.name, "rest": (np.array([self.time, self.time % 2]), np.float32(self.time))}

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, float(reward + action["a"] * action["b"][0][1].item() + action["b"][1][0]), *rest


def vector_of(env, mode="NextStep", kind=SyncVectorEnv, **options):
    def make(config):
        makers = [lambda name=name: env(name, **options) for name in range(config["num_envs"])]
        return kind(makers, autoreset_mode=AutoresetMode(mode))

    return make


def baselines_vector(config):
    from stable_baselines3.common import vec_env

    return vec_env.DummyVecEnv([lambda name=name: Clock(name) for name in range(config["num_envs"])])


@pytest.mark.parametrize(
    ("name", "env", "vector", "options"),
    [
        ("PPO", Rich, vector_of(Rich, "SameStep"), {"observation_filter": "MeanStdFilter"}),
        ("PPO", Rich, vector_of(Rich, "Disabled"), {"info_metrics": {"t": "sum"}}),
        ("DQN", Clock, vector_of(Clock, "SameStep", AsyncVectorEnv), {"info_metrics": True}),
        ("PPO", Clock, baselines_vector, {"info_metrics": ["t"]}),
    ],
)
def test_without_idle_steps_it_trains_to_the_bit_as_separate_envs_do(name, env, vector, options, local_mode):
    options = ENVS | options | {"evaluation_interval": 1, "evaluation_duration": 2}
    ours, results = trained(small(name, env=vector, **options), 2)
    theirs, expected = trained(small(name, env=lambda config: env(config.vector_index), **options), 2)
    assert results[-1].pop("env_kind") == "vector"
    assert same_bits(ours, theirs) and comparable(results[-1]) == comparable(expected[-1])


@pytest.mark.parametrize(("risk", "model"), [(0, {}), (0.01, {}), (0, {"framestack": 2})])
def test_the_step_that_only_resets_is_not_learned_from(risk, model, local_mode, monkeypatch):
    config = small("PPO", env=vector_of(Clock, risk=risk), train_batch_size=66, info_metrics={"t": "min"}, **ENVS)
    algorithm, fragments = config.update_from_dict({"model": model, "crashed_episodes": "drop"}).build(), []
    monkeypatch.setattr(policy_trainer(algorithm), "learn", lambda new, *steps: fragments.extend(new))
    results = [algorithm.train() for _ in range(6)]
    assert all(64 <= result["num_env_steps_sampled_this_iter"] <= 66 for result in results)
    assert results[-1]["timesteps_total"] == sum(len(fragment.rewards) for fragment in fragments)
    assert set(results[-1]["hist_stats"]["episode_reward"]) == {3, 10, 21}
    assert set(results[-1]["hist_stats"]["episode_lengths"]) == {2, 4, 6}
    assert results[-1]["custom_metrics"]["t_max"] == 1
    assert (results[-1]["num_remote_worker_restarts"] > 0) == bool(risk)
    for fragment in fragments:
        names, times = fragment.records[:, -3:-1].T
        assert (fragment.rewards == times + 1).all()
        assert not model or (fragment.records[:, 1] == np.maximum(times - 1, 0)).all()
        is_last = times == 1 + 2 * names
        assert (fragment.endings[is_last] == np.where(names[is_last] == 1, TRUNCATED, TERMINATED)).all()
        assert set(fragment.endings[~is_last]) <= {CONTINUES, CUT}
        assert fragment.truncated_observations[:, -2:].tolist() == [[1, 4]] * (fragment.endings == TRUNCATED).sum()
    assert np.mean([fragment.records[:, -1].mean() for fragment in fragments]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("envs", [1, 3])
def test_a_replay_buffer_gets_only_real_transitions(envs, local_mode):
    config = small("DQN", env=vector_of(Clock), num_envs_per_worker=envs, rollout_fragment_length=1, gamma=0.5)
    algorithm = config.training(train_batch_size=500, prioritized_replay=False).build()
    algorithm.train()
    batch = policy_trainer(algorithm).buffer.batch
    (names, times), after, goes_on = batch.observations[0].T, batch.observations[1], batch.facts[DISCOUNT] > 0
    assert set(zip(names, times, strict=True)) == {(name, t) for name in range(envs) for t in range(2 + 2 * name)}
    assert (batch.facts[REWARD] == times + 1).all()
    assert (goes_on == (times < 1 + 2 * names) | (names == 1)).all()
    assert (after == batch.observations[0] + [0, 1])[goes_on].all()


class Saving(CartPoleVectorEnv):
    def get_state(self):
        return self.state, self.steps, self.prev_done, self.np_random.bit_generator.state

    def set_state(self, state):
        self.state, self.steps, self.prev_done, self.np_random.bit_generator.state = copy.deepcopy(state)


@pytest.mark.parametrize(("name", "can_save"), [("PPO", True), ("DQN", True), ("PPO", False)])
def test_a_resume_is_exact_or_says_that_it_is_not(name, can_save, local_mode, capsys):
    env = {"env": lambda config: Saving(config.get("num_envs", 5))} if can_save else {"vectorize": True}
    config = small(name, num_workers=0, num_envs_per_worker=16, **env)
    algorithm = config.build()
    for _ in range(8):
        algorithm.train()
        algorithm.restore(algorithm.save())
    assert same_bits(weights(algorithm), trained(config, 8)[0]) == can_save
    assert ("has no get_state() and set_state()" in capsys.readouterr().err) != can_save


def learns_cartpole(**options):
    sizes = {"train_batch_size": 2048, "num_sgd_iter": 8, "num_workers": 2, "num_envs_per_worker": 8}
    config = small("PPO", lr=0.003, vf_clip_param=None, evaluation_interval=8, **sizes, **options)
    final, results = trained(config, 8)
    assert results[-1]["evaluation"]["episode_reward_mean"] > 100
    assert same_bits(final, trained(config, 8)[0])


def test_an_ids_own_vector_env_learns(local_mode):
    learns_cartpole(vectorize=True)


def test_envpool_learns_and_each_worker_gets_a_seed(local_mode):
    envpool = pytest.importorskip("envpool")
    make = lambda config: envpool.make_gymnasium("CartPole-v1", num_envs=config["num_envs"])  # noqa: E731
    learns_cartpole(env=make)
    seeds = small("PPO", env=make, num_workers=2).build().workers.foreach_env(lambda env: env.config["seed"])
    assert len({seed for own in seeds for seed in own}) == 2
    with pytest.raises(covey.EnvError, match="Leave out its batch_size"):
        small("PPO", env=lambda config: envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2)).build()


def test_a_wrapped_pool_gets_each_workers_seed(local_mode):
    class EnvPoolMixin(CartPoleVectorEnv):
        """As much of a pool as seeding needs."""

        def __init__(self, spec):
            super().__init__(spec.config.num_envs)
            self.spec, self.config = spec, spec.config._asdict()

    Spec, Config = collections.namedtuple("Spec", "config"), collections.namedtuple("Config", "num_envs seed")

    def make(config):
        return gym.vector.VectorWrapper(gym.vector.VectorWrapper(EnvPoolMixin(Spec(Config(config["num_envs"], 42)))))

    seeds = small("PPO", env=make, num_workers=2).build().workers.foreach_env(lambda env: env.unwrapped.config["seed"])
    assert len({seed for own in seeds for seed in own} - {42}) == 2


def test_ales_vector_env_gives_whole_rewards_to_the_usual_network(local_mode):
    options = {"env": "ALE/SpaceInvaders-v5", "env_config": {"max_num_frames_per_episode": 900}, "num_sgd_iter": 1}
    options |= {"num_workers": 0, "num_envs_per_worker": 2, "train_batch_size": 480}
    config = small("PPO", model={"conv_filters": [[2, 8, 8]]}, **options)
    plain = config.build()
    final, (result,) = trained(config.env_runners(vectorize=True), 1)
    assert {k: v.shape for k, v in final.items()} == {k: v.shape for k, v in weights(plain).items()}
    assert result["episode_reward_max"] >= 5 and result["episode_reward_max"] % 5 == 0


def changed_step(change):
    class Changed(CartPoleVectorEnv):
        def step(self, actions):
            return change(*super().step(actions))

    return lambda config: Changed(config["num_envs"])


class Unsaid(CartPoleVectorEnv):
    metadata = {}  # noqa: RUF012


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": lambda config: CartPoleVectorEnv(5)}, r"vector of 5 envs, but .*num_envs_per_env_runner=5"),
        ({"env": vector_of(Clock), "horizon": 5}, "horizon cannot end"),
        ({"env": vector_of(Clock), "batch_mode": "complete_episodes"}, "step together"),
        ({"env": Unsaid}, "does not say when it resets"),
        ({"env": "Pendulum-v1", "vectorize": True}, "Pendulum-v1 has none"),
        ({"env": lambda config: Clock(0), "vectorize": True}, "gave a single env"),
        ({"vectorize": True, "horizon": 5}, "which horizon does not allow"),
        ({"env": changed_step(lambda o, r, *rest: (o, r * [1, np.nan, 1], *rest))}, "env 1, step 1 .*reward is nan"),
        ({"env": changed_step(lambda o, r, *rest: (o, 1.0, *rest))}, "not one value for each of 3 envs"),
        ({"env": changed_step(lambda o, *rest: (o[:, :3], *rest))}, r"has shape \(3,\)"),
        ({"env": changed_step(lambda *all: (*all[:4], {"final_obs": all[0]}))}, "belongs to SameStep"),
    ],
)
def test_what_cannot_work_is_named(options, message, local_mode):
    with pytest.raises(covey.CoveyError, match=message):
        trained(small("PPO", **ENVS | options), 1)


def test_check_and_eval_play_its_first_env(local_mode):
    env = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
    assert "is reset at its next step" in invoke("check", env, "--seconds", "0.1")
    checkpoint = small("PPO", vectorize=True, **ENVS).build().save()
    assert "2 greedy episodes" in invoke("eval", str(checkpoint), "--episodes", "2")
