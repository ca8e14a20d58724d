"""Unity3DEnv, on a stand-in for a game that is built from ML-Agents' own classes."""

import sys
import types

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete, Tuple
from support import tiny

from covey.common.errors import CoveyError
from covey.rllib.env.wrappers.unity3d_env import Unity3DEnv

base = pytest.importorskip("mlagents_envs.base_env")
errors = pytest.importorskip("mlagents_envs.exception")
STRIKER, GOALIE = "Striker?team=0", "Goalie?team=1"


def behavior(shapes, continuous, branches):
    sensors = [base.ObservationSpec(shape, (), base.ObservationType.DEFAULT, "") for shape in shapes]
    return base.BehaviorSpec(sensors, base.ActionSpec(continuous, branches))


class Game(base.BaseEnv):
    """Two strikers decide at every step, and are paid 1. Every third step ends their lives with 10 more.

    The goalie decides at every other step, and its team is paid its first choice.
    """

    behavior_specs = base.BehaviorMapping({STRIKER: behavior([(3,), (2,)], 2, ()), GOALIE: behavior([(4,)], 1, (3, 2))})

    def __init__(self, file_name, worker_id, base_port, seed, no_graphics, timeout_wait):
        self.port = base_port + worker_id
        if self.port in self.ports:
            raise errors.UnityWorkerInUseException(worker_id)
        self.ports.add(self.port)

    def reset(self):
        self.steps, self.actions = 0, {}

    def step(self):
        self.steps += 1

    def close(self):
        self.ports.remove(self.port)

    def set_actions(self, behavior_name, action):
        agents = len(self.get_steps(behavior_name)[0])
        spec = self.behavior_specs[behavior_name].action_spec
        self.actions[behavior_name] = spec._validate_action(action, agents, behavior_name)

    def set_action_for_agent(self, behavior_name, agent_id, action):
        raise NotImplementedError

    def get_steps(self, behavior_name):
        spec = self.behavior_specs[behavior_name]
        numbers = np.array([0, 1] if behavior_name == STRIKER else [2])
        zeros, ended = np.zeros(len(numbers), np.float32), base.TerminalSteps.empty(spec)

        def seen(value):
            return [np.full((len(numbers), *sensor.shape), value, np.float32) for sensor in spec.observation_specs]

        if behavior_name == GOALIE:
            if self.steps % 2:
                return base.DecisionSteps.empty(spec), ended
            paid = self.actions[GOALIE].discrete[:, 0] if self.steps else zeros
            return base.DecisionSteps(seen(0), zeros, numbers, None, zeros, paid), ended
        if self.steps and not self.steps % 3:
            ended = base.TerminalSteps(seen(-1), zeros + 10, zeros > 0, numbers, zeros, zeros)
        return base.DecisionSteps(seen(self.steps % 3), zeros + bool(self.steps), numbers, None, zeros, zeros), ended


@pytest.fixture(autouse=True)
def game(monkeypatch):
    monkeypatch.setattr(Game, "ports", set(), raising=False)
    monkeypatch.setitem(sys.modules, "mlagents_envs.environment", types.SimpleNamespace(UnityEnvironment=Game))


def test_steps_and_spaces_are_the_games():
    env = Unity3DEnv("soccer", episode_horizon=3)
    striker, goalie = f"{STRIKER}_1", f"{GOALIE}_2"
    assert list(env.reset()[0]) == [f"{STRIKER}_0", striker, goalie]
    assert env.get_observation_space(striker) == Tuple([Box(-np.inf, np.inf, (3,)), Box(-np.inf, np.inf, (2,))])
    assert env.get_action_space(goalie) == Tuple([Box(-1, 1, (1,)), MultiDiscrete([3, 2])])
    actions = {f"{STRIKER}_0": np.array([0.5, 0]), striker: np.array([0, -0.5]), goalie: ([0.25], [2, 1])}
    steps = [env.step(actions) for _ in range(4)]
    assert env.unity_env.actions[STRIKER].continuous.tolist() == [[0.5, 0], [0, -0.5]]
    assert [step[1].get(goalie) for step in steps] == [None, 2, None, 2]
    assert [(step[0][striker][0][0], step[1][striker]) for step in steps] == [(1, 1), (2, 1), (0, 11), (1, 1)]
    assert [step[3]["__all__"] for step in steps] == [False, False, False, True]


@pytest.mark.thorough
def test_it_trains_evaluates_and_resumes_with_a_port_for_each_game(local_mode):
    Game.ports.update(range(5005, 5050))
    policies, mapping = Unity3DEnv.get_policy_configs_for_game("SoccerStrikersVsGoalie")
    config = tiny(lambda config: Unity3DEnv("soccer", episode_horizon=5), no_done_at_end=True, evaluation_interval=1)
    algorithm = config.multi_agent(policies=policies, policy_mapping_fn=mapping).build()
    result = algorithm.train()
    assert result["policy_reward_mean"]["Striker"] == result["evaluation"]["policy_reward_mean"]["Striker"] == 26
    algorithm.restore(algorithm.save("saved"))
    assert algorithm.train()["episode_len_mean"] == 6
    assert algorithm.compute_single_action((np.zeros(3), np.zeros(2)), policy_id="Striker").shape == (2,)
    algorithm.stop()
    assert Game.ports == set(range(5005, 5050))


def test_the_editor_plays_one_env():
    Unity3DEnv()
    with pytest.raises(CoveyError, match="the editor plays one env at a time"):
        Unity3DEnv()
