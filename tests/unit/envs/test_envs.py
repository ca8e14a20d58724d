"""Envs as users write them."""

import functools
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import same_bits, tiny, trained, write
from toy_envs import AnySpaces, Masked, OldGym, Returns, Toy

import covey


def envs_of(config):
    return [env for envs in config.build().workers.foreach_env(lambda env: env) for env in envs]


@pytest.fixture
def gym_ids(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    before = set(gym.registry)
    yield
    for name in set(gym.registry) - before:
        del gym.registry[name]


def test_every_way_to_name_an_env(gym_ids):
    write(
        "my_package/worlds.py",
        """
        import gymnasium
        from toy_envs import Toy
        gymnasium.register("mine/World-v2", "toy_envs:Toy")

        def make(config):
            return Toy(config)
        """,
    )
    covey.register_env("named", lambda c: Toy(c))
    paths = ["my_package.worlds:mine/World-v2", "mine/World", "my_package.worlds.make", "toy_envs.Toy", "toy_envs:Toy"]
    for env in (*paths, "named", Toy, lambda env_config: Toy(env_config), functools.partial(Toy)):
        assert trained(tiny(env, env_config={"length": 3}), 1)[1][0]["episode_len_mean"] == 3, env


def test_an_ids_keywords_and_time_limit_apply():
    result = trained(tiny("CartPole-v1", env_config={"sutton_barto_reward": True, "max_episode_steps": 5}), 1)[1][0]
    assert (result["episode_len_mean"], result["episode_reward_mean"]) == (5, 0)
    assert trained(tiny("MountainCar-v0", train_batch_size=400), 1)[1][0]["episode_len_mean"] == 200


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (None, "No env is set"),
        ("Cartpole-v1", "You probably mean 'CartPole-v1'"),
        ("no_such_module.Env", "needs the module 'no_such_module'"),
        ("toy_envs.Tyo", "No env is called"),
        ("subprocess.run", "neither an env class"),
        ("os:system", "neither an env class"),
        (Toy(), "each worker must make its own"),
        (lambda config: None, "gave None, which has no reset"),
        (lambda config: 1 / 0, "raised ZeroDivisionError"),
        (lambda config: gym.make_vec("CartPole-v1", 2), "is a vector of 2 envs, but num_envs_per_worker is 1"),
        (type("Mine", (Toy,), {"action_space": None}), "action_space is missing"),
        (
            type("Mine", (Toy,), {"observation_space": spaces.Dict(a=spaces.Text(3))}),
            "observation_space holds no numbers",
        ),
        (type("Mine", (Toy,), {"step": lambda self, action: (1, 2, 3)}), r"instead of \(observation, reward"),
    ],
)
def test_what_is_no_usable_env_is_explained(env, message):
    with pytest.raises(covey.CoveyError, match=message):
        trained(tiny(env), 1)


def test_other_algorithms_are_refused_by_name():
    from covey.rllib.algorithms.qmix import QMixConfig

    with pytest.raises(covey.ConfigError, match=r"covey has no .*QMixConfig.* lists the algorithms"):
        QMixConfig()
    with pytest.raises(covey.ConfigError, match="MADDPG is not available"):
        covey.tune.run("MADDPG")


class Keywords(Toy):
    def __init__(self, length, unused=0):
        super().__init__({"length": length})


class Bare(Toy):
    def __init__(self):
        super().__init__()


class OddlyNamed(Toy):
    def __init__(self, world):
        super().__init__(world)


@pytest.mark.parametrize("env", [Toy, Keywords, OddlyNamed])
def test_constructors_take_a_dict_or_keywords(env):
    assert envs_of(tiny(env, env_config={"length": 3}))[0].config["length"] == 3


@pytest.mark.parametrize(
    ("env", "config", "shown"),
    [
        (Keywords, {"lenght": 3}, "Keywords(length, unused=0): its keys are ['lenght']"),
        (Keywords, {"length": 3, "x": 1}, "['length', 'x']"),
        (Bare, {"a": 1}, "Bare()"),
        (Keywords, {}, "Keywords(length"),
    ],
)
def test_a_constructor_mismatch_shows_the_signature_and_the_keys(env, config, shown):
    with pytest.raises(covey.ConfigError, match=re.escape(shown)):
        tiny(env, env_config=config).build()


def test_each_env_has_its_own_config_and_true_indices():
    configs = [env.config for env in envs_of(tiny(Toy, env_config={"list": []}, num_envs_per_worker=3))]
    assert [(c.worker_index, c.vector_index, c.num_workers) for c in configs] == [
        (w, v, 2) for w in (1, 2) for v in range(3)
    ]
    assert len({id(config["list"]) for config in configs}) == 6
    assert envs_of(tiny(Toy, num_workers=0))[0].config.worker_index == 0


def test_the_old_gym_api_is_adapted_with_one_notice(capsys, gym_ids):
    old_box = type("Box", (), {"low": -np.ones(2), "high": np.ones(2), "shape": (2,), "dtype": np.dtype("f4")})()
    old = type("Old", (OldGym,), {"observation_space": old_box, "action_space": type("Discrete", (), {"n": 2})()})
    first, results = trained(tiny(old), 2)
    assert results[-1]["episode_reward_mean"] == 4
    assert capsys.readouterr().err.count("old Gym API") == 1
    assert same_bits(first, trained(tiny(old), 2)[0])
    gym.register("Old-v0", old, max_episode_steps=3)
    assert trained(tiny("Old-v0"), 1)[1][0]["episode_len_mean"] == 3


@pytest.mark.parametrize(
    "returned",
    [
        {"observation": [0.5, 0]},
        {"observation": np.zeros(2, "f8")},
        {"observation": np.zeros(2, int)},
        {"reward": np.ones(1)},
        {"reward": np.float32(1)},
        {"reward": True},
    ],
)
def test_other_number_types_are_converted(returned, capsys):
    assert trained(tiny(Returns, env_config=returned, vf_clip_param=None), 1)[1][0]["episode_reward_mean"] == 5
    assert not capsys.readouterr().err


def test_a_value_out_of_bounds_gets_one_warning(capsys):
    trained(tiny(Returns, env_config={"observation": [0, 1.01]}), 2)
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "bounds" in line]
    assert (
        "observation[1] is 1.01, outside its declared bounds [-1, 1] (worker 1, env 0, step 3 of episode 1)" in warning
    )


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"observation": [0, np.nan]}, r"observation\[1\] is nan"),
        ({"observation": np.array([np.inf, 0])}, r"observation\[0\] is inf"),
        ({"observation": [0, np.nan], "length": 3, "truncates": True}, r"observation\[1\] is nan"),
        ({"observation": np.zeros(1)}, r"observation has shape \(1,\), but observation_space declares \(2,\)"),
        ({"observation": np.zeros((1, 2))}, r"observation has shape \(1, 2\)"),
        ({"observation": "ab"}, "observation is not an array of numbers"),
        ({"reward": np.nan}, "reward is nan"),
        ({"reward": None}, "reward is None"),
        ({"reward": np.ones(2)}, "reward is .*, not a single number"),
    ],
)
def test_a_bad_value_fails_naming_field_worker_and_step(returned, message):
    with pytest.raises(covey.EnvError, match=rf"Returns \(worker 1, env 0, step 3 of episode 1\): {message}"):
        trained(tiny(Returns, env_config=returned), 1)


def test_an_empty_or_ill_fitting_mask_is_explained(local_mode):
    with pytest.raises(covey.EnvError, match=r"step 2 of episode 1\): the action mask allows no action"):
        trained(tiny(Masked, env_config={"empty_at": 2}), 1)
    observes = spaces.Dict(action_mask=spaces.MultiBinary(3))
    with pytest.raises(covey.EnvError, match=r"one entry for each of the 2 discrete options.*action_mask_key=None"):
        tiny(AnySpaces, env_config={"observes": observes}).build()
    assert trained(tiny(AnySpaces, env_config={"observes": observes}, action_mask_key=None), 1)[1][0]["episodes_total"]


def test_envs_of_one_policy_need_the_same_spaces(local_mode):
    def uneven(config):
        return AnySpaces({"acts": spaces.Discrete(2 + config.worker_index)})

    with pytest.raises(covey.EnvError, match=r"action_space of uneven in worker 2"):
        tiny(uneven).build()


@pytest.mark.parametrize(
    ("observes", "acts"),
    [
        (spaces.Box(0, 255, (4, 3, 2), np.uint8), spaces.Discrete(3, start=-5)),
        (spaces.Discrete(6), spaces.Box(-2, 3, (2, 2), np.float64)),
        (spaces.Box(-np.inf, np.inf, ()), spaces.Box(0, np.inf, (1,))),
        (spaces.MultiDiscrete([[2, 3]], start=[[1, 1]]), spaces.MultiBinary((2, 2))),
        (spaces.MultiBinary(3), spaces.Box(-1, 2, (2,), np.int32)),
        (
            spaces.Dict(
                b=spaces.Tuple([spaces.Discrete(2, start=4), spaces.Dict(c=spaces.Box(0, 1, (1,), bool))]),
                a=spaces.MultiBinary(1),
            ),
            spaces.Tuple(
                [spaces.Dict(x=spaces.Box(0, 1, ()), y=spaces.MultiDiscrete([2, 4], start=[7, 0])), spaces.Discrete(2)]
            ),
        ),
    ],
)
def test_every_kind_of_space_trains_and_reloads(observes, acts, local_mode):
    algorithm = tiny(AnySpaces, env_config={"observes": observes, "acts": acts}, recreate_failed_workers=False).build()
    algorithm.train()
    policy = covey.load_policy(algorithm.save())
    assert (policy.observation_space, policy.action_space) == (observes, acts)
    assert acts.contains(policy.act(observes.sample()))
