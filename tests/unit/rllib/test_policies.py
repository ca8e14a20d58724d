"""The ways to name policies and map agents, scripts, and changing policies while training."""

import functools
import random

import gymnasium as gym
import numpy as np
import pytest
from support import comparable, same_bits, tiny
from tiers import system
from toy_agents import PAIR, Cues, Nim, Secret, Steady, Unlike, perfect_nim

import covey
from covey import tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.algorithms.dqn.dqn_torch_policy import DQNTorchPolicy
from covey.rllib.algorithms.ppo import PPOTorchPolicy
from covey.rllib.examples.policy.random_policy import RandomPolicy
from covey.rllib.policy.policy import Policy, PolicySpec

pytestmark = pytest.mark.usefixtures("local_mode")


def config_for(env, **options):
    return tiny(env, **{"num_workers": 0, **options})


def first_result(env, **options):
    return config_for(env, **options).build().train()


def steps_by_policy(result):
    return result["env_runners"]["num_module_steps_sampled_lifetime"]


def by_side(agent):
    return {"left": "a", "right": "b"}[agent]


@pytest.mark.parametrize(
    "options",
    [
        {"policies": {"a", "b"}, "policy_mapping_fn": by_side},
        {"policies": ["a", "b"], "policy_mapping_fn": lambda agent_id, episode, worker, **kwargs: by_side(agent_id)},
        {"policies": dict.fromkeys("ab").keys(), "policy_mapping_fn": lambda agent_id, episode: by_side(agent_id)},
        {"policy_mapping_fn": lambda agent, *args, **kwargs: by_side(agent)},
        {"policy_mapping_fn": lambda agent, episode, runner: by_side(agent)},
        {"policy_mapping_fn": lambda agent, choose=by_side: choose(agent)},
        {"policy_mapping_fn": lambda agent, **kwargs: by_side(agent)},
        {"policy_mapping_fn": {"*": "b", "left": "a"}},
        {"policy_mapping_fn": {"l*": ["a"], "*": "b"}},
        {"policy_mapping_fn": f"{__name__}:by_side"},
        {
            "multiagent": {
                "policies": {"a": PolicySpec(), "b": (PPOTorchPolicy, PAIR, gym.spaces.Discrete(2), {})},
                "policy_mapping_fn": by_side,
                "policies_to_train": lambda policy_id, batch: True,
                "policy_map_capacity": 100,
            }
        },
    ],
)
def test_every_form_gives_the_same_run(options):
    expected = config_for(Cues).multi_agent(policies={"a": None, "b": {}}, policy_mapping_fn=by_side).build()
    algorithm = config_for(Cues, **options).build()
    assert comparable(algorithm.train()) == comparable(expected.train())
    assert all(same_bits(own, expected.get_weights()[name]) for name, own in algorithm.get_weights().items())


def test_the_group_can_be_filled_in_place_and_read_under_either_name():
    config = config_for(Cues).to_dict()
    config["multiagent"]["policies"] = {"left", "right"}
    algorithm = covey.PPO(config)
    assert list(algorithm.config.policies) == list(algorithm.config["multiagent"]["policies"]) == ["left", "right"]
    assert algorithm.config.copy(False).multi_agent(policies={"x"}).policies == {"x": {}}


def test_an_agent_is_mapped_once_in_each_episode():
    calls = []
    result = first_result(Steady, policies={"a"}, policy_mapping_fn=lambda agent, episode: calls.append(agent) or "a")
    assert calls == [1, 2] * (result["episodes_total"] + 1)


def test_results_average_a_policys_agents_under_old_keys_and_sum_them_under_new():
    result = first_result(Steady, env_config={"agents": 3}, policy_mapping_fn={3: "b", "*": "a"}, evaluation_interval=1)
    for own in (result, result["evaluation"]):
        assert own["episode_reward_mean"] == 30
        assert (own["policy_reward_mean"], own["policy_reward_min"]) == ({"a": 7.5, "b": 15}, {"a": 5, "b": 15})
        assert own["env_runners"]["module_episode_returns_mean"] == {"a": 15, "b": 15}
        assert own["env_runners"]["agent_episode_returns_mean"] == {"1": 5, "2": 10, "3": 15}
        assert own["hist_stats"]["policy_a_reward"][:2] == [5, 10]
    assert steps_by_policy(result) == {"a": 256, "b": 128}


@pytest.mark.parametrize(
    ("stop", "iterations"),
    [
        ({"timesteps_total": 512}, 4),
        ({"agent_timesteps_total": 512}, 2),
        ({"env_runners/num_agent_steps_sampled_lifetime/2": 384}, 3),
        ({"policy_reward_mean/default_policy": 7}, 1),
    ],
)
def test_stop_rules_use_the_unit_that_they_name(stop, iterations):
    (trial,) = tune.run("PPO", config=config_for(Steady), stop=stop, verbose=0).trials
    assert trial.last_result["training_iteration"] == iterations


def test_a_policys_own_config_overrides_the_algorithms(capsys):
    policies = {
        "left": PolicySpec(config={"lr": 0.5, "num_workers": 9, "model": {"fcnet_activation": "relu"}}),
        "right": None,
    }
    overrides = {"right": covey.PPOConfig.overrides(model={"fcnet_hiddens": [3]})}
    algorithm = config_for(Cues, policies=policies, algorithm_config_overrides_per_module=overrides, lr=0.25).build()
    assert {name: own["cur_lr"] for name, own in algorithm.train()["learners"].items()} == {"left": 0.5, "right": 0.25}
    assert [len(own["policy.hidden0.bias"]) for own in algorithm.get_weights().values()] == [16, 3]
    assert "For the policy 'left': num_workers has no effect" in capsys.readouterr().err


def test_a_policys_options_can_be_searched():
    policies = {"left": PolicySpec(config={"lr": tune.grid_search([0.5, 0.25])}), "right": PolicySpec()}
    space = config_for(Cues).to_dict() | {"policies": policies}
    trials = tune.run("PPO", config=space, stop={"training_iteration": 1}, verbose=0).trials
    assert [trial.last_result["learners"]["left"]["cur_lr"] for trial in trials] == [0.5, 0.25]


def test_agents_whose_spaces_differ_get_policies_that_fit():
    algorithm = config_for(Unlike, policies={"a", "b"}, policy_mapping_fn={"eye": "a", "hand": "b"}).build()
    assert algorithm.train()["num_faulty_episodes"] == 0
    assert [algorithm.get_policy(name).action_space for name in "ab"] == list(Unlike().action_spaces.values())


class Spaceless(Cues):
    observation_space = None

    def __init__(self, config):
        super().__init__(config)
        self.action_space = None


@pytest.mark.parametrize(
    "options",
    [
        {"policies": {"p": (None, PAIR, gym.spaces.Discrete(2), {})}},
        {"policies": {"p"}, "observation_space": PAIR, "action_space": gym.spaces.Discrete(2)},
        {
            "policies": {
                "p": (
                    None,
                    gym.spaces.Dict(left=PAIR, right=PAIR),
                    {"left": gym.spaces.Discrete(2), "right": gym.spaces.Discrete(2)},
                    {},
                )
            }
        },
    ],
)
def test_spaces_may_come_from_the_config(options):
    covey.init(num_cpus=2, num_gpus=0)  # so that the env is probed too
    assert steps_by_policy(first_result(Spaceless, **options)) == {"p": 256}


def test_a_gymnasium_env_may_have_a_named_policy():
    algorithm = config_for(
        "CartPole-v1", policies={"main"}, policy_mapping_fn=lambda agent: agent == "agent0" and "main"
    ).build()
    result = algorithm.train()
    assert result["policy_reward_mean"] == {"main": result["episode_reward_mean"]}
    assert covey.load_policy(algorithm.save()).act(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Unlike, {}, "'eye' and 'hand' share the policy 'default_policy', but their observation_spaces are Discrete"),
        (Spaceless, {}, "spaces of the policy 'default_policy' are not known"),
        (Cues, {"policies": {"a", "b"}}, "nothing says which plays whom"),
        (
            Cues,
            {"policies": {"main"}, "policy_mapping_fn": lambda agent: "mian"},
            "'left' the policy 'mian'.*mean 'main'",
        ),
        (
            Cues,
            {"policies": {"a"}, "policy_mapping_fn": lambda agent: 1 / 0},
            "raised ZeroDivisionError for agent 'left'",
        ),
        (Cues, {"policy_mapping_fn": {"left": "a"}}, "has nothing for agent 'right'"),
        (Cues, {"policy_mapping_fn": "os:system"}, "not your own code"),
        (Cues, {"policy_mapping_fn": lambda: "a"}, "cannot be called"),
        (Cues, {"policies": {"a"}, "policies_to_train": ["b"]}, "names the policy 'b', which is not in policies"),
        (Cues, {"policies": {"a": {"lr": 0.1}}}, "no 'lr'. Its own options go under config"),
        (Cues, {"policies": {"a": {"config": {"gama": 0.1}}}}, "For the policy 'a': PPO has no option 'gama'"),
        (Cues, {"policies": {"a": "random"}}, "All policies are scripts"),
        (Cues, {"policies": {"a": PolicySpec(DQNTorchPolicy)}}, "is DQN's, but PPO trains"),
        (
            Cues,
            {"policies": {"left": None, "right": lambda observation: 2}},
            r"returned 2: action is not in Discrete\(2\)",
        ),
        (Cues, {"policies": {"left": None, "right": lambda observation: 1 / 0}}, "policy 'right'.*ZeroDivisionError"),
        (Cues, {"policies": {"left": None, "right": lambda observation, board: 0}}, "may also name env"),
        (Cues, {"multiagent": {"polices": {"a"}}}, "no option 'polices'. You probably mean 'policies'"),
        (Cues, {"count_steps_by": "episodes"}, "count_steps_by must be 'env_steps' or 'agent_steps'"),
        (Cues, {"observation_fn": print}, "observation_fn.* is not supported"),
        (Cues, {"self_play": {"pool": 3}}, "self_play has no option 'pool'"),
        (Cues, {"self_play": {"latest_share": 2}}, "latest_share must be less than or equal to 1"),
        (Cues, {"self_play": True, "policy_mapping_fn": "agent_id"}, "seats the agents itself"),
        ("CartPole-v1", {"self_play": True}, "needs two agents or more"),
        (Cues, {"centralized_critic": True, "vf_share_layers": True}, "a network of its own"),
        (Cues, {"policies": set(range(1001))}, "number of policies is 1,001, over the limit"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, options, message):
    with pytest.raises(covey.CoveyError, match=message):
        first_result(env, **options)


def test_the_plan_refuses_a_metric_for_a_policy_that_is_not_there():
    covey.init(num_cpus=2, num_gpus=0)
    goal = tune.TuneConfig(metric="policy_reward_mean/lefty", mode="max")
    with pytest.raises(covey.ConfigError, match="You probably mean 'policy_reward_mean/left'"):
        tune.Tuner("PPO", param_space=config_for(Cues, policy_mapping_fn="agent_id"), tune_config=goal).plan()


class Echo:
    """It remembers its cue."""

    def reset(self):
        self.cue = None

    def __call__(self, observation):
        self.cue = observation[0] > 0 if self.cue is None else self.cue
        return int(self.cue)


class EchoPolicy(Policy):
    def get_initial_state(self):
        return [0.0]

    def compute_actions(self, obs_batch, state_batches=None, **kwargs):
        cues = state_batches[0] + obs_batch[:, 0]
        return (cues > 0).astype(int), [cues], {}


def peeking(observation, env, agent_id):
    return env.cues[agent_id]


@pytest.mark.parametrize("script", [Echo, Echo(), EchoPolicy, peeking, functools.partial(peeking)])
def test_a_script_keeps_each_agents_memory_also_through_a_resume(script, capsys):
    agents = {"policies": {"left": None, "right": PolicySpec(script)}, "env_config": {"delay": 4}}
    config = config_for(Cues, num_envs_per_worker=2, **agents)
    algorithm, resumed = config.build(), config.build()
    algorithm.train()
    resumed.restore(algorithm.save())
    result = resumed.train()
    assert result["policy_reward_min"]["right"] == 1
    assert comparable(result) == comparable(algorithm.train())
    assert "could not be restored" not in capsys.readouterr().err
    assert list(Policy.from_checkpoint(path := resumed.save())) == ["left"]
    assert same_bits(Policy.from_checkpoint(f"{path}/policies/left").get_weights(), resumed.get_weights()["left"])


def test_a_policy_class_sees_observations_as_in_rllib_and_samples_repeatably():
    class Careful(Policy):
        def compute_actions(self, obs_batch, *args, info_batch=None, **kwargs):
            assert self.observation_space.original_space == gym.spaces.Discrete(8)
            assert obs_batch.shape == (1, 8)
            return [self.action_space.sample(info["action_mask"]) for info in info_batch], [], {}

    first, second = (first_result(Nim, policies={"first": None, "second": Careful}) for _ in range(2))
    assert comparable(first) == comparable(second)


@pytest.mark.parametrize("script", ["random", RandomPolicy])
def test_random_play_keeps_to_the_mask(script):
    result = first_result(Nim, policies={"first": None, "second": script}, recreate_failed_workers=False)
    assert -1 < result["policy_reward_mean"]["second"] < 1


def test_a_saved_policy_can_be_an_opponent_and_evaluation_can_have_its_own():
    saved = covey.load_policy(config_for(Nim).build().save())
    policies = {"main": None, "saved": saved, "expert": perfect_nim}
    evaluation = {"multiagent": {"policy_mapping_fn": {"first": "expert", "*": "main"}}}
    config = config_for(Nim, policies=policies, policy_mapping_fn={"first": "main", "*": "saved"})
    algorithm = config.evaluation(evaluation_config=evaluation).build()
    assert steps_by_policy(algorithm.train())["expert"] == 0
    assert algorithm.evaluate()["policy_reward_max"]["main"] == -1
    assert algorithm.compute_single_action(5, policy_id="expert") == 2
    with pytest.raises(covey.ConfigError, match="gives its action_mask in info"):
        saved.act(3)


class League(DefaultCallbacks):
    """As scripts for RLlib do self-play."""

    def __init__(self):
        self.versions = 0

    def on_train_result(self, *, algorithm, result, **kwargs):
        self.versions += 1
        least = max(1, self.versions - 1)

        def mapping(agent_id, episode, worker, **kwargs):
            is_main = (hash(episode.id_) % 2 == 0) == (agent_id == "first")
            return "main" if is_main else f"v{random.randint(least, self.versions)}"

        added = algorithm.add_policy(f"v{self.versions}", type(algorithm.get_policy("main")), policy_mapping_fn=mapping)
        added.set_state(algorithm.get_policy("main").get_state())
        if self.versions > 2:
            algorithm.remove_policy(f"v{self.versions - 2}")
        algorithm.workers.sync_weights()


def league(**options):
    policies = {"main": PolicySpec(), "random": PolicySpec(RandomPolicy)}
    agents = {
        "policies": policies,
        "policies_to_train": ["main"],
        "policy_mapping_fn": {"first": "main", "*": "random"},
    }
    return config_for(Nim, callbacks=League, observation_filter="MeanStdFilter", lr=0.01, **agents | options)


def test_a_past_opponent_is_a_copy_that_does_not_change():
    algorithm = league().build()
    algorithm.train()
    state = algorithm.get_policy("main").get_state()
    result = algorithm.train()
    now = algorithm.get_policy("v1").get_state()
    assert steps_by_policy(result)["v1"] > 0
    assert same_bits(now["weights"], state["weights"])
    assert (now["filter"] == state["filter"]).all()
    assert not same_bits(algorithm.get_weights(["main"])["main"], state["weights"])


@pytest.mark.parametrize("from_checkpoint", [False, system(True)])
def test_a_callbacks_league_resumes_exactly_in_other_processes_too(from_checkpoint, capsys):
    covey.init(num_cpus=2, num_gpus=0)
    config = league(num_workers=2, evaluation_interval=1, evaluation_duration=4, isolate_workers=False)
    algorithm = config.build()
    algorithm.train(), algorithm.train()
    path = algorithm.save()
    expected = [comparable(algorithm.train()) for _ in range(2)]
    resumed = Algorithm.from_checkpoint(path, isolate_workers=True) if from_checkpoint else config.build()
    if not from_checkpoint:
        resumed.restore(path)
    assert list(resumed.get_weights()) == ["main", "v1", "v2"]
    assert [comparable(resumed.train()) for _ in range(2)] == expected
    assert list(resumed.get_weights()) == ["main", "v3", "v4"]
    assert "not stored" not in capsys.readouterr().err
    assert covey.load_policy(path, policy_id="v2").act(1, info={"action_mask": [0, 1, 0]}) == 1
    resumed.stop()


def test_a_resume_names_the_code_that_it_lacks(capsys):
    config = config_for(Cues, policies={"a", "b"}, policy_mapping_fn=lambda agent: by_side(agent))
    algorithm = config.build()
    algorithm.train()
    restored = Algorithm.from_checkpoint(path := algorithm.save())
    assert restored.compute_single_action([1, 0], policy_id="b") in (0, 1)
    with pytest.raises(
        covey.ConfigError, match=r"policy_mapping_fn is .*lambda.*from_checkpoint\(path, policy_mapping_fn="
    ):
        restored.train()
    assert comparable(Algorithm.from_checkpoint(path, policy_mapping_fn=by_side).train()) == comparable(
        algorithm.train()
    )

    algorithm.add_policy("c", lambda observation: 0, policy_mapping_fn=lambda agent: "c" if agent == "left" else "b")
    algorithm.train()
    restored = config.build()
    restored.restore(algorithm.save())
    restored.train()
    said = capsys.readouterr().err
    assert "policy_mapping_fn was set to" in said
    assert "had a policy 'c'" in said


def test_workers_can_be_asked_to_change_the_mapping_and_who_learns():
    algorithm = config_for(Cues, policies={"a", "b"}, policy_mapping_fn=lambda agent: "a", num_workers=2).build()

    def change(worker):
        worker.set_policy_mapping_fn(lambda agent: "b")
        worker.set_is_policy_to_train({"b"})

    algorithm.workers.foreach_worker(change)
    result = algorithm.train()
    assert steps_by_policy(result) == {"a": 4, "b": 252}
    assert list(result["learners"]) == ["b"]


def test_a_change_that_is_refused_leaves_the_policies_as_they_were():
    algorithm = config_for(Unlike, policy_mapping_fn="agent_id").build()
    for change, message in (
        (lambda: algorithm.add_policy("eye"), "already a policy"),
        (lambda: algorithm.add_policy("third"), "spaces of the policy 'third' are not known"),
        (
            lambda: algorithm.add_policy(
                "third", policy=algorithm.get_policy("eye"), config={"model": {"fcnet_hiddens": []}}
            ),
            "another network",
        ),
        (lambda: algorithm.get_policy(), "Give 'eye' or 'hand' as policy_id"),
    ):
        with pytest.raises(covey.CoveyError, match=message):
            change()
    algorithm.add_policy("third", policy=algorithm.get_policy("hand"))
    assert list(steps_by_policy(algorithm.train())) == ["eye", "hand", "third"]
    with pytest.raises(covey.ConfigError, match="has several policies"):
        covey.load_policy(algorithm.save())


def test_a_checkpoint_of_other_policies_is_refused():
    path = config_for(Cues, policy_mapping_fn="agent_id").build().save()
    with pytest.raises(
        covey.ConfigError, match="networks for 'left' and 'right', but this config for 'default_policy'"
    ):
        config_for(Cues).build().restore(path)


def test_callbacks_see_each_agent():
    seen = []

    def on_episode_end(episode, **kwargs):
        own = episode.agent_episodes[2]
        seen.append(
            (episode.agent_rewards, episode.get_rewards(-1), own.get_rewards(), episode.policy_for(1), len(episode))
        )

    config_for(Steady, env_config={"length": 2}).callbacks(on_episode_end=on_episode_end).build().train()
    assert seen[0] == ({(1, "default_policy"): 2, (2, "default_policy"): 4}, {1: 1, 2: 2}, [2, 2], "default_policy", 2)
    result = first_result(Cues, env_config={"delay": 2}, info_metrics={"tries": "sum"})
    assert result["custom_metrics"]["left/tries_mean"] == 3


def test_each_agent_has_its_own_memory_in_training_and_in_play():
    model = {"use_lstm": True, "lstm_cell_size": 16, "fcnet_hiddens": [16]}
    algorithm = config_for(
        Cues, env_config={"delay": 1}, model=model, lr=0.02, num_sgd_iter=5, num_envs_per_worker=8
    ).build()
    for _ in range(20):
        algorithm.train()
    policy = covey.load_policy(algorithm.save())
    for cues in ({"left": 0, "right": 1}, {"left": 1, "right": 0}):
        policy.reset()
        for agent, cue in cues.items():
            policy.act([2 * cue - 1, 0], agent_id=agent)
        assert {agent: policy.act([0, 1], agent_id=agent) for agent in cues} == cues


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "lstm_cell_size": 4}], ids=["native", "torch"])
@pytest.mark.parametrize("has_state", [False, True])
def test_a_centralised_critic_knows_what_its_agent_cannot_see(has_state, model):
    options = {
        "env_config": {"state": has_state},
        "lr": 0.01,
        "num_sgd_iter": 10,
        "observation_filter": "MeanStdFilter",
    }
    explained = []
    for is_central in (False, True):
        algorithm = config_for(
            Secret, centralized_critic=is_central, model=model, num_envs_per_worker=16, **options
        ).build()
        results = [algorithm.train() for _ in range(5 if is_central else 2)]
        explained.append(results[-1]["learners"]["default_policy"]["vf_explained_var"])
    assert explained[0] < 0.2
    assert explained[1] > 0.9


def test_self_play_takes_every_seat_keeps_a_spread_of_versions_and_is_ranked_by_its_rating():
    self_play = {
        "interval": 1,
        "pool_size": 4,
        "latest_share": 0,
        "rating_interval": 4,
        "opponents": {"random": "random", "expert": perfect_nim},
    }
    config = config_for(Nim, self_play=self_play, lr=tune.grid_search([0, 0.01]), num_sgd_iter=20)
    analysis = tune.run("PPO", config=config, stop={"training_iteration": 12}, verbose=0)
    best = analysis.best_trial
    assert best.config["lr"] == 0.01
    result, state = best.last_result["self_play"], covey.rl.checkpoint.read_checkpoint(best.checkpoint).state
    assert result["against"]["expert"]["as"] == {
        "first": {"win_rate": 1, "draw_rate": 0, "loss_rate": 0},
        "second": {"win_rate": 0, "draw_rate": 0, "loss_rate": 1},
    }
    assert result["against"]["expert"]["rating"] == 0
    won = 100 * result["against"]["random"]["win_rate"]
    assert result["rating"] == pytest.approx(200 * np.log10((won + 0.5) / (100.5 - won)))
    kept = sorted(version["iteration"] for version in state["self_play"]["versions"])
    assert (len(kept), kept[0], kept[-1]) == (4, 0, 11)
    assert max(np.diff(kept)) <= 6
    assert min(*state["seats"]["default_policy"].values(), *state["seats"]["past"].values()) > 300
