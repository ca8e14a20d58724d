"""The report's episode and the fields that move a policy, against policies whose weights are set by hand."""

import copy
import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from in_process import invoke
from pettingzoo import ParallelEnv

import covey
from covey import nn
from covey.algorithms import PPO
from covey.evaluation import behaviour, episode_trace, players

pytestmark = pytest.mark.usefixtures("local_mode")
UNIT = spaces.Box(-1, 1, (3,))
ODD = "$a$ <b>"


class Noise(gymnasium.Env):
    """It observes draws from its space, always in the same array if that is a Box. It pays the action's first value."""

    def __init__(self, observed=UNIT, acted=None, length=40):
        self.observation_space, self.action_space = observed, acted or spaces.Discrete(2)
        self.length, self.array = length, None

    def observe(self):
        observation = self.observation_space.sample()
        if isinstance(observation, np.ndarray):
            self.array = observation if self.array is None else self.array
            self.array[...] = observation
            observation = self.array
        if isinstance(observation, dict) and "rows" in observation:
            observation["rows"] = np.float32(self.np_random.uniform(-1, 1, (self.np_random.integers(1, 4), 3)))
        return observation, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(10**6)))
        self.time = 0
        return self.observe()

    def step(self, action):
        self.time += 1
        observation, info = self.observe()
        info |= {ODD: self.time % 3, "alarm": float(self.time == 33), "fixed": 7}
        return observation, float(np.ravel(action)[0]), self.time == self.length, False, info


class Pair(ParallelEnv):
    """Two agents, each with a Noise of its own, and a mask in info that forbids the last of three actions."""

    possible_agents = ("north", "south")

    def __init__(self):
        fields = {"day": spaces.Discrete(4), "flat": spaces.Box(1, 1, ()), "stock": spaces.Box(-1, 1, (2,))}
        self.envs = {agent: Noise(spaces.Dict(copy.deepcopy(fields))) for agent in self.possible_agents}
        self.infos = {agent: {"action_mask": np.int8([1, 1, 0])} for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = np.random.default_rng(seed).integers(10**6, size=2).tolist()
        return {agent: self.envs[agent].reset(seed=seeds.pop())[0] for agent in self.agents}, self.infos

    def step(self, actions):
        steps = {agent: self.envs[agent].step(action) for agent, action in actions.items()}
        if steps["north"][2]:
            self.agents = []
        return *({agent: step[part] for agent, step in steps.items()} for part in range(4)), self.infos


def always(observation):
    return 1


@pytest.fixture
def fitted(monkeypatch):
    """An untrained run. Wherever it is evaluated, `edit` has first changed its policy's weights."""
    monkeypatch.setattr(behaviour, "INFLUENCE_SECONDS", 100)

    def fit(edit, env, **options):
        def edited(*arguments, stored_policy=players.stored_policy, **named):
            policy = stored_policy(*arguments, **named)
            edit({name.partition(".")[2]: one for name, one in policy.weights.items() if "value" not in name})
            return policy

        options = {"network": nn.MLP(8, activation="relu"), "normalize_observations": False} | options
        algorithm = PPO(envs=2, batch_steps=64, epochs=1, **options)
        run = covey.fit(algorithm, env, steps=64, seed=1, verbose=0)
        monkeypatch.setattr(players, "stored_policy", edited)
        return run

    return fit


def linear(inputs, output=1):
    """That output is the weighted sum of the inputs, by their columns, and every other output is 0."""

    def edit(weights):
        for weight in weights.values():
            weight[...] = 0
        for column, factor in inputs.items():
            weights["hidden0.weight"][:2, column] = factor, -factor
        weights["head.weight"][output, :2] = 1, -1

    return edit


def shares(found, kind="choice", policy=0):
    return {field["name"]: field[kind] for field in found.behaviour["influences"][policy]["fields"]}


def panel(found, name):
    return next(one for one in found.behaviour["episode"]["panels"] if one["name"] == name)


def by_step(spans):
    return [value for start, end, value in spans for _ in range(int(end - start))]


def test_the_episode_is_the_first_of_both_players(fitted):
    run = fitted(linear({1: 1}), Noise)
    found = run.evaluate(always, episodes=13, seed=5)
    env = Noise()
    seen = [env.reset(seed=5)[0][1], *(env.step(0)[0][1] for _ in range(39))]
    actions = [int(value > 0) for value in seen]
    assert by_step(panel(found, "action")["policy"]) == actions
    assert by_step(panel(found, "action")["baseline"]) == [1] * 40
    assert by_step(panel(found, "return so far")["policy"]) == np.cumsum(actions).tolist()
    assert by_step(panel(found, "observation[1]")["policy"]) == pytest.approx(seen, rel=1e-5)
    assert by_step(panel(found, ODD)["baseline"]) == [time % 3 for time in range(1, 41)]
    assert found.behaviour["episode"]["constant"] == ["fixed = 7"]
    # Two draws have different signs half of the time.
    assert shares(found) == {"observation[1]": pytest.approx(0.5, abs=0.07), "observation[0]": 0, "observation[2]": 0}

    page = run.report().read_text()
    assert "first of the evaluation&#39;s 13 episodes, with the seed 5" in page
    assert f"return: {sum(actions)} against 40" in page
    assert "$a$ &lt;b&gt;" in page
    assert ODD not in page

    run.evaluate(episodes=2, seed=70)  # which must not displace the comparison
    assert "with the seed 5" in run.report().read_text()
    invoke("eval", run.path, "--baseline", "random", "--episodes", "2", "--seed", "9")
    assert re.search('id="episode".*with the seed 9.*random play', run.report().read_text(), re.DOTALL)

    saved = json.loads((file := Path(run.path, "evaluation.json")).read_text())
    del saved["evaluation"]["behaviour"]
    file.write_text(json.dumps(saved))
    page = run.report().read_text()
    assert 'id="evaluation"' in page
    assert 'id="episode"' not in page


def test_a_continuous_action_moves_in_proportion_to_the_weights(fitted):
    run = fitted(linear({0: 0.3, 2: 0.1}, output=0), lambda: Noise(acted=spaces.Box(0, 50, (1,))))
    rng = np.random.default_rng(0)
    first, second = rng.uniform(-1, 1, (2, 100_000)) - rng.uniform(-1, 1, (2, 100_000))
    usual = np.abs(0.3 * first + 0.1 * second).mean()
    expected = {"observation[0]": 0.2 / usual, "observation[2]": 0.2 / 3 / usual, "observation[1]": 0}
    assert shares(run.evaluate(episodes=13), "amount") == pytest.approx(expected, rel=0.12)
    assert 'class="baseline"' not in (page := run.report().read_text())
    assert "how far the action moves" in page


def test_agents_fields_have_the_users_names_and_a_mask_is_kept(fitted):
    def edit(weights):
        linear({3: -1, 4: -1, 5: 1, 6: -1})(weights)  # the days, after the mask's three columns
        weights["head.bias"][2] = 9  # which would always win, but for the mask

    found = fitted(edit, Pair).evaluate("random", episodes=7)
    assert shares(found) == {
        "observation['day']": pytest.approx(2 * 0.25 * 0.75, abs=0.07),
        "observation['stock'][0]": 0,
        "observation['stock'][1]": 0,
    }
    assert found.behaviour["influences"][0]["constant"] == ["observation['flat']"]
    days = by_step(panel(found, "observation['day'] of north")["policy"])
    assert by_step(panel(found, "action of north")["policy"]) == [day == 2 for day in days]
    assert set(by_step(panel(found, "action of south")["baseline"])) == {0, 1}


def test_a_field_counts_that_only_an_earlier_frame_shows(fitted):
    found = fitted(linear({2: 1}), Noise, frames=3).evaluate(episodes=13)
    assert shares(found) == {"observation[2]": pytest.approx(0.5, abs=0.07), "observation[0]": 0, "observation[1]": 0}


def only_column(column, layers):
    def edit(weights):
        for name, weight in weights.items():
            if name in layers:
                weight[:, np.arange(weight.shape[1]) != column] = 0
            weight *= 0 if name.endswith("bias") else 3

    return edit


def moving(found, kind="choice"):
    return [name for name, share in shares(found, kind).items() if share]


def test_a_recurrent_policy(fitted):
    run = fitted(only_column(1, ["hidden0.weight"]), lambda: Noise(acted=spaces.Box(-1, 1, (1,))), memory=8)
    assert moving(run.evaluate(episodes=3), "amount") == ["observation[1]"]


def test_a_column_of_a_list(fitted):
    observed = spaces.Dict({"rows": spaces.Sequence(UNIT, stack=True)})
    edit = only_column(2, ["sets.rows0.first.weight"])
    run = fitted(edit, lambda: Noise(observed, spaces.Discrete(3)), network=nn.Sets(picks="rows"))
    found = run.evaluate(episodes=3)
    assert len(shares(found)) == 3
    assert moving(found) == ["[2] of each row of observation['rows']"]


@pytest.mark.thorough
def test_an_image_is_one_field(fitted):
    observed = spaces.Dict({"camera": spaces.Box(0, 255, (16, 16, 3), np.uint8), "dial": spaces.Discrete(2)})
    run = fitted(lambda weights: None, lambda: Noise(observed, spaces.Box(-1, 1, (1,))), network=PPO().network)
    assert sorted(moving(run.evaluate(episodes=1), "amount")) == ["observation['camera']", "observation['dial']"]


def test_a_long_episode_is_thinned_without_losing_a_rare_event(fitted, monkeypatch):
    monkeypatch.setattr(episode_trace, "MOST_MOMENTS", 20)
    found = fitted(linear({1: 1}), lambda: Noise(length=600)).evaluate(episodes=1)
    assert found.behaviour["episode"]["is_thinned"]
    assert max(len(one["policy"]) for one in found.behaviour["episode"]["panels"]) <= 20
    assert sum(by_step(panel(found, "alarm")["policy"])) == pytest.approx(1)
    assert panel(found, "return so far")["policy"][-1][1:] == (600, found.episodes[0]["return"])


def test_too_few_decisions_are_said_to_be(fitted):
    run = fitted(linear({1: 1}), lambda: Noise(length=1))
    assert not shares(run.evaluate(always, episodes=3))
    assert "too few to tell" in run.report().read_text()
