"""Episodes in which the env raises count against the score, and are learned from."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.stats import fisher_exact
from support import comparable, small, tiny, trained

from covey import tune
from covey.envs.batch.crashes import counted_returns
from covey.envs.batch.protocol import TERMINATED
from covey.rl.sampling.group import WorkerGroup
from covey.rllib.env import make_multi_agent
from covey.search.crashes import Crashes, chance_of_as_many, crash_prone
from covey.tune.schedulers import ASHAScheduler
from covey.tune.search import Searcher

pytestmark = pytest.mark.usefixtures("local_mode")
SEEN = np.zeros(1, np.float32)


class Plant(gymnasium.Env):
    """Episodes have 4 steps. Every third is hard, and raises at step `crash_at`, where 0 is the reset."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, config):
        self.config, self.episodes = config, 0

    def reset(self, *, seed=None, options=None):
        self.time, self.episodes = 0, self.episodes + 1
        self.check()
        return SEEN, {}

    def check(self):
        if self.episodes % 3 == 0 and self.time == self.config.get("crash_at"):
            raise FloatingPointError("the solver diverged")

    def step(self, action):
        self.time += 1
        self.check()
        reward = self.config.get("hard", -10.0) if self.episodes % 3 == 0 else self.config.get("easy", -1.0)
        return SEEN, reward, self.time == 4, False, {}

    def get_state(self):
        return self.episodes

    def set_state(self, state):
        self.episodes = state


def vector_of_plants(config):
    return gymnasium.vector.SyncVectorEnv([lambda: Plant(config)] * config["num_envs"])


KINDS = {"single": Plant, "vector": vector_of_plants, "agents": make_multi_agent(Plant)}


def plant(env=Plant, options=None, **env_config):
    return tiny(env, env_config=env_config, num_workers=0, isolate_workers=False).update_from_dict(options or {})


def fragments_of(config, monkeypatch):
    found, sample = [], WorkerGroup.sample

    def spy(group, *arguments):
        samples = sample(group, *arguments)
        found[:] = [one.fragments["default_policy"] for one in samples]
        return samples

    monkeypatch.setattr(WorkerGroup, "sample", spy)
    trained(config, 1)
    return found


def test_a_crashed_episode_never_counts_for_more_than_a_whole_one():
    assert counted_returns([5, 3, 4], [False, False, True]) == [5, 3, 0]
    assert counted_returns([-50, -1], [False, True]) == [-50, -100]
    assert counted_returns([5, -90], [False, True]) == [5, -180]
    assert all(map(math.isnan, counted_returns([-1, -1], [True, True])))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("crash_at", "counted"), [(0, -8), (1, -8), (3, -40)])
def test_training_and_evaluation_count_them(kind, crash_at, counted):
    evaluation = {"evaluation_interval": 1, "evaluation_duration": 30}
    (result,) = trained(plant(KINDS[kind], evaluation, crash_at=crash_at), 1)[1]
    for stage in (result, result["evaluation"]):
        returns = stage["hist_stats"]["episode_reward"]
        assert set(returns) == {-4, counted}
        assert (stage["num_crashed_episodes"], stage["num_scored_episodes"]) == (returns.count(counted), len(returns))
        assert stage["episode_reward_mean"] == pytest.approx(np.mean(returns))
        if kind == "agents":
            assert stage["policy_reward_min"]["default_policy"] == counted
    assert result["evaluation"]["num_scored_episodes"] == 30
    assert result["num_crashed_episodes"] == result["num_faulty_episodes"]
    in_all = result["num_crashed_episodes"] + result["evaluation"]["num_crashed_episodes"]
    assert result["num_crashed_episodes_lifetime"] == in_all


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("easy", "hard", "penalty"), [(-1.0, -1.5, -5), (-1.0, -10.0, -20), (1.0, 2.0, -4)])
def test_the_step_that_crashed_ends_its_episode_with_a_penalty(kind, easy, hard, penalty, monkeypatch):
    (fragment,) = fragments_of(plant(KINDS[kind], crash_at=3, easy=easy, hard=hard), monkeypatch)
    crashes = np.flatnonzero(fragment.rewards == penalty)
    assert len(crashes) > 5
    assert (fragment.endings[crashes] == TERMINATED).all()
    assert (fragment.rewards[crashes - 1] == hard).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"crashed_episodes": "drop"}, {"clip_rewards": True}])
def test_its_steps_are_left_out_on_request_and_where_clipping_would_make_a_crash_pay(kind, options, monkeypatch):
    (fragment,) = fragments_of(plant(KINDS[kind], options, crash_at=3), monkeypatch)
    assert set(fragment.rewards) == {-1}


def test_dropped_episodes_are_not_scored_but_their_number_is_reported():
    (result,) = trained(plant(options={"crashed_episodes": "drop"}, crash_at=3), 1)[1]
    assert (result["episode_reward_min"], result["num_crashed_episodes"]) == (-4, 0)
    assert result["num_crashed_episodes_lifetime"] > 5


class Shortcut(gymnasium.Env):
    """In the second step, action 1 costs less than action 0, but one time in five it raises."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    shortcuts = 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return SEEN, {}

    def step(self, action):
        self.time += 1
        self.shortcuts += action == 1 and self.time == 2
        if self.shortcuts == 5:
            raise FloatingPointError("the solver diverged")
        if self.time == 1:
            return SEEN + 0.5, 0.0, False, False, {}
        return SEEN, -0.9 if action == 1 else -1.0, True, False, {}


@pytest.mark.parametrize(("option", "learned"), [("penalize", 0), ("drop", 1)])
def test_a_policy_learns_to_avoid_the_action_that_crashes(option, learned):
    options = {"lr": 0.01, "train_batch_size": 512, "max_num_worker_restarts": 10_000, "crashed_episodes": option}
    algorithm = plant(Shortcut, options).build()
    for _ in range(5):
        algorithm.train()
    assert algorithm.compute_single_action([0.5], explore=False) == learned


@pytest.mark.parametrize(("name", "kind"), [("PPO", "single"), ("DQN", "single"), ("APPO", "agents")])
def test_a_resume_is_exact(name, kind):
    options = {"evaluation_interval": 2, "always_attach_evaluation_results": True, "isolate_workers": False}
    config = small(name, env=KINDS[kind], env_config={"crash_at": 2, "hard": -0.5}, **options)
    first, second = config.build(), config.build()
    first.train(), first.train()
    second.restore(first.save())
    assert comparable(first.train()) == comparable(second.train())


@pytest.mark.parametrize(("first", "second"), [((5, 100), (0, 100)), ((3, 10), (20, 150)), ((40, 40), (7, 9))])
def test_the_chance_is_fishers(first, second):
    table = [[crashed, episodes - crashed] for crashed, episodes in (first, second)]
    expected = fisher_exact(table, alternative="greater").pvalue
    assert chance_of_as_many(Crashes(*first), Crashes(*second)) == pytest.approx(expected)


def test_an_env_that_is_flaky_under_every_config_does_not_decide_the_ranking():
    counts = np.random.default_rng(0).binomial(100, 0.03, 200).tolist()
    assert not any(crash_prone([Crashes(count, 100) for count in counts]))
    assert crash_prone([Crashes(count, 100) for count in (*counts, 25)])[-1]


def search(**options):
    """The fragile config is worse in every episode, but raises before it shows what the hard ones cost."""
    configs = [{"crash_at": 1, "easy": -2.0}, {"easy": -1.0}]
    config = plant().environment(env_config=tune.grid_search(configs))
    return tune.run("PPO", config=config, metric="episode_reward_mean", mode="max", **options)


def test_a_config_that_crashes_early_in_its_worst_episodes_does_not_win(capsys):
    found = search(stop={"training_iteration": 1})
    fragile, healthy = (trial.last_result for trial in found.trials)
    assert fragile["episode_reward_mean"] > healthy["episode_reward_mean"]
    assert "crash_at" not in found.best_config["env_config"]
    said = " ".join(capsys.readouterr().out.split())
    assert f"the env crashed in {fragile['num_faulty_episodes']} episodes" in said
    assert "but ranks behind" in said


def test_nor_does_it_set_the_bar_for_a_scheduler():
    found = search(scheduler=ASHAScheduler(max_t=3, grace_period=1, reduction_factor=2), verbose=0)
    assert found.trials[1].last_result["training_iteration"] == 3


def test_a_searcher_hears_the_worst_score_for_it():
    class InTurn(Searcher):
        def suggest(self, trial_id):
            return {"env_config": [{"easy": -1.0}, {"crash_at": 1, "easy": -2.0}][len(heard)]}

        def on_trial_complete(self, trial_id, result=None, error=False):
            heard.append(result["episode_reward_mean"])

    heard = []
    options = {"num_samples": 2, "max_concurrent_trials": 1, "stop": {"training_iteration": 1}, "verbose": 0}
    found = tune.run("PPO", config=plant(), search_alg=InTurn(), metric="episode_reward_mean", mode="max", **options)
    healthy, fragile = (trial.last_result["episode_reward_mean"] for trial in found.trials)
    assert heard == [healthy, healthy]
    assert fragile > healthy
