"""Trains every algorithm on this machine, and goes on with what another machine left: `train_each.py OWN OTHER`."""

import platform
import sys
from pathlib import Path

from networks import BUILT_IN, config_for
from support import CASES, small

from covey.rllib.algorithms import Algorithm

WIDE = {"model": {"fcnet_hiddens": [80, 64]}, "observation_filter": "MeanStdFilter"}  # with every kind of tile
KINDS = {f"{name}-{'amounts' if is_continuous else 'choices'}": (name, is_continuous) for name, is_continuous in CASES}
KINDS |= {"BC-choices": ("BC", False), "PPO-compiled": ("PPO", None)}
KINDS |= {name: (name, None) for name in BUILT_IN}


def config_of(name, is_continuous):
    if name in BUILT_IN:
        return config_for(name)
    if is_continuous is None:
        return small(name, env="covey/Pendulum-v1", **WIDE)
    options = {"actor_hiddens": [80, 64]} if name in ("TD3", "DDPG") else WIDE
    return small(name, env="Pendulum-v1" if is_continuous else "CartPole-v1", **options)


def two_more(algorithm, folder):
    algorithm.train(), algorithm.train()
    algorithm.save(folder)


def train(own):
    for kind, case in KINDS.items():
        algorithm = config_of(*case).build()
        two_more(algorithm, own / kind / "half")
        two_more(algorithm, own / kind / "whole")
        algorithm.stop()


def go_on(own, other):
    for kind in KINDS:
        algorithm = Algorithm.from_checkpoint(other / kind / "half")
        two_more(algorithm, own / kind / "moved")
        algorithm.stop()


if __name__ == "__main__":
    print(platform.machine())
    train(Path(sys.argv[1]))
    go_on(*map(Path, sys.argv[1:]))
