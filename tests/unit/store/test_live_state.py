"""A callback goes on after a restore as it would have."""

import collections
import random

import numpy as np
import pytest
from support import tiny

import covey
from covey import tune
from covey.rllib.algorithms.callbacks import DefaultCallbacks

pytestmark = pytest.mark.usefixtures("local_mode")


class Average:
    def __init__(self):
        self.total = 0.0


class ByAttributes(DefaultCallbacks):
    step = 1

    def __init__(self):
        self.recent, self.visits = collections.deque(maxlen=2), collections.defaultdict(int)
        self.table, self.rng, self.dice = np.zeros(200_000), np.random.default_rng(0), random.Random(0)

    def on_algorithm_init(self, *, algorithm, **kwargs):
        self.algorithm, self.average, self.price = algorithm, Average(), 0

    def on_train_result(self, *, result, **kwargs):
        self.recent.append(self.rng.random() + self.dice.random())
        self.visits[self.price % 2, "x"] += 1
        self.table[self.price] += 1
        self.average.total += 2
        self.price += self.step
        result["seen"] = [sum(self.recent), self.visits[0, "x"], self.table.sum(), self.average.total, self.price]


class ByMethods(DefaultCallbacks):
    count = 0

    def on_train_result(self, *, result, **kwargs):
        self.count += 1
        result["seen"] = self.count

    def get_state(self):
        return {"count": np.array([self.count])}

    def set_state(self, state):
        self.count = int(state["count"][0])


class WithTorch(DefaultCallbacks):
    def __init__(self):
        import torch

        self.multiplier = torch.zeros(1, requires_grad=True)
        self.optimiser = torch.optim.Adam([self.multiplier], lr=0.1)

    def on_train_result(self, *, result, **kwargs):
        self.optimiser.zero_grad()
        ((self.multiplier - 0.15) ** 2).sum().backward()
        self.optimiser.step()
        result["seen"] = self.multiplier.item()


@pytest.mark.parametrize("callbacks", [ByAttributes, ByMethods, WithTorch])
def test_each_way_back_in(callbacks):
    config = tiny().callbacks(callbacks)
    straight = config.build()
    straight.train(), straight.train()
    saved = straight.save()
    wanted = straight.train()["seen"]

    restored = config.build()
    restored.restore(saved)
    assert restored.train()["seen"] == wanted
    assert covey.PPO.from_checkpoint(saved).train()["seen"] == wanted
    for iterations in (2, 3):
        found = tune.run("PPO", config=config, stop={"training_iteration": iterations}, resume="AUTO", verbose=0)
    assert found.best_result["seen"] == wanted


def test_what_on_algorithm_init_takes_from_the_config_follows_a_new_one():
    class Follower(DefaultCallbacks):
        def on_algorithm_init(self, *, algorithm, **kwargs):
            self.rate, self.count = algorithm.config.lr, 0

        def on_train_result(self, *, result, **kwargs):
            self.count += 1
            result["seen"] = [self.rate, self.count]

    algorithm = tiny(lr=0.5e-3).callbacks(Follower).build()
    algorithm.train()
    for count, rate in enumerate((0.5e-3, 1e-3, 2e-3), 2):
        algorithm = covey.PPO.from_checkpoint(algorithm.save(), lr=rate, callbacks=Follower)
        assert algorithm.train()["seen"] == [rate, count]


def test_a_state_that_cannot_be_stored_is_named_before_any_work_is_at_stake():
    class Unstorable(ByMethods):
        def get_state(self):
            return {"handle": object()}

    with pytest.raises(covey.ConfigError, match=r"Unstorable.get_state\(\) returned an instance of object"):
        tiny().callbacks(Unstorable).build().train()


def test_a_runs_own_callback_gets_its_state_back():
    class Counter(tune.Callback):
        results = 0

        def on_trial_result(self, **info):
            self.results += 1

        def get_state(self):
            return {"results": self.results}

        def set_state(self, state):
            self.results = state["results"]

    for iterations in (2, 3):
        counter, stop = Counter(), {"training_iteration": iterations}
        tune.run("PPO", config=tiny(), stop=stop, resume="AUTO", callbacks=[counter], verbose=0)
    assert counter.results == 3
