"""How often the checks of random play raise a false alarm, and whether they find a hidden state.

Usage: python benchmarks/diagnoses.py [GROUP ...] [--steps 20000]. It needs Box2D, mujoco, minigrid, mpe2, pettingzoo
and popgym. The thresholds were chosen on the groups `healthy` and `hidden`, and `held-out` played no part in that.
"""

import argparse
import time

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

from covey.diagnosis.env_symptoms import env_symptoms
from covey.diagnosis.hidden_state import hidden_state
from covey.diagnosis.transcript import random_transcript
from covey.envs.source import find_env


def showing(env_id, columns):
    env = gymnasium.make(env_id)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (len(columns),), env.observation_space.dtype)
    return TransformObservation(env, lambda observation: observation[columns], space)


def whole_grid(env_id):
    from minigrid.wrappers import FullyObsWrapper

    return FullyObsWrapper(gymnasium.make(env_id))


def by_id(*names):
    return {name.rpartition(".")[2]: name for name in names}


HEALTHY = {
    **by_id("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"),
    **by_id("FrozenLake-v1", "Taxi-v4", "Blackjack-v1", "Hopper-v5", "HalfCheetah-v5", "Humanoid-v5"),
    **by_id("Pusher-v5", "InvertedDoublePendulum-v5", "BipedalWalker-v3"),
    **by_id("mpe2.simple_v3", "pettingzoo.classic.tictactoe_v3"),
    "MiniGrid-Empty-Random-6x6-v0": lambda: whole_grid("MiniGrid-Empty-Random-6x6-v0"),
}
HELD_OUT = {
    **by_id("MountainCarContinuous-v0", "LunarLanderContinuous-v3", "CliffWalking-v1"),
    **by_id("Walker2d-v5", "Swimmer-v5", "Reacher-v5", "InvertedPendulum-v5", "Ant-v5"),
    **by_id("pettingzoo.classic.connect_four_v3"),
    "MiniGrid-DoorKey-5x5-v0": lambda: whole_grid("MiniGrid-DoorKey-5x5-v0"),
}
HIDDEN = {
    "CartPole without velocities": lambda: showing("CartPole-v1", [0, 2]),
    "Pendulum without velocity": lambda: showing("Pendulum-v1", [0, 1]),
    "Acrobot without velocities": lambda: showing("Acrobot-v1", [0, 1, 2, 3]),
    "LunarLander without velocities": lambda: showing("LunarLander-v3", [0, 1, 4, 6, 7]),
    "Hopper without velocities": lambda: showing("Hopper-v5", [0, 1, 2, 3, 4]),
    **by_id("popgym.envs.RepeatPreviousEasy", "popgym.envs.RepeatPreviousHard", "popgym.envs.RepeatFirstEasy"),
    **by_id("popgym.envs.CountRecallEasy", "popgym.envs.NoisyPositionOnlyCartPoleEasy"),
    **by_id("popgym.envs.BattleshipEasy", "popgym.envs.HigherLowerEasy", "popgym.envs.AutoencodeEasy"),
}
GROUPS = {"healthy": HEALTHY, "hidden": HIDDEN, "held-out": HELD_OUT}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--steps", type=int, default=20_000)
    arguments = parser.parse_args()
    for group in arguments.groups:
        print(
            f"\n| {group} | Steps | Hidden state | Gain | CPU-seconds for that | Symptoms |\n|---|---|---|---|---|---|"
        )
        for name, env in GROUPS[group].items():
            transcript = random_transcript(find_env(env), arguments.steps, None)
            started = time.process_time()
            hidden = hidden_state(transcript)
            seconds = time.process_time() - started
            found = transcript.error or ", ".join(symptom.name for symptom in env_symptoms(transcript, hidden))
            print(f"| {name} | {transcript.steps:,} | {hidden.verdict} | {hidden.gain:.0%} | {seconds:.2f} | {found} |")


if __name__ == "__main__":
    main()
