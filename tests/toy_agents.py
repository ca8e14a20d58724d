"""Small envs of several agents."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from covey.rllib.env import MultiAgentEnv

PAIR = spaces.Box(-1e6, 1e6, (2,), np.float32)


def actions_of(config):
    return spaces.Box(0, 1, (), np.float32) if config.get("continuous") else spaces.Discrete(2)


class Told(MultiAgentEnv):
    """It plays config["steps"]: who observes, the rewards, and who is terminated and truncated, with "*" for all.

    An agent observes the step's number and its own letter's.
    """

    observation_space, action_space = PAIR, spaces.Discrete(2)

    def __init__(self, config):
        self.first, self.steps, self.asked = config["first"], config["steps"], []

    def observe(self, agents):
        return {agent: np.array([self.time, ord(agent) - ord("A")], np.float32) for agent in agents}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(self.first), {}

    def step(self, actions):
        self.asked.append("".join(actions))
        observers, rewards, *ends = (*self.steps[self.time], "", "")[:4]
        self.time += 1
        flags = [{"__all__": "*" in end} | dict.fromkeys(end.strip("*"), True) for end in ends]
        return self.observe(observers), rewards, *flags, {}


class Crowd(MultiAgentEnv):
    """Agents take turns at random, join, leave, and are paid while they wait. They are kept in a set.

    `ledger` gets each transition: by the number that was observed, the reward, the ending and the next number.
    """

    observation_space = PAIR

    def __init__(self, config):
        self.action_space, self.possible_agents = actions_of(config), ["ann", "bob", "cy", "dee"]
        self.ledger, self.numbers = {}, iter(range(1 + 10**5 * config.vector_index, 10**6))
        self.is_numbered, self.fails_at = config.get("numbered"), config.get("fails_at")
        super().__init__()

    def look(self, agent):
        number = next(self.numbers) if self.is_numbered else self.np_random.random()
        if agent in self.open:
            self.ledger[self.open.pop(agent)][2] = number
        self.shown[agent] = number
        return np.array([number, self.possible_agents.index(agent)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.present, self.open, self.shown = 0, {"ann", "bob"}, {}, {}
        seen = {agent: self.look(agent) for agent in sorted(self.present)}
        return {agent: seen[agent] for agent in self.present}, {}

    def step(self, actions):
        self.time += 1
        if self.time == self.fails_at and self.np_random.random() < 0.1:
            raise RuntimeError("it broke")
        draw, seen, rewards, ends = self.np_random.random, {}, {}, ({}, {})
        for agent in actions:
            self.open[agent], self.ledger[self.shown[agent]] = self.shown[agent], [0.0, None, None]
        is_last = self.time == 13
        for agent in self.possible_agents:
            if agent not in self.present:
                if draw() < 0.2 and not is_last:
                    self.present.add(agent)
                    seen[agent] = self.look(agent)
                continue
            rewards[agent] = float(actions.get(agent, 0)) + round(draw(), 2)
            entry = self.ledger[self.open[agent]]
            entry[0] += rewards[agent]
            if draw() < 0.1:
                entry[1], ends[0][agent] = "terminated", True
                self.present.remove(agent)
                del self.open[agent]
            elif is_last or draw() < 0.05:
                entry[1], ends[1][agent], seen[agent] = "truncated", True, self.look(agent)
                self.present.remove(agent)
            elif draw() < 0.6:
                seen[agent] = self.look(agent)
        in_any_order = {agent: seen[agent] for agent in set(seen)}
        return in_any_order, rewards, ends[0] | {"__all__": False}, ends[1] | {"__all__": is_last}, {}


class Cues(MultiAgentEnv):
    """Each agent sees a cue of its own, and after config["delay"] steps is paid for repeating it.

    With config["contrary"], "right" is paid for the opposite.
    """

    observation_space = PAIR

    def __init__(self, config):
        self.action_space, self.config, self._agent_ids = actions_of(config), config, {"left", "right"}
        super().__init__()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues, self.time = {agent: int(self.np_random.integers(2)) for agent in self.agents}, 0
        return {agent: np.array([2 * cue - 1, 0], np.float32) for agent, cue in self.cues.items()}, {}

    def step(self, actions):
        self.time += 1
        is_over = self.time > self.config.get("delay", 0)
        wanted = self.cues | ({"right": 1 - self.cues["right"]} if self.config.get("contrary") else {})
        rewards = {agent: (1 - abs(float(actions[agent]) - wanted[agent])) if is_over else 0 for agent in actions}
        seen = dict.fromkeys(actions, np.array([0, self.time], np.float32))
        return seen, rewards, {"__all__": is_over}, {"__all__": False}, {agent: {"tries": 1} for agent in actions}


class Steady(ParallelEnv):
    """Agent n earns n a step. On its last step it empties `agents`, and it knows no "__all__"."""

    def __init__(self, length=5, truncates=True, continuous=False, agents=2):
        self.length, self.truncates, self.possible_agents = length, truncates, list(range(1, agents + 1))
        self._actions = actions_of({"continuous": continuous})

    def observation_space(self, agent):
        return PAIR

    def action_space(self, agent):
        return self._actions

    def observe(self):
        return {agent: np.array([agent, 1], np.float32) for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        seen, is_last = self.observe(), self.time == self.length
        ends = [dict.fromkeys(self.agents, is_last and kind == self.truncates) for kind in (False, True)]
        self.agents = [] if is_last else self.agents
        return seen, {agent: agent for agent in actions}, *ends, {agent: {} for agent in actions}


class Nim(AECEnv):
    """Take one or two of seven sticks; whoever takes the last wins. The mask is in info. The first player can win."""

    def __init__(self):
        self.possible_agents = ["first", "second"]

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return self.sticks

    def _tell(self):
        self.infos = {agent: {"action_mask": np.array([0, 1, self.sticks > 1], np.int8)} for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.sticks = list(self.possible_agents), "first", 7
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self._tell()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        if not self.infos[agent]["action_mask"][action]:
            raise SystemError("a masked action")
        self.sticks -= int(action)
        self.agent_selection = "second" if agent == "first" else "first"
        self._tell()
        if not self.sticks:
            self.rewards = {agent: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def perfect_nim(observation):
    return int(observation) % 3 or 1


class Unlike(MultiAgentEnv):
    """Its agents differ in both spaces. Each is paid its action's size."""

    def __init__(self, config=None):
        self.observation_spaces = {"eye": spaces.Discrete(3), "hand": PAIR}
        self.action_spaces = {"eye": spaces.Discrete(4), "hand": spaces.Box(-3, 3, (2,), np.float32)}
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return {"eye": 1, "hand": np.zeros(2, np.float32)}, {}

    def step(self, actions):
        assert all(self.action_spaces[agent].contains(action) for agent, action in actions.items())
        rewards = {agent: float(np.sum(action)) for agent, action in actions.items()}
        return self.reset()[0], rewards, {"__all__": True}, {}, {}


class Secret(MultiAgentEnv):
    """The reward is a number that only the other agent sees, and that state() shows if config["state"] is set."""

    observation_space, action_space, possible_agents = PAIR, spaces.Discrete(2), ("A", "B")

    def __init__(self, config):
        if config.get("state"):
            self.state = lambda: 100 + 10 * self.secrets
        self.scale = 0 if config.get("state") else 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secrets = self.np_random.normal(size=2)
        return {a: np.array([self.scale * self.secrets[at], at], np.float32) for at, a in enumerate("AB")}, {}

    def step(self, actions):
        return {}, {"A": self.secrets[1], "B": self.secrets[0]}, {"__all__": True}, {}, {}
