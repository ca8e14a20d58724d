"""Who plays which agent in an evaluation, and whose return is judged."""

import dataclasses
import functools

import numpy as np
import pyarrow.parquet
import pytest
from gymnasium.spaces import Box, Discrete
from in_process import invoke
from support import tiny

import covey
from covey import ConfigError
from covey.evaluation.casting import Casting
from covey.rl.checkpoint import read_checkpoint
from covey.rl.iteration import OTHERS
from covey.rllib.env import MultiAgentEnv


class Bids(MultiAgentEnv):
    """In one step, each agent wins its own action less the mean of the others'. The first `present` take part."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(10)

    def __init__(self, config):
        super().__init__()
        self.possible_agents, self.present = config.get("agents", ["a", "b"]), config.get("present")

    def reset(self, *, seed=None, options=None):
        self.agents = self.possible_agents[: self.present]
        return dict.fromkeys(self.agents, np.ones(1, "f")), {}

    def step(self, actions):
        total, others = sum(actions.values()), len(actions) - 1
        rewards = {agent: float(bid - (total - bid) / others) for agent, bid in actions.items()}
        infos = {agent: {"bid": bid} for agent, bid in actions.items()}
        return {}, rewards, {"__all__": True}, {"__all__": False}, infos


def two(observation):
    return 2


def nine(observation):
    return 9


def alternating(agent, episode):
    return "me" if (episode.episode_id + (agent == "a")) % 2 else "rival"


def saved(**options):
    algorithm = tiny(Bids, train_batch_size=16, sgd_minibatch_size=8, **options).build()
    algorithm.train()
    return algorithm.save()


def bid_of(path, policy="me"):
    return int(covey.load_policy(path, policy_id=policy).act([1.0]))


@pytest.mark.parametrize(
    "mapping", [{"a": "me", "b": "rival"}, alternating, lambda a, episode: alternating(a, episode)]
)
def test_the_rule_of_training_is_the_opponent_and_its_return_is_not_counted(mapping):
    path = saved(policies={"me": {}, "rival": two}, policy_mapping_fn=mapping)
    found = covey.evaluate(path, nine, episodes=8)
    assert [row["return"] for row in found.episodes] == [bid_of(path) - 2] * 8
    assert [row["return"] for row in found.baseline_episodes] == [9 - 2] * 8
    assert "those of me alone" in str(found)


@pytest.mark.parametrize("rule", [functools.partial(two), lambda observation: 2])
def test_a_rule_that_is_not_at_hand_is_asked_for(rule):
    path = saved(policies={"me": {}, "rival": rule}, policy_mapping_fn={"a": "me", "b": "rival"})
    with pytest.raises(ConfigError, match=r"trained with the script 'rival'.*opponent=\{'rival': function\}"):
        covey.evaluate(path, env=Bids)
    for opponent in (two, {"rival": two}):
        assert covey.evaluate(path, env=Bids, episodes=2, opponent=opponent).means["return"].value == bid_of(path) - 2
    with pytest.raises(ConfigError, match="no script of that name"):
        covey.evaluate(path, env=Bids, opponent={"me": two})


def test_the_mapping_that_training_evaluated_under_holds():
    evaluation = {"policy_mapping_fn": {"a": "me", "b": "rival"}}
    path = saved(policies={"me": {}, "rival": nine}, policy_mapping_fn={"*": "me"}, evaluation_config=evaluation)
    assert covey.evaluate(path, episodes=2).means["return"].value == bid_of(path) - 9


def test_a_baseline_does_not_replace_a_frozen_opponent():
    path = saved(policies=["me", "old"], policy_mapping_fn={"a": "me", "b": "old"}, policies_to_train=["me"])
    assert covey.evaluate(path, nine, episodes=2).baseline_means["return"].value == 9 - bid_of(path, "old")


def test_a_checkpoint_as_the_baseline_plays_its_network_also_in_a_seat_that_its_script_had():
    path = saved(policies={"me": {}, "rival": two}, policy_mapping_fn={"a": "me", "b": "rival"})
    other = saved(policies={"old": {}, "rule": nine}, policy_mapping_fn={"a": "rule", "b": "old"}, seed=1)
    assert covey.evaluate(path, other, episodes=1).baseline_episodes[0]["a/bid"] == bid_of(other, "old") != 9


def test_episodes_without_the_chosen_policy_are_not_its_games():
    path = saved(env_config={"agents": list("abcd")}, self_play={"games": 4})
    found = covey.evaluate(path, episodes=8, opponent=nine, env_config={"present": 2})
    assert [row["return"] for row in found.episodes] == [bid_of(path, None) - 9] * 4
    assert "no seat in 4 other episodes" in found.verdict


TEAMS = [f"{team}_{number}" for number in range(60) for team in ("red", "blue")]


def test_each_of_over_100_agents_gets_its_own_policy():
    options = {"env_config": {"agents": TEAMS}, "policy_mapping_fn": lambda agent: agent.split("_")[0]}
    algorithm = tiny(Bids, train_batch_size=8, sgd_minibatch_size=8, **options).build()
    algorithm.train()
    bids, weights = {"red": 3, "blue": 7}, algorithm.get_weights()
    for team, bid in bids.items():
        (output_bias,) = (array for array in weights[team].values() if array.shape == (10,))
        output_bias[bid] = 100
    algorithm.set_weights(weights)
    path = algorithm.save()
    (row,) = covey.evaluate(path, episodes=1).episodes
    assert {agent: row[f"{agent}/bid"] for agent in TEAMS} == {agent: bids[agent.split("_")[0]] for agent in TEAMS}

    settings = "--env-config", f"agents={TEAMS}", "--episodes", 1
    invoke("record", f"{__name__}:Bids", *settings, "--policy", path, "--out", "data")
    table = pyarrow.parquet.read_table("data").to_pydict()
    recorded = {agent: action[0] for agent, action in zip(table["agent_id"], table["action"], strict=True) if action}
    assert recorded == {agent: row[f"{agent}/bid"] for agent in TEAMS}


@pytest.mark.parametrize("mapping", [{"red_*": "red", "blue_*": "blue"}, lambda agent: agent.split("_")[0]])
def test_an_agent_that_the_checkpoint_does_not_list_follows_the_mapping_or_is_refused(mapping):
    stored = read_checkpoint(saved(env_config={"agents": TEAMS[:2]}, policy_mapping_fn=mapping))
    seats = {name: steps | {OTHERS: 5} for name, steps in stored.seats.items()}
    casting = Casting(dataclasses.replace(stored, state=stored.state | {"seats": seats}))
    if callable(mapping):
        with pytest.raises(ConfigError, match="does not say which policy plays the agent 'blue_7'"):
            casting.policy_for("blue_7", None, TEAMS)
    else:
        assert [casting.policy_for(agent, None, TEAMS) for agent in ("blue_7", "red_7")] == ["blue", "red"]
