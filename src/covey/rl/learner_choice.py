"""Which learner trains a network, and why."""

import importlib.util
import itertools
from dataclasses import dataclass

import numpy as np

from covey.common.errors import ConfigError
from covey.rl.blueprint import Blueprint
from covey.rl.learner import Learner
from covey.rl.native_learner import NativeLearner
from covey.rl.settings import PPOSettings
from covey.rl.streams import Purpose, stream

INSTALL = "pip install torch (the extra covey[torch])"
# The native learner does this much in about 2 ms, and starting a minibatch's GPU kernels takes about as long.
GPU_WORTHY_FLOP = 3e8


@dataclass(frozen=True)
class Choice:
    is_torch: bool
    on_gpu: bool
    reason: str

    def __str__(self) -> str:
        how = (
            f"torch, on the {'GPU' if self.on_gpu else 'CPU'}"
            if self.is_torch
            else "native (compiled, on one CPU thread)"
        )
        return f"{how}: {self.reason}"


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def require_torch(subject: str, otherwise: str = "") -> None:
    if not has_torch():
        raise ConfigError(f"{subject} needs torch, which is not installed. Run: {INSTALL}{otherwise}")


def _minibatch_flop(settings: PPOSettings) -> float:
    weights = sum(inputs * units for inputs, units in itertools.pairwise(settings.model.fcnet_hiddens))
    return 6.0 * weights * (1 if settings.model.vf_share_layers else 2) * settings.sgd_minibatch_size


def choose(settings: PPOSettings, sees_images: bool, gpus: float) -> Choice:
    """`gpus` is the whole trial's share. Raises if the learner that is needed is not installed."""
    has_gpu = bool(gpus and (settings.num_gpus or not settings.num_gpus_per_worker))
    if option := settings.model.beyond_mlp:
        require_torch(option)
        return Choice(True, has_gpu, f"{option} needs it")
    if sees_images and settings.convolves_images:
        require_torch("A CNN for the env's images", ". Or flatten them for an MLP, with model={'conv_filters': []}.")
        return Choice(True, has_gpu, "the env's images need a CNN")
    if settings.learner == "torch":
        require_torch("learner='torch'")
        return Choice(True, has_gpu, "learner='torch' asks for it")
    unused = ". The GPU serves only the env" * has_gpu
    if settings.learner == "native":
        return Choice(False, False, f"learner='native' asks for it{', so images are flattened' * sees_images}{unused}")
    if not has_gpu:
        return Choice(False, False, "it is the faster for an MLP on a CPU")
    if _minibatch_flop(settings) < GPU_WORTHY_FLOP:
        return Choice(False, False, f"an MLP this small trains faster that way than on a GPU{unused}")
    if not has_torch():
        return Choice(False, False, f"an MLP this large would train faster on the GPU, after {INSTALL}{unused}")
    return Choice(True, True, "an MLP this large trains faster there")


def new_learner(settings: PPOSettings, blueprint: Blueprint, cpus: float, gpus: float) -> Learner:
    """With fresh weights. Both learners start an MLP from the same ones."""
    choice = choose(settings, bool(blueprint.design and blueprint.design.images), gpus)
    rng = np.random.default_rng(stream(settings.seed, Purpose.WEIGHTS))
    if not choice.is_torch:
        return NativeLearner(blueprint, blueprint.network.initial(settings.model.initializer, rng))
    from covey.rl.with_torch.devices import Device
    from covey.rl.with_torch.learner import TorchLearner

    device = Device(gpus * choice.on_gpu, threads=int(cpus) if blueprint.design else 1)
    return TorchLearner(blueprint, settings.model, device, rng)
