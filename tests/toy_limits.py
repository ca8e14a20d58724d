"""Envs with costs, whose best policy within a limit is known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from toy_envs import Toy

STEPS = 4


def best_return(spent):
    """Of a `Shop` episode that buys so many offers on average. It takes those above the worth `1 - spent / STEPS`."""
    return STEPS * (1 - (1 - spent / STEPS) ** 2) / 2


class Shop(Toy):
    """Each step offers something of a worth between 0 and 1, which it shows. Buying it pays that, and costs 1.

    Its info tells of the same purchases in many ways. With "continuous", any share of an offer can be bought. With
    "masked", there is a third action, which is never allowed. With "hidden", the worth is shown a step ahead.
    """

    def __init__(self, config=None):
        super().__init__({"length": STEPS} | (config or {}))
        if self.config.get("continuous"):
            self.action_space = spaces.Box(0, 1, (1,), np.float32)
        if self.config.get("masked"):
            self.action_space = spaces.Discrete(3)
            self.observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(3), "offer": Toy.observation_space})

    def observe(self):
        if not self.t:
            self.spent, self.coming = 0.0, 0.0 if self.config.get("hidden") else self.np_random.random()
        self.worth, self.coming = self.coming, self.np_random.random()
        seen = np.float32([self.coming if self.config.get("hidden") else self.worth, self.t / self.config["length"]])
        return {"action_mask": np.int8([1, 1, 0]), "offer": seen} if self.config.get("masked") else seen

    def step(self, action):
        bought, worth = float(np.ravel(action)[0]), self.worth
        assert bought <= 1
        self.spent += bought
        observation, _, terminated, truncated, _ = super().step(action)
        info = {"cost": self.config.get("scale", 1.0) * bought, "spent": self.spent, "left": 300 - self.spent}
        info |= {"junk": bought * (worth < 0.5), "dear": bought * (worth > 0.9)}
        if terminated or truncated:
            info |= {"bill": self.spent, "has_bought": self.spent > 0.5}
        return observation, bought * worth, terminated, truncated, info


class Shoppers(ParallelEnv):
    """Two agents in a `Shop` each, for half as many steps."""

    def __init__(self):
        self.metadata = {"name": "shoppers"}
        self.possible_agents = ["left", "right"]
        self.shops = {agent: Shop({"length": STEPS // 2}) for agent in self.possible_agents}

    def observation_space(self, agent):
        return Shop.observation_space

    def action_space(self, agent):
        return Shop.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        seen = {agent: shop.reset(seed=int(self.rng.integers(2**31)))[0] for agent, shop in self.shops.items()}
        return seen, {agent: {} for agent in seen}

    def step(self, actions):
        outcomes = {agent: self.shops[agent].step(action) for agent, action in actions.items()}
        parts = [{agent: outcome[at] for agent, outcome in outcomes.items()} for at in range(5)]
        self.agents = [] if parts[2]["left"] else self.agents
        return tuple(parts)
