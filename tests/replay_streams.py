"""Made-up envs whose every step can be told from all others, for filling replay buffers."""

import numpy as np
from hypothesis import strategies as st

from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.data.fragment import Fragment

EPISODES = st.lists(st.tuples(st.integers(1, 7), st.booleans()), min_size=1, max_size=3)


class Stream:
    """An env whose observation is (its number, its episode, the step), and whose reward tells them all apart."""

    def __init__(self, number, episodes):
        self.number, self.episodes, self.episode, self.step = number, episodes, 0, 0

    def plan(self, episode):
        return self.episodes[episode % len(self.episodes)]

    def fragment(self, steps):
        records, endings, truncated, first = [], [], [], self.step
        for _ in range(steps):
            records.append([self.number, self.episode, self.step, self.step % 3])
            self.step += 1
            length, is_terminated = self.plan(self.episode)
            endings.append(CONTINUES if self.step < length else TERMINATED if is_terminated else TRUNCATED)
            truncated += [[self.number, self.episode, self.step]] if endings[-1] == TRUNCATED else []
            if endings[-1] != CONTINUES:
                self.episode, self.step = self.episode + 1, 0
        endings[-1] = endings[-1] or CUT
        rewards = np.array([reward(*record[:3]) for record in records])
        observations = np.float32(truncated).reshape(-1, 3), np.float32([[self.number, self.episode, self.step]])
        return Fragment(
            np.float32(records),
            rewards,
            np.uint8(endings),
            np.array([[steps, first, self.number]]),
            *observations,
            None,
        )


def reward(number, episode, step):
    return 1000.0 * number + 10 * episode + step
