"""How often estimates from a log hold the true return: in small tables, and where observations are continuous."""

import sys
from pathlib import Path

import gymnasium
import numpy as np

from covey.rl.estimates.estimator import Estimator
from covey.rl.estimates.figures import METHODS
from covey.rl.estimates.sample import Actions, Sample

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from toy_logs import Judged, as_actions, judged_cases, stock_log, stock_rule

TABLE_SEEDS, LOG_SEEDS = range(5000, 5200), (101, 102, 103)
TRUTH_SEED, TRUTH_EPISODES = 999, 200


def balance(weights):
    return lambda seen: (seen @ np.array(weights) > 0).astype(int)


def swing(stiffness, pumping):
    def rule(seen):
        cosine, sine, speed = seen.T
        holding = -stiffness * (np.arctan2(sine, cosine) + speed / 5)
        energy = speed**2 / 2 + 15 * (cosine - 1)
        return np.where(cosine > 0.85, holding, -pumping * energy * np.sign(speed)).clip(-2, 2)[:, None]

    return rule


def land(braking):
    def rule(seen):
        x, y, across, up, angle, spin, left_leg, right_leg = seen.T
        is_down = left_leg + right_leg > 0
        turn = np.where(is_down, 0, ((x / 2 + across).clip(-0.4, 0.4) - angle) / 2 - spin)
        lift = np.where(is_down, -up, 0.55 * np.abs(x) - y - braking * up) / 2
        return np.select([(lift > np.abs(turn)) & (lift > 0.05), turn < -0.05, turn > 0.05], [2, 3, 1])

    return rule


# An env, its steps, the log's episodes and share of random actions, and some rules, of which the first is the log's.
GYM_CASES = [
    ("CartPole-v1", 200, 300, 0.5, [balance(w) for w in ([0, 0, 1, 0.05], [0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0])]),
    ("Pendulum-v1", 200, 120, 0.3, [swing(10, 0.03), swing(10, 0.3), swing(2, 0.03), swing(10, 0.003)]),
    ("LunarLander-v3", 400, 120, 0.25, [land(0.6), land(1.0), land(0.35), land(1.4)]),
]


def played(env, rule, random_share, episodes, seed):
    rng, steps = np.random.default_rng(seed), []
    env.action_space.seed(seed)
    for episode in range(episodes):
        (seen, _), time, is_over = env.reset(seed=seed * 10_000 + episode), 0, False
        while not is_over:
            action = env.action_space.sample() if rng.random() < random_share else rule(seen[None])[0]
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((seen, np.atleast_1d(action), float(reward), time))
            seen, time, is_over = following, time + 1, terminated or truncated
    observations, actions, rewards, times = map(np.array, zip(*steps, strict=True))
    return Sample(observations, actions_in(env, actions), rewards, np.full(len(times), np.nan), times)


def actions_in(env, rows):
    return Actions.of(rows.reshape(len(rows), -1), int(isinstance(env.action_space, gymnasium.spaces.Discrete)))


def mean_return(sample):
    return sample.rewards.sum() / sample.episode_count


def judged_rules(play, rules, actions_of, random_share, episodes, truth_episodes):
    values = [mean_return(play(rule, 0, truth_episodes, TRUTH_SEED)) for rule in rules]
    of_log = mean_return(play(rules[0], random_share, truth_episodes, TRUTH_SEED))
    for seed in LOG_SEEDS:
        estimator = Estimator(sample := play(rules[0], random_share, episodes, seed))
        for rule, value in zip(rules, values, strict=True):
            yield Judged(estimator.estimate(actions_of(rule, sample)), value, value - of_log)


def gym_cases(name, steps, episodes, random_share, rules):
    env = gymnasium.make(name, max_episode_steps=steps)
    return judged_rules(
        lambda *how: played(env, *how),
        rules,
        lambda rule, sample: actions_in(env, rule(sample.observations)),
        *(random_share, episodes, TRUTH_EPISODES),
    )


def shop_cases(random_share):
    def actions_of(level, sample):
        return as_actions(stock_rule(level, sample.observations))

    return judged_rules(stock_log, (2, -4, 0, 4, 9), actions_of, random_share, 400, 20_000)


def show(name, cases):
    cases = list(cases)
    given = [case for case in cases if case.estimates.methods]
    worse, better = ([case for case in cases if sign * case.gain > 1e-9] for sign in (-1, 1))
    print(f"{name}: {len(cases)} policies, of which {len(cases) - len(given)} get no number")
    for method in METHODS:
        if own := [case for case in given if method in case.estimates.methods]:
            print(f"  {method}: {sum(case.holds(method) for case in own)} of {len(own)} intervals hold the truth")
    for kind, own in (("worse", worse), ("better", better)):
        print(f"  {sum(case.is_called_better for case in own)} of {len(own)} {kind} ones are called better", flush=True)


if __name__ == "__main__":
    show("Tables", judged_cases(TABLE_SEEDS))
    show("A shop's stock", shop_cases(0.2))
    show("The same under a fixed rule", shop_cases(0.0))
    for case in GYM_CASES:
        show(case[0], gym_cases(*case))
