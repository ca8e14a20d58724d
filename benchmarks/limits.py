"""Training under constraints, against a linear program and against tuned rules: `python benchmarks/limits.py`.

Each run has one CPU, and its time is CPU time, evaluations included.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

import limit_problems as problems

import covey
from covey import nn
from covey.algorithms import PPO, SAC

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import call_centre
import pump_station

LEAST_SHARE = 0.97  # of the linear program's optimum


def trained(algorithm, env, folder, **arguments):
    started = time.process_time()
    run = covey.fit(algorithm, env, storage_path=folder, verbose=0, **arguments)
    return run, time.process_time() - started


def against_program(algorithm, limits, steps, seeds, folder):
    """The figures are the exact expectations of the greedy policy that the run has kept."""
    problem = problems.machine()
    best, prices = problems.optimum(problem, limits)
    # The program's optimum is random in up to one state for each limit, and the deployed policy never is.
    deterministic = problems.deterministic_optimum(problem, limits)
    print(f"  optimum {best:.3f} at the prices {prices.round(3)}; at most {deterministic / best:.2%} without chance")
    constraints, met = [f"sum(cost{kind}) <= {limit}" for kind, limit in enumerate(limits)], 0
    for seed in seeds:
        arguments = {"steps": steps, "seed": seed, "constraints": constraints, "evaluation_episodes": 1000}
        run, seconds = trained(algorithm, problems.Tabular, folder, **arguments)
        earned, costs = problems.exact_values(problem, covey.load_policy(run.trials[0].checkpoint))
        costs, late = costs[: len(limits)], run.history[len(run.history) // 2 :]
        found = [sum(one.statistics[f"multiplier({text})"] for one in late) / len(late) for text in constraints]
        met += earned >= LEAST_SHARE * best and all(costs <= limits)
        print(
            f"  seed {seed}: {earned / best:.2%} of it, with the costs {costs.round(3)}; late multipliers "
            f"{[round(one, 3) for one in found]}; {seconds:.0f} s",
            flush=True,
        )
    print(f"  within {1 - LEAST_SHARE:.0%} and within the limits on {met} of {len(seeds)} seeds")


def against_rule(algorithm, env, constraints, rule, steps, seeds, folder):
    """On 1,000 episodes that had no part in choosing the policy, or in tuning the rule."""
    met = 0
    for seed in seeds:
        arguments = {"steps": steps, "seed": seed, "constraints": constraints, "evaluation_episodes": 100}
        run, seconds = trained(algorithm, env, folder, **arguments)
        found = run.evaluate(rule, episodes=1000)
        lead, names = found.differences["return"], ["return", *(text.split()[0] for text in constraints)]
        figures = [f"{name} {found.means[name].value:.5g} ({found.baseline_means[name].value:.5g})" for name in names]
        outcomes = [str(finding.outcome) for finding in found.findings]
        met += lead.low > 0 and set(outcomes) == {"meets"}
        print(
            f"  seed {seed}: lead {lead.value:+.2f} [{lead.low:+.2f}, {lead.high:+.2f}]; policy (rule): "
            f"{', '.join(figures)}; {', '.join(outcomes)}; {seconds:.0f} s",
            flush=True,
        )
    print(f"  beats the rule and meets the limits, at 95%, on {met} of {len(seeds)} seeds")


def in_call_centre(constraint):
    algorithm = PPO(gamma=0.95, batch_steps=4096, minibatch_size=256, envs=16)
    rest = [constraint], call_centre.careful_rule, 2_000_000
    return functools.partial(against_rule, algorithm, call_centre.CallCentre, *rest)


CASES = {
    "program": functools.partial(against_program, PPO(), [20], 100_000),
    "program-two-limits": functools.partial(against_program, PPO(), [20, 1], 100_000),
    "program-sac": functools.partial(against_program, SAC(network=nn.MLP(64, 64, activation="relu")), [20], 30_000),
    "pump": functools.partial(
        against_rule, PPO(), pump_station.PumpStation, pump_station.LIMITS, pump_station.trigger_levels, 500_000
    ),
    "calls-lost": in_call_centre("sum(lost) <= 24"),
    "calls-answered": in_call_centre("last(answered_share) >= 0.99"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    arguments = parser.parse_args()
    covey.init(num_cpus=1, local_mode=True)
    for name in arguments.only or CASES:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            CASES[name](arguments.seeds, folder)
