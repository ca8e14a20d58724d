"""No episode, seat or value is left out of a figure in silence, and many agents cost no more than their number."""

import math
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import small, tiny, trained

import covey
from covey import tune
from covey.rl.checkpoint import read_checkpoint
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.env import MultiAgentEnv, make_multi_agent
from covey.search.ranking import score

pytestmark = pytest.mark.usefixtures("local_mode")
SEEN = np.ones(1, np.float32)


class Turns(gymnasium.Env):
    """Episodes take turns at the two config["lengths"]. Each step costs 1, and lateness is NaN at the third."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, config):
        self.config, self.episodes = config, -1

    def reset(self, *, seed=None, options=None):
        self.time, self.episodes = 0, 0 if seed is not None else self.episodes + 1
        return SEEN, {}

    def step(self, action):
        self.time += 1
        length = self.config["lengths"][self.episodes % 2]
        info = {"lateness": math.nan if self.time == 3 else 1.0}
        return SEEN, self.config.get("reward", -1.0), self.time == length, False, info


def turns(env=Turns, lengths=(2, 30), **options):
    return tiny(env, env_config={"lengths": lengths}, num_workers=0, isolate_workers=False, **options)


def test_an_evaluation_by_steps_finishes_its_last_episode():
    algorithm = turns(evaluation_duration=10, evaluation_duration_unit="timesteps").build()
    assert algorithm.evaluate()["hist_stats"]["episode_lengths"] == [2, 30]


def run_and_read(config, metric, capsys):
    found = tune.run("PPO", config=config, metric=metric, mode="max", stop={"training_iteration": 1})
    return found.trials[0].last_result, " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("env", [Turns, make_multi_agent(Turns)])
def test_episodes_that_evaluation_cuts_are_counted(env, capsys):
    config = turns(env, (30, 30), evaluation_interval=1, evaluation_max_episode_steps=20)
    result, said = run_and_read(config, "evaluation/episode_reward_mean", capsys)
    assert (result["num_cut_episodes"], result["evaluation"]["num_cut_episodes"]) == (0, 10)
    assert "10 of the 10 episodes behind the best score had not ended" in said


@pytest.mark.parametrize("reduction", ["mean", "sum", "min", "max"])
def test_nan_in_info_is_not_passed_over(reduction):
    (result,) = trained(turns(info_metrics={"lateness": reduction}), 1)[1]
    assert all(math.isnan(result["custom_metrics"][f"lateness_{figure}"]) for figure in ("mean", "min", "max"))


def test_episodes_for_which_a_callback_has_no_value_are_counted(capsys):
    class OnlyShort(DefaultCallbacks):
        def on_episode_end(self, *, episode, **kwargs):
            episode.custom_metrics["speed"] = 1.0 if len(episode) == 2 else math.nan

    result, said = run_and_read(turns(callbacks=OnlyShort), "custom_metrics/speed_mean", capsys)
    assert (result["custom_metrics"]["speed_mean"], result["num_episodes_without"]) == (1, {"speed": 4})
    assert "4 of the 8 episodes behind the best score have no value for speed" in said


def test_an_evaluation_env_with_other_action_bounds_is_refused():
    class Dial(Turns):
        def __init__(self, config):
            super().__init__(config)
            self.action_space = Box(0, config.get("most", 1), (1,))

    algorithm = turns(Dial, evaluation_config={"env_config": {"most": 10}}).build()
    with pytest.raises(covey.EnvError, match="would be stretched"):
        algorithm.evaluate()


def test_an_average_over_iterations_passes_over_nan_only_at_the_start():
    assert score([math.nan, 1, 3], "max", "avg") == 2
    assert math.isnan(score([1, 3, math.nan], "max", "last-5-avg"))
    assert score([1, 3, math.nan], "max", "all") == 3


@pytest.mark.parametrize("reward", [(1.0, 2.0), {"red": 1.0}, np.ones(2)])
def test_several_rewards_point_to_several_agents_and_to_their_sum(reward):
    with pytest.raises(covey.EnvError, match=r"not a single number.*docs/multi-agent\.md.*weighted sum"):
        trained(turns().environment(env_config={"lengths": (2, 2), "reward": reward}), 1)


class Bid(MultiAgentEnv):
    """Two of the possible agents play each game, and the higher action wins."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)
    possible_agents = tuple("abcd")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return dict.fromkeys(self.np_random.permutation(self.possible_agents)[:2].tolist(), SEEN), {}

    def step(self, actions):
        first, second = actions
        lead = float(actions[first] - actions[second])
        return {}, {first: lead, second: -lead}, {"__all__": True}, {}, {}


@pytest.mark.thorough
def test_self_play_rates_only_games_in_which_the_policy_has_a_seat():
    config = tiny(Bid, num_workers=0, lr=0.03).multi_agent(self_play={"games": 200})
    rated = trained(config, 3)[1][-1]["self_play"]
    assert (rated["loss_rate"], rated["games"]) == (0, 200)
    assert rated["win_rate"] == pytest.approx(0.5, abs=0.12)


class Jobs(MultiAgentEnv):
    """At each step an agent joins, and acts once. It then leaves, or with config["waits"] stays to the end."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, config):
        self.config = config

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"job_0": SEEN}, {}

    def step(self, actions):
        self.time += 1
        done = dict.fromkeys(actions, not self.config.get("waits")) | {"__all__": self.time == self.config["length"]}
        return {f"job_{self.time}": SEEN}, dict.fromkeys(actions, 1.0), done, {}, {}


def lines_run(function):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(("name", "waits"), [("PPO", False), ("DQN", True)])
def test_agents_that_come_and_go_cost_in_proportion(name, waits):
    def cost(length):
        steps = {"train_batch_size": length} if name == "PPO" else {"timesteps_per_iteration": length}
        options = {"env_config": {"length": length, "waits": waits}, "num_workers": 0, "info_metrics": True}
        algorithm = small(name, env=Jobs, **options, **steps).build()
        algorithm.train()
        return lines_run(algorithm.train)

    assert cost(512) < 4.4 * cost(128)


def test_a_checkpoint_knows_the_policy_of_every_agent():
    mapping = {"job_*[02468]": "even", "*": "odd"}
    config = tiny(Jobs, env_config={"length": 300}, num_workers=0, train_batch_size=300)
    algorithm = config.multi_agent(policies=["even", "odd"], policy_mapping_fn=mapping).build()
    assert len(algorithm.train()["num_agent_steps_sampled_lifetime"]) == 100
    seats = read_checkpoint(algorithm.save()).seats
    assert list(seats["odd"]) == [f"job_{number}" for number in range(1, 300, 2)]
