"""Playing fixed episodes together, so that a policy acts in batches."""

import gymnasium

FIRST_EPISODE_SEED = 1_000_000


def make(env):
    return gymnasium.make(env) if isinstance(env, str) else env()


def mean_return(env, act, episodes):
    """`act` gets the observation of each copy that is still playing, by that copy, and gives their actions."""
    copies, total = [make(env) for _ in range(episodes)], 0.0
    seen = {copy: copy.reset(seed=FIRST_EPISODE_SEED + number)[0] for number, copy in enumerate(copies)}
    while seen:
        for copy, action in zip(list(seen), act(seen), strict=True):
            seen[copy], reward, terminated, truncated, _ = copy.step(action)
            total += reward
            if terminated or truncated:
                del seen[copy]
    return total / episodes
