"""Small envs whose observations hold lists, texts or grids."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

FORMS = "stacked", "tuple", "dicts", "stacked dicts", "padded", "columns"
ITEM = spaces.Dict(kind=spaces.Discrete(2), size=spaces.Box(-np.inf, np.inf, (1,)))
ROW = spaces.Box(-np.inf, np.inf, (3,))  # as ITEM is encoded


class Jobs(gymnasium.Env):
    """It pays 1 for the largest job if the sign is 1, and else for the smallest. Action 0 waits.

    Every `form` shows the same jobs. Padding holds `junk`. With `masked`, jobs of kind 1 may not be picked.
    """

    def __init__(self, form="stacked", rows=4, junk=0.0, masked=False, wait_last=False, most=None):
        self.form, self.rows, self.junk, self.masked, self.most = form, rows, junk, masked, most or rows
        self.first_row = 0 if wait_last else 1
        columns = spaces.Dict(kind=spaces.MultiDiscrete([2] * rows), size=spaces.Box(-np.inf, np.inf, (rows, 1)))
        lists = {
            "stacked": spaces.Sequence(ROW, stack=True),
            "tuple": spaces.Sequence(ROW),
            "dicts": spaces.Sequence(ITEM),
            "stacked dicts": spaces.Sequence(ITEM, stack=True),
            "padded": spaces.Box(-np.inf, np.inf, (rows, 3)),
            "columns": columns,
        }
        fields = {"jobs": lists[form], "sign": spaces.Box(-1, 1, (1,))}
        if form in ("padded", "columns"):
            fields["jobs_mask"] = spaces.MultiBinary(rows)
        if masked:
            fields["action_mask"] = spaces.MultiBinary(rows + 1)
        self.observation_space, self.action_space = spaces.Dict(fields), spaces.Discrete(rows + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        count = self.np_random.integers(self.most + 1)
        self.kinds, self.sizes = self.np_random.integers(2, size=count), 100 + 10 * self.np_random.normal(size=count)
        self.sign = self.np_random.choice([-1.0, 1.0])
        return self.observe()

    @property
    def allowed(self):
        return [at for at, kind in enumerate(self.kinds) if not (self.masked and kind)]

    @property
    def best(self):
        if not self.allowed:
            return 0 if self.first_row else self.rows
        return self.first_row + max(self.allowed, key=lambda at: self.sign * self.sizes[at])

    def observe(self):
        count, sizes = len(self.sizes), np.float32(self.sizes)[:, None]
        table = np.float32(np.column_stack([self.kinds == 0, self.kinds == 1, sizes]))
        observation = {"sign": np.float32([self.sign])}
        if self.form in ("padded", "columns"):
            padding = np.full((self.rows - count, 3), self.junk, np.float32)
            observation["jobs_mask"] = np.int8(np.arange(self.rows) < count)
            kinds = np.concatenate([self.kinds, [7 if self.junk else 0] * len(padding)]).astype(np.int64)
            table = np.vstack([table, padding])
            observation["jobs"] = table if self.form == "padded" else {"kind": kinds, "size": table[:, 2:]}
        elif self.form == "dicts":
            observation["jobs"] = tuple({"kind": k, "size": size} for k, size in zip(self.kinds, sizes, strict=True))
        elif self.form == "stacked dicts":
            observation["jobs"] = {"kind": self.kinds, "size": sizes}
        else:
            observation["jobs"] = table if self.form == "stacked" else tuple(table)
        if self.masked:  # it says nothing of the rows that are not there
            observation["action_mask"] = np.ones(self.rows + 1, np.int8)
            observation["action_mask"][self.first_row :][:count] = self.kinds == 0
        return observation

    def step(self, action):
        if action - self.first_row not in (*self.allowed, -1, self.rows):
            raise SystemError(f"Action {action} picks no job that is there and allowed.")
        reward, self.steps = float(action == self.best), self.steps + 1
        return self.draw(), reward, False, self.steps == 7, {}


def best_job(observation, env):
    return env.best


class Amounts(Jobs):
    """Its action is a number, which should be the sign."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        reward, self.steps = -abs(float(action[0]) - self.sign), self.steps + 1
        return self.draw(), reward, False, self.steps == 7, {}


class TwoClerks(ParallelEnv):
    """Each has jobs of its own. Their action masks come in `info`."""

    metadata = {}  # noqa: RUF012
    possible_agents = "first", "second"

    def __init__(self, has_state=True, **options):
        self.desks = {agent: Jobs(masked=True, **options) for agent in self.possible_agents}
        fields = dict(self.desks["first"].observation_space)
        del fields["action_mask"]
        self.space, self.has_state = spaces.Dict(fields), has_state

    def observation_space(self, agent):
        return self.space

    def action_space(self, agent):
        return self.desks[agent].action_space

    def state(self):
        if not self.has_state:
            raise NotImplementedError
        return np.float32([len(desk.sizes) for desk in self.desks.values()])

    def apart(self, observations):
        return observations, {agent: {"action_mask": own.pop("action_mask")} for agent, own in observations.items()}

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None if seed is None else seed + at for at in range(2)]
        return self.apart({a: self.desks[a].reset(seed=own)[0] for a, own in zip(self.agents, seeds, strict=True)})

    def step(self, actions):
        results = {agent: self.desks[agent].step(action) for agent, action in actions.items()}
        seen, rewards, terminated, truncated = ({a: own[at] for a, own in results.items()} for at in range(4))
        if all(truncated.values()):
            self.agents = []
        seen, infos = self.apart(seen)
        return seen, rewards, terminated, truncated, infos


class Errand(gymnasium.Env):
    """It pays for naming the category of the grid's middle cell. Its text changes after `changes_after` episodes."""

    action_space = spaces.Discrete(3)

    def __init__(self, changes_after=None, dtype="uint8", low=0, note="fetch", has_graph=False):
        self.changes_after, self.dtype, self.low, self.note, self.episodes = changes_after, dtype, low, note, 0
        fields = {"grid": spaces.Box(low, low + 2, (5, 5, 2), dtype), "note": spaces.Text(9)}
        fields["robot"] = spaces.Dict(noise=spaces.Box(-1, 1, (2,)), mood=spaces.Discrete(2))
        if has_graph:
            fields["graph"] = spaces.Graph(ROW, None)
        self.observation_space = spaces.Dict(fields)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes, self.steps = self.episodes + 1, 0
        return self.draw(), {}

    def draw(self):
        self.grid = self.np_random.integers(3, size=(5, 5, 2))
        robot = {"noise": np.float32(self.np_random.uniform(-1, 1, 2)), "mood": self.np_random.integers(2)}
        has_changed = self.changes_after is not None and self.episodes > self.changes_after
        grid = (self.grid + self.low).astype(self.dtype)
        return {"grid": grid, "note": "carry" if has_changed else self.note, "robot": robot, "graph": None}

    def step(self, action):
        reward, self.steps = float(action == self.grid[2, 2, 1]), self.steps + 1
        return self.draw(), reward, False, self.steps == 5, {}


def middle_cell(observation, env):
    return env.grid[2, 2, 1]


def observations_of(env, count=40):
    return [env.reset(seed=seed)[0] for seed in range(count)]
