"""Small envs that each test one thing."""

import faulthandler
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Toy(gym.Env):
    """Episodes of `length` steps with a reward of 1 each. Subclasses and settings change one thing about it."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, config=None):
        self.config = {} if config is None else config
        self.resets = self.t = 0

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def reward(self, action):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets, self.t = self.resets + 1, 0
        self.last = self.observe()
        return self.last, {}

    def step(self, action):
        self.t += 1
        reward, is_over = self.reward(action), self.t == self.config.get("length", 5)
        self.last = self.observe()
        truncates = self.config.get("truncates", False)
        return self.last, reward, is_over and not truncates, is_over and truncates, {"t": self.t, "label": "text"}


class Sign(Toy):
    """Pays for naming the sign of the first observation."""

    def reward(self, action):
        return float(action == (self.last[0] > 0))


class FarSign(Sign):
    observation_space = spaces.Box(990, 1010, (2,), np.float32)

    def observe(self):
        return super().observe() + 1000

    def reward(self, action):
        return float(action == (self.last[0] > 1000))


class Aim(Toy):
    """Pays most for the action 17."""

    action_space = spaces.Box(10, 20, (1,), np.float32)

    def reward(self, action):
        assert self.action_space.contains(action)
        return -abs(float(action[0]) - 17) / 5


class Delayed(Toy):
    """The first action of two is paid for only at the second step."""

    def observe(self):
        return np.array([self.t, self.t and self.first], np.float32).clip(-1, 1)

    def reward(self, action):
        self.first = action if self.t == 1 else self.first
        return float(self.first) if self.t == 2 else 0.0


class GlobalDraws(Sign):
    def observe(self):
        return np.array([np.random.uniform(-1, 1), random.uniform(-1, 1)], np.float32)


class GlobalNormalDraws(Sign):
    """Both generators make normal draws in pairs, and hold the second back."""

    def observe(self):
        return np.tanh([np.random.randn(), random.gauss(0, 1)])


class RareGlobalDraws(Sign):
    def observe(self):
        return self.last if self.t else np.random.uniform(-1, 1, 2)


class OwnGenerator(Sign):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed) if seed is not None else self.rng
        return super().reset()

    def observe(self):
        return self.rng.uniform(-1, 1, 2).astype(np.float32)


class Unrepeatable(Sign):
    def observe(self):
        return np.random.default_rng().uniform(-1, 1, 2).astype(np.float32)


class Seasons(Sign):
    """Carries a count from one episode into the next."""

    def reward(self, action):
        return super().reward(action) * (self.resets % 3)

    def get_state(self):
        return {"resets": self.resets}

    def set_state(self, state):
        self.resets = state["resets"]


class Slow(Sign):
    def reward(self, action):
        time.sleep(self.config.get("seconds", 0.001))
        return super().reward(action)


class SlowGlobalDraws(Slow, GlobalDraws):
    pass


SHARED = {"steps": 0, "instances": 0}


class ModuleState(Toy):
    """Counts its steps in a module global, so two in one process end each other's episodes early."""

    def reset(self, *, seed=None, options=None):
        SHARED["steps"] = 0
        return super().reset(seed=seed)

    def step(self, action):
        SHARED["steps"] += 1
        return self.observe(), 1.0, SHARED["steps"] >= 7, False, {}


class OnePerProcess(Toy):
    def __init__(self, config=None):
        super().__init__(config)
        SHARED["instances"] += 1
        if SHARED["instances"] > 1:
            raise RuntimeError("the simulator is already running")


class Masked(Toy):
    """Raises on a masked action. The highest allowed one pays."""

    action_space = spaces.Discrete(5, start=10)
    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(5), "observations": Toy.observation_space})

    def observe(self):
        mask = np.zeros(5, np.int8)
        mask[self.np_random.choice(5, 2, replace=False)] = self.t != self.config.get("empty_at")
        return {"action_mask": mask, "observations": super().observe()}

    def reward(self, action):
        if not self.last["action_mask"][action - 10]:
            Path(self.config.get("evidence", "masked-action")).touch()
            raise ValueError("masked action")
        return float(action - 10 == np.flatnonzero(self.last["action_mask"])[-1])


class AnySpaces(Toy):
    def __init__(self, config):
        super().__init__(config)
        self.observation_space = config.get("observes", Toy.observation_space)
        self.action_space = config.get("acts", Toy.action_space)
        self.observation_space.seed(0)

    def observe(self):
        return self.observation_space.sample()

    def reward(self, action):
        assert self.action_space.contains(action), action
        return self.config.get("pay", lambda action: 0.0)(action)


class Returns(Toy):
    """Returns config["observation"] or config["reward"] at its third step."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.t == 3:
            return self.config.get("observation", observation), self.config.get("reward", reward), *rest
        return observation, reward, *rest


class OldGym:
    """No seed argument, a bare observation, four values from step, and a time limit reported in info."""

    observation_space, action_space = Toy.observation_space, Toy.action_space

    def seed(self, seed):
        self.rng = np.random.RandomState(seed)

    def reset(self):
        self.t = 0
        return self.rng.uniform(-1, 1, 2)

    def step(self, action):
        self.t += 1
        return self.rng.uniform(-1, 1, 2), 1, self.t == 4, {"TimeLimit.truncated": True} if self.t == 4 else {}


def misbehave(how):
    if how == "raise":
        raise RuntimeError("the simulator fell over")
    if how == "sys.exit":
        sys.exit(3)
    if how == "exit":
        os._exit(3)
    if how == "segfault":
        faulthandler._sigsegv()
    if how == "hang":
        Path("hanging").touch()
        time.sleep(3600)
    if how == "hang with the GIL":
        import ctypes

        Path("hanging").touch()
        while True:
            ctypes.PyDLL("kernel32").Sleep(10**6) if os.name == "nt" else ctypes.PyDLL(None).sleep(3600)
    if how == "hang deaf":
        Path("hanging").touch()
        sum(range(10**15))


class Faulty(Toy):
    """Misbehaves in its nth episode, `times` times over all instances. Steps of that episode pay 1000."""

    def is_due(self):
        so_far = len(list(Path().glob("fault-*")))
        return self.resets == self.config.get("episode", 6) and so_far < self.config.get("times", 10**6)

    def fail_at(self, step):
        if self.config.get("step", 0) == step and self.is_due():
            Path(f"fault-{os.getpid()}-{time.monotonic_ns()}").touch()
            misbehave(self.config["how"])

    def reset(self, *, seed=None, options=None):
        returned = super().reset(seed=seed)
        self.fail_at(0)
        return returned

    def reward(self, action):
        self.fail_at(self.t)
        return 1000.0 if self.is_due() else 1.0


SLEEP = ["/bin/sleep", "600"] if sys.platform == "linux" else [sys.executable, "-Sc", "import time; time.sleep(600)"]
BARE = {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}


class WithChildren(Faulty):
    """Starts two processes that it never ends, one in a session of its own, and leaves a mark until it is closed."""

    def __init__(self, config):
        super().__init__(config)
        self.mark = Path(f"open-{os.getpid()}-{time.monotonic_ns()}")
        self.mark.touch()
        for options in ({"env": BARE}, {"start_new_session": True}) if config.get("children", True) else ():
            child = subprocess.Popen(SLEEP, **options)
            Path(f"child-{child.pid}").touch()

    def close(self):
        self.mark.unlink()


class Chatty(Toy):
    def reward(self, action):
        print("x" * 1000)
        return 1.0


class Spot(Toy):
    """Pays for naming the quarter of a noisy picture that holds a bright square. Guessing gets 1 in 4."""

    action_space = spaces.Discrete(4)

    def __init__(self, config=None):
        super().__init__({"length": 1} | (config or {}))
        self.observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)

    def observe(self):
        self.answer = int(self.np_random.integers(4))
        picture = self.np_random.integers(0, 60, (24, 24, 3), np.uint8)
        top, left = 12 * np.array(divmod(self.answer, 2)) + self.np_random.integers(0, 8, 2)
        picture[top : top + 4, left : left + 4] = 255
        return picture

    def reward(self, action):
        return float(action == self.answer)


class SpotAndSwitch(Spot):
    """A number beside the picture says whether to name the opposite quarter, so neither alone beats 1 in 2."""

    def __init__(self, config=None):
        super().__init__(config)
        self.observation_space = spaces.Dict({"picture": self.observation_space, "switch": spaces.Discrete(2)})

    def observe(self):
        picture, switch = super().observe(), int(self.np_random.integers(2))
        self.answer = 3 - self.answer if switch else self.answer
        return {"picture": picture, "switch": switch}


class Recall(Toy):
    """Shows a sign at the first step alone, and pays at the last for naming it.

    The last observation is the same for both signs, so no policy without memory can expect more than 1/2.
    """

    def observe(self):
        if not self.t:
            self.sign = int(self.np_random.integers(2))
        return np.array([0 if self.t else 2 * self.sign - 1, self.t / self.config.get("length", 5)], np.float32)

    def reward(self, action):
        return float(self.t == self.config.get("length", 5) and action == self.sign)


class Probe(Toy):
    """For either kind of action. With "continuous", an action of 0.5 or more counts as 1, and else as 0."""

    def __init__(self, config=None):
        super().__init__(config)
        self.is_continuous = self.config.get("continuous", False)
        self.action_space = spaces.Box(-1, 2, (1,), np.float32) if self.is_continuous else spaces.Discrete(2)

    def amount(self, action):
        assert self.action_space.contains(action), action
        return float(action[0]) if self.is_continuous else float(action)


class Copy(Probe):
    """Pays most for 1 if the first observation is positive, and else for 0."""

    def reward(self, action):
        return -abs(self.amount(action) - (self.last[0] > 0))


class PaidLater(Probe):
    """Of two steps, the second pays most if the first action was 1."""

    def __init__(self, config=None):
        super().__init__({"length": 2} | (config or {}))

    def observe(self):
        return np.array([self.t % 2, self.t % 2 and self.miss / 2], np.float32)

    def reward(self, action):
        self.miss = abs(self.amount(action) - 1) if self.t == 1 else self.miss
        return -self.miss if self.t == 2 else 0.0


class Constant(Probe):
    """Shows and pays the same at every step, so only how its episodes end decides their value."""

    def observe(self):
        return np.ones(2, np.float32)


class Counting(Probe):
    """Shows its step and its episode's number, and pays the step times a power of ten that differs between episodes."""

    observation_space = spaces.Box(0, 10**6, (2,), np.float32)

    def observe(self):
        return np.array([self.t, self.resets], np.float32)

    def reward(self, action):
        return float(self.t * 100 ** (self.resets % 2))
