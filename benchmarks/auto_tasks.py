"""The envs that `covey auto` is developed on, each with a mark: a published score or a tuned rule.

`python benchmarks/auto_tasks.py` tunes the supply chain's rule again.
"""

import collections
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
ZOO = "RL Baselines3 Zoo"  # benchmark.md of DLR-RM/rl-baselines3-zoo: one run each, with a greedy policy


class Task(NamedTuple):
    """It has either a `score` or a `rule`. Envs and rules are given by name, so that only those in use are imported."""

    env: str
    source: str  # of the mark
    score: str | None = None  # with the digits that were published
    rule: str | None = None
    is_rule_given: bool = True  # if not, auto never sees it, and it plays the verdict's episodes afterwards
    constraints: tuple[str, ...] = ()


def showing(env_id, columns):
    env = gymnasium.make(env_id)
    space = gymnasium.spaces.Box(env.observation_space.low[columns], env.observation_space.high[columns])
    return TransformObservation(env, lambda observation: observation[columns], space)


def pendulum_without_velocity():
    return showing("Pendulum-v1", [0, 1])


def repeat_previous():
    from popgym.envs.repeat_previous import RepeatPreviousEasy

    return RepeatPreviousEasy()


def fetch_reach():
    import gymnasium_robotics

    gymnasium.register_envs(gymnasium_robotics)
    return gymnasium.make("FetchReach-v4")


LEFT, RIGHT, FORWARD, TOGGLE = 0, 1, 2, 5  # MiniGrid's actions
EMPTY, DOOR, GOAL, OPEN = 1, 4, 8, 0  # its kinds of cell, and a door's state
HEADINGS = (0, -1), (1, 0), (0, 1), (-1, 0)  # clockwise, from straight ahead


def next_door(observation):
    """Take the shortest way to the goal or a closed door, if one is in view. Otherwise go through a doorway, or turn.

    It sees only what a policy sees, and remembers nothing.
    """
    kinds, states = observation["image"][..., 0], observation["image"][..., 2]
    is_doorway = (kinds == DOOR) & (states == OPEN)
    is_target, is_free = (kinds == GOAL) | ((kinds == DOOR) & ~is_doorway), (kinds == EMPTY) | is_doorway
    start = 3, 6, 0  # the view has the agent at the middle of its near edge
    first_actions, queue = {start: None}, collections.deque([start])
    while queue:
        x, y, heading = pose = queue.popleft()
        first, ahead = first_actions[pose], (x + HEADINGS[heading][0], y + HEADINGS[heading][1])
        is_in_view = min(ahead) >= 0 and max(ahead) < len(kinds)
        if is_in_view and is_target[ahead]:
            if first is not None:
                return first
            return FORWARD if kinds[ahead] == GOAL else TOGGLE
        moves = [(FORWARD, (*ahead, heading))] if is_in_view and is_free[ahead] else []
        for action, reached in [*moves, (LEFT, (x, y, (heading - 1) % 4)), (RIGHT, (x, y, (heading + 1) % 4))]:
            if reached not in first_actions:
                first_actions[reached] = action if first is None else first
                queue.append(reached)
    return FORWARD if is_doorway[3, 5] else RIGHT


SUPPLY_CHAIN = "gym_invmgmt:GymInvMgmt/Serial-v0"


def base_stock(observation, levels=(120, 216, 226)):
    """Each of the three stages orders up to a level, for all the stock that is at it or nearer to the customer."""
    backlog, on_hand = observation[1], observation[2:5]
    on_the_way = observation[5:9].sum(), observation[9:13].sum(), 0
    return np.maximum(0, levels - (np.cumsum(on_hand + on_the_way) - backlog))


def tune_base_stock(episodes=30):
    """Move one level at a time, in ever smaller steps, while the mean return of the same episodes rises."""
    env = gymnasium.make(SUPPLY_CHAIN)

    def mean_return(levels):
        total = 0.0
        for seed in range(episodes):
            observation, is_over = env.reset(seed=seed)[0], False
            while not is_over:
                observation, reward, _, is_over, _ = env.step(base_stock(observation, levels))
                total += reward
        return total / episodes

    levels = np.array([100, 200, 220])  # the mean demand during each stage's lead times
    best = mean_return(levels)
    for size in (32, 8, 2):
        has_risen = True
        while has_risen:
            has_risen = False
            for move in ([1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1]):
                for tried in (levels + size * np.array(move), levels - size * np.array(move)):
                    score = mean_return(tried)
                    if score > best:
                        levels, best, has_risen = tried, score, True
    print(f"The levels {levels.tolist()} earn {best:.1f}.")


TASKS = {
    "repeat-previous": Task("auto_tasks:repeat_previous", "POPGym's PPO with a GRU, arXiv 2303.01859", "1.000"),
    "pendulum-no-velocity": Task("auto_tasks:pendulum_without_velocity", f"{ZOO}'s PPO with an LSTM", "-217.9"),
    # The Zoo's PPO scores 0 here, which is no mark. To copy the rule would leave nothing to explore.
    "multi-room": Task(
        "minigrid:MiniGrid-MultiRoom-N4-S5-v0",
        "a rule that walks to the next door",
        rule="auto_tasks:next_door",
        is_rule_given=False,
    ),
    "fetch-reach": Task("auto_tasks:fetch_reach", f"{ZOO}'s TQC with hindsight, on v1", "-1.66"),
    "dispatch": Task("dispatch:Dispatch", "its tuned rule", rule="dispatch:rule"),
    "pump-station": Task(
        "pump_station:PumpStation",
        "its tuned rule",
        rule="pump_station:trigger_levels",
        constraints=("sum(dry) <= 1", "sum(starts) <= 15"),
    ),
    "supply-chain": Task(SUPPLY_CHAIN, "a tuned base-stock rule", rule="auto_tasks:base_stock"),
    "hopper": Task("Hopper-v5", f"{ZOO}'s PPO, on v3", "2410"),
}

if __name__ == "__main__":
    tune_base_stock()
