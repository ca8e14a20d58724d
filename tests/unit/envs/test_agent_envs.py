"""Each kind of env with several agents, and what `covey check` says of it."""

import numpy as np
import pytest
from gymnasium import spaces
from in_process import invoke
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from support import comparable, tiny
from toy_agents import PAIR, Cues, Nim, Steady

import covey
from covey.cli.check import _examine
from covey.envs.source import EnvContext, find_env
from covey.rllib.env import MultiAgentEnv, ParallelPettingZooEnv, PettingZooEnv
from covey.rllib.env.multi_agent_env import make_multi_agent
from covey.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole

pytestmark = pytest.mark.usefixtures("local_mode")


def result_of(env, **options):
    return tiny(env, num_workers=0, recreate_failed_workers=False, **options).build().train()


class Old(MultiAgentEnv):
    """Four values from step, and no seed."""

    observation_space, action_space = PAIR, spaces.Discrete(2)

    def reset(self):
        self.time = 0
        return {agent: np.array([agent, 1], np.float32) for agent in (1, 2)}

    def step(self, actions):
        self.time += 1
        seen, is_over = {agent: np.array([agent, 1], np.float32) for agent in actions}, self.time == 5
        infos = {agent: {"TimeLimit.truncated": is_over} for agent in actions}
        return seen, {1: 1, 2: np.float32(2)}, dict.fromkeys([1, 2, "__all__"], is_over), infos


class InOneDict(Old):
    observation_space = spaces.Dict({1: PAIR, 2: PAIR})
    action_space = spaces.Dict({1: spaces.Discrete(2), 2: spaces.Discrete(2)})


class ByAgent(Old):
    observation_space = action_space = None

    def __init__(self):
        self.observation_spaces, self.action_spaces = dict(InOneDict.observation_space), dict(InOneDict.action_space)
        self.num_agents = 2


@pytest.mark.parametrize("env", [Old, InOneDict, ByAgent, lambda config: ParallelPettingZooEnv(Steady())])
def test_every_generation_gives_the_same_run(env):
    assert comparable(result_of(env)) == comparable(result_of(Steady))


def test_a_turn_based_env_gives_the_same_run_with_and_without_its_wrapper():
    assert comparable(result_of(lambda config: PettingZooEnv(Nim()))) == comparable(result_of(Nim))


@pytest.mark.parametrize("make", [simple_spread_v4.parallel_env, simple_spread_v4.env])
def test_returns_are_those_of_pettingzoos_own_loop(make):
    env, expected = simple_spread_v4.parallel_env(), 0.0
    env.reset(seed=3)
    while env.agents:
        expected += sum(env.step(dict.fromkeys(env.agents, 1))[1].values())
    adapted, total, is_over = find_env(make).make(EnvContext()), 0.0, False
    observations, _ = adapted.reset(3)
    while not is_over:
        observations, rewards, terminated, truncated, _ = adapted.step(dict.fromkeys(observations, 1))
        total, is_over = total + sum(rewards.values()), terminated["__all__"] or truncated["__all__"]
    assert truncated["__all__"]
    assert total == pytest.approx(expected)


@pytest.mark.parametrize(
    ("env", "options", "length"),
    [
        ("mpe2.simple_spread_v4", {"env_config": {"max_cycles": 4}}, 4),
        ("mpe2.simple_spread_v4:env", {"env_config": {"max_cycles": 4}}, 12),
        ("mpe2.simple_spread_v4.env", {"horizon": 5}, 5),
        (simple_speaker_listener_v4, {"policy_mapping_fn": "agent_id", "centralized_critic": True}, 25),
        ("pettingzoo.classic.rps_v2", {"env_config": {"max_cycles": 3}}, 3),
    ],
)
def test_pettingzoos_envs_are_taken_as_they_are(env, options, length, capsys):
    assert result_of(env, **options)["episode_len_mean"] == length
    assert "final observation" not in capsys.readouterr().err


def test_tic_tac_toe_is_played_within_its_mask():
    result = result_of("pettingzoo.classic.tictactoe_v3")
    assert set(result["hist_stats"]["episode_reward"]) == {0}  # an illegal move would make it -1
    assert min(result["hist_stats"]["episode_lengths"]) >= 5


def test_copies_of_an_env_differ_end_by_themselves_and_resume(capsys):
    config = tiny(MultiAgentCartPole, env_config={"num_agents": 3}, num_workers=0)
    algorithm, resumed = config.build(), config.build()
    result = algorithm.train()
    assert result["hist_stats"]["episode_lengths"][0] == max(result["hist_stats"]["policy_default_policy_reward"][:3])
    resumed.restore(algorithm.save())
    assert comparable(resumed.train()) == comparable(algorithm.train())
    assert "could not be restored" not in capsys.readouterr().err
    first = make_multi_agent("Pendulum-v1")({"num_agents": 2}).reset(seed=0)[0]
    assert (first[0] != first[1]).any()
    assert result_of(make_multi_agent("Pendulum-v1"), train_batch_size=200)["episode_len_mean"] == 200


def test_a_group_is_one_agent_with_the_summed_reward():
    def make(config):
        return ParallelPettingZooEnv(Steady(agents=3)).with_agent_groups({"pair": [1, 2]})

    algorithm = tiny(make, policy_mapping_fn="agent_id", num_workers=0).build()
    assert algorithm.train()["policy_reward_mean"] == {"pair": 15, "3": 15}
    assert algorithm.get_policy("pair").observation_space == spaces.Tuple([PAIR, PAIR])
    grouped = result_of(lambda config: MultiAgentCartPole({"num_agents": 2}).with_agent_groups({"both": [0, 1]}))
    assert grouped["episode_len_mean"] < grouped["episode_reward_mean"] < 2 * grouped["episode_len_mean"]


def test_the_wrappers_spaces_serve_old_scripts_and_new():
    env = ParallelPettingZooEnv(Steady())
    assert (env.observation_space[1], env.observation_space.shape, env.action_space.n) == (PAIR, (2,), 2)
    assert env.get_agent_ids() == {1, 2}
    with pytest.raises(covey.ConfigError, match="Use ParallelPettingZooEnv"):
        PettingZooEnv(Steady())


class Flawed(Cues):
    def step(self, actions):
        returned = list(super().step(actions))
        if self.time == 2:
            self.config["flaw"](returned)
        return tuple(returned)


FLAWS = [
    (lambda step: step[0].update(right=np.zeros(3)), r"step 2 .*agent 'right', observation has shape \(3,\)"),
    (lambda step: step[0].update(right=np.array([0, np.nan])), r"step 2 .*agent 'right', observation\[1\] is nan"),
    (lambda step: step[1].update(left=np.nan), r"step 2 .*agent 'left', reward is nan"),
    (lambda step: step[1].update(__all__=1), "'__all__' is no agent"),
    (lambda step: (step[2].clear(), step[3].clear()), "step 1 .*lack the key '__all__'"),
    (lambda step: step.__setitem__(1, 0.5), "0.5 as its rewards, instead of a dict by agent"),
    (lambda step: step[4]["left"].update(action_mask=[1, 0]), "agent 'left', info has an 'action_mask', but had none"),
]


@pytest.mark.parametrize(("flaw", "message"), FLAWS)
def test_training_and_the_check_name_the_agent_and_the_step(flaw, message):
    env_config = {"delay": 3, "flaw": flaw}
    with pytest.raises(covey.EnvError, match=message):
        result_of(Flawed, env_config=env_config)
    with pytest.raises(covey.EnvError, match=message):
        _examine(find_env(Flawed, env_config), 1, 60)


def test_the_check_describes_the_agents(local_mode):
    assert "under an action mask in info" in dict(_examine(find_env(Nim), 0.1, 60).lines)["Acts"]
    said = " ".join(invoke("check", "mpe2.simple_speaker_listener_v4", "--seconds", 0.2).split())
    assert all(part in said for part in ("2 act at once", "listener_0: mean return", "2 kinds of agent", "14 numbers"))
