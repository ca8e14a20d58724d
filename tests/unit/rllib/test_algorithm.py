"""PPO used on its own."""

import gc
import math
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from support import rows_of, same_bits, saved_policy, scalars, script, tiny, trained, weights
from toy_envs import Aim, FarSign, Toy, WithChildren

import covey
from covey import PPO, PPOConfig
from covey.rllib.algorithms.algorithm import Algorithm
from covey.rllib.policy.policy import Policy
from covey.tune.logger import pretty_print


def stats(result):
    return result["info"]["learner"]["default_policy"]["learner_stats"]


def test_results_count_steps_and_episodes_under_both_generations_of_names():
    result = trained(tiny(Toy, env_config={"length": 4}), 3)[1][-1]
    assert result["training_iteration"] == 3
    assert result["timesteps_total"] == result["num_env_steps_sampled_lifetime"] == 384
    assert (result["episodes_this_iter"], result["episodes_total"]) == (32, 96)
    assert result["episode_reward_mean"] == result["env_runners"]["episode_return_mean"] == 4
    assert result["sampler_results"]["episode_len_mean"] == result["env_runners"]["episode_len_max"] == 4
    assert result["learners"]["default_policy"]["mean_kl_loss"] == stats(result)["kl"]
    assert sum(result["time_share"].values()) == pytest.approx(1)
    assert "episode_reward_mean: 4.0" in pretty_print(result)
    assert "hist_stats" not in pretty_print(result)


def test_the_window_holds_the_last_episodes_or_all_of_this_iterations():
    for smoothing, sizes in ((40, [32, 40]), (10, [32, 32])):
        results = trained(tiny(Toy, env_config={"length": 4}, metrics_num_episodes_for_smoothing=smoothing), 2)[1]
        assert [len(result["hist_stats"]["episode_reward"]) for result in results] == sizes


@pytest.mark.parametrize(("target", "factor"), [(1e-12, 1.5), (10, 0.5)])
def test_the_kl_coefficient_adapts(target, factor):
    results = trained(tiny(kl_target=target, lr=1e-3), 3)[1]
    assert [stats(result)["cur_kl_coeff"] for result in results] == pytest.approx([0.2, 0.2 * factor, 0.2 * factor**2])


def test_schedules_take_effect_and_are_reported():
    falling = [[0, 0.2], [256, 0]]
    algorithm = tiny(lr_schedule=[[0, 1e-3], [256, 0]], entropy_coeff=falling, clip_param=falling).build()
    seen = [stats(algorithm.train()) for _ in range(2)]
    assert [(s["cur_lr"], s["entropy_coeff"], s["cur_clip_param"]) for s in seen] == [
        (1e-3, 0.2, 0.2),
        (5e-4, 0.1, 0.1),
    ]
    before = weights(algorithm)
    algorithm.train()
    assert same_bits(weights(algorithm), before)


def test_the_filter_holds_the_moments_of_everything_seen():
    seen = []

    class Recorded(FarSign):
        def reward(self, action):
            seen.append(self.last)
            return 0.0

    algorithm = tiny(Recorded, observation_filter="MeanStdFilter", num_workers=3, isolate_workers=False).build()
    seen.clear()
    algorithm.train(), algorithm.train()
    count, mean, squares = saved_policy(algorithm.save())["filter"]
    assert count.tolist() == [256, 256]
    np.testing.assert_allclose([mean, squares / 256], [np.mean(seen, 0, "f8"), np.var(seen, 0, "f8")], rtol=1e-9)


def test_sampled_actions_follow_the_policy():
    taken = []

    class Counting(Toy):
        action_space = spaces.Discrete(3)

        def reward(self, action):
            taken.append(action)
            return 0.0

    algorithm = tiny(Counting, train_batch_size=20_000, lr=0, num_sgd_iter=1, isolate_workers=False).build()
    fixed = weights(algorithm)
    fixed["policy.head.weight"][:], fixed["policy.head.bias"][:] = 0, np.log([0.1, 0.6, 0.3])
    algorithm.set_weights(fixed)
    algorithm.train()
    np.testing.assert_allclose(np.bincount(taken) / len(taken), [0.1, 0.6, 0.3], atol=0.012)
    drawn = [algorithm.compute_single_action([0, 0]) for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(drawn) / 3000, [0.1, 0.6, 0.3], atol=0.03)
    assert {algorithm.compute_single_action([0, 0], explore=False) for _ in range(20)} == {1}


def test_a_loaded_policy_acts_as_the_sampler_does():
    pairs = []

    class Recorded(Aim):
        def reward(self, action):
            pairs.append((self.last, action))
            return super().reward(action)

    algorithm = tiny(
        Recorded, lr=0.01, observation_filter="MeanStdFilter", evaluation_config={"explore": False}
    ).build()
    algorithm.train()
    pairs.clear()
    algorithm.evaluate()
    observations, actions = zip(*pairs, strict=True)
    np.testing.assert_allclose(covey.load_policy(algorithm.save()).act_batch(observations), actions, rtol=1e-5)


def test_a_batch_with_one_row_left_over_stays_finite():
    final, results = trained(tiny(train_batch_size=65, normalize_advantages="minibatch"), 3)
    assert all(np.isfinite(weight).all() for weight in final.values())
    assert all(map(math.isfinite, stats(results[-1]).values()))


def test_divergence_names_what_went_first():
    with pytest.raises(covey.DivergenceError, match=r"iteration 1: the \w+ loss stopped being finite.*Lower lr"):
        trained(tiny(lr=1e30, model={"fcnet_activation": "linear"}), 5)


def test_a_value_clip_that_starves_the_critic_is_warned_about_once(capsys):
    trained(tiny(), 2)
    assert not capsys.readouterr().err
    results = trained(tiny(vf_clip_param=10), 3)[1]
    assert capsys.readouterr().err.count("without gradient") == 1
    assert stats(results[-1])["vf_clipped_share"] > 0.5


def test_an_iteration_may_take_several_batches():
    assert trained(tiny(timesteps_per_iteration=300), 1)[1][0]["timesteps_total"] == 384


def test_build_copies_the_config_and_holds_no_process():
    config, before = tiny(num_workers=36), psutil.Process().children()
    algorithm = config.build()
    config.training(lr=1.0)
    assert stats(algorithm.train())["cur_lr"] == algorithm.config.lr == algorithm.config["lr"] == 5e-5
    assert set(psutil.Process().children()) <= set(before)


def test_training_on_its_own_writes_logs():
    algorithm = tiny().build()
    algorithm.train(), algorithm.train()
    assert [row["training_iteration"] for row in rows_of(algorithm.logdir)] == [1, 2]
    assert [step for step, _ in scalars(algorithm.logdir, "episode_reward_mean")] == [128, 256]


def test_checkpoint_paths_and_ways_to_load_them(tmp_path):
    algorithm = PPO(config=tiny().to_dict(), env="Acrobot-v1")
    algorithm.train()
    path = algorithm.save(tmp_path / "saved")
    assert path == str(tmp_path / "saved" / "checkpoint_000001") == algorithm.save(tmp_path / "saved")
    observation = np.linspace(-1, 1, 6)
    expected = algorithm.compute_single_action(observation, explore=False)
    for given in (path, path.checkpoint, tmp_path / "saved", Path(path, "state.json"), algorithm.save_to_path("exact")):
        again = Algorithm.from_checkpoint(given)
        assert (again.iteration, again.config.env) == (1, "Acrobot-v1")
        assert same_bits(weights(again), weights(algorithm))
        assert covey.load_policy(given).act(observation) == expected
    assert (
        Policy.from_checkpoint(path)["default_policy"].compute_single_action(observation, explore=False)[0] == expected
    )
    assert algorithm.compute_actions({"a": observation}, explore=False) == {"a": expected}
    assert covey.load_policy(path).observation_space.shape == (6,)


def test_saving_never_replaces_what_is_not_a_checkpoint(tmp_path):
    algorithm = tiny().build()
    for folder in (tmp_path, Path(algorithm.save())):
        (folder / "notes.txt").write_text("mine")
        with pytest.raises(covey.StorageError, match=r"no checkpoint|not part of its checkpoint"):
            algorithm.save_to_path(folder)
        assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model": {"fcnet_hiddens": [8]}}, "model"),
        ({"env": "Acrobot-v1"}, "observation size"),
        ({"observation_filter": "MeanStdFilter"}, "observation_filter"),
    ],
)
def test_restoring_into_another_kind_of_policy_is_refused(changes, named):
    path = tiny().build().save()
    with pytest.raises(covey.ConfigError, match=f"checkpoint's {named}"):
        tiny(**changes).build().restore(path)


@pytest.mark.system
def test_a_checkpoint_from_many_workers_and_a_gpu_acts_on_one_cpu_with_no_env_process_or_framework():
    covey.init(num_gpus=1)
    covey.register_env("Secret", lambda config: Toy())
    path = tiny("Secret", num_workers=10, num_gpus=1).build().save()
    output = script(
        """
        import subprocess, sys
        import covey
        subprocess.Popen = None
        covey.init(num_cpus=1, num_gpus=0)
        algorithm = covey.PPO.from_checkpoint(sys.argv[1])
        print(algorithm.compute_single_action([0, 0], explore=False) == covey.load_policy(sys.argv[1]).act([0, 0]))
        print("loaded:", sorted({"numba", "torch", "toy_envs"} & sys.modules.keys()))
        try:
            algorithm.train()
        except covey.ConfigError as error:
            print(error)
        """,
        path,
    )
    assert "True\nloaded: []\nThe stored config names 'Secret'" in output


def test_a_policy_explains_a_wrong_observation():
    policy = covey.load_policy(tiny().build().save())
    with pytest.raises(covey.EnvError, match=r"shape \(3,\), but observation_space declares \(4,\)"):
        policy.act(np.zeros(3))
    with pytest.raises(covey.EnvError, match="first item is the observation"):
        policy.act((np.zeros(4), {}))


@pytest.mark.system
def test_envs_are_closed_on_stop_on_collection_and_at_exit(tmp_path):
    config = tiny(WithChildren, env_config={"children": False, "how": None, "episode": 0})
    algorithm = config.build()
    algorithm.evaluate()
    assert len(list(tmp_path.glob("open-*"))) == 3
    algorithm.stop()
    config.build()
    gc.collect()
    script(
        """
        from support import tiny
        from toy_envs import WithChildren
        algorithm = tiny(WithChildren, env_config={"children": False, "episode": 0}).build()
        raise KeyError
        """,
        code=1,
    )
    assert not list(tmp_path.glob("open-*"))


def test_asking_for_a_gpu_or_for_a_search_space_in_build_is_refused():
    with pytest.raises(covey.ResourceError, match="num_gpus=1"):
        tiny(num_gpus=1).build()
    with pytest.raises(covey.ConfigError, match="lr is a search space"):
        PPOConfig().environment("CartPole-v1").training(lr=covey.tune.uniform(0, 1)).build()
