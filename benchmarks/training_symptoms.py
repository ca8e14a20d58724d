"""False alarms in default runs of `covey.fit` that learn, on healthy envs from other packages.

Whether a run has learned is judged apart from the symptoms: its greedy policy must beat random play. Both the run's
symptoms and those of that evaluation count as alarms. It needs gymnasium[box2d], minigrid, popgym and gym-invmgmt.
"""

import argparse
import tempfile
import time

import covey
from covey.algorithms import DQN, PPO, SAC

EPISODES = 20
TASKS = {
    "pole": ("CartPole-v1", PPO(), 60_000),
    "acrobot": ("Acrobot-v1", PPO(), 40_000),
    "pendulum": ("Pendulum-v1", SAC(), 12_000),
    "lander": ("LunarLander-v3", PPO(), 100_000),
    "walker": ("BipedalWalker-v3", PPO(), 30_000),
    "lake": ("FrozenLake-v1", DQN(), 30_000),
    "blackjack": ("Blackjack-v1", PPO(), 30_000),
    "room": ("minigrid:MiniGrid-Empty-Random-5x5-v0", PPO(), 15_000),
    "cards": ("popgym:popgym-HigherLowerEasy-v0", PPO(), 30_000),
    "supply-chain": ("gym_invmgmt:GymInvMgmt/Serial-v0", PPO(), 20_000),
}


def alarms_in(name, seed):
    """The symptoms, or None if the run did not learn."""
    env, algorithm, steps = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run = covey.fit(algorithm, env, steps=steps, seed=seed, storage_path=folder, verbose=0)
        seconds = time.process_time() - started
        # Hands of cards are short, and mostly luck.
        evaluation = run.evaluate("random", episodes=1000 if name == "blackjack" else EPISODES)
        symptoms = {symptom.name: symptom for symptom in evaluation.symptoms + run.symptoms}
    has_learned = evaluation.differences["return"].low > 0
    returns = f"{evaluation.means['return'].value:9.4g} against {evaluation.baseline_means['return'].value:9.4g}"
    print(f"{name:13}{seconds:5.1f} CPU-s {returns}  {'learned' if has_learned else 'did not learn'}", flush=True)
    for symptom in symptoms.values():
        print(f"    {symptom.evidence}")
    return list(symptoms) if has_learned else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    covey.init(num_cpus=1, local_mode=True)  # so that this process's clock counts all the work
    outcomes = [alarms_in(name, arguments.seed) for name in arguments.names or TASKS]
    learned = [alarms for alarms in outcomes if alarms is not None]
    print(f"False alarms: {sum(map(len, learned))} in the {len(learned)} runs that learned, of {len(outcomes)}")


if __name__ == "__main__":
    main()
