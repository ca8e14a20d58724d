"""Which learner trains a network, and why."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from covey.rl.policy.description import PolicyDescription
from covey.rl.settings import Settings
from covey.rl.with_torch import INSTALL, has_torch, require_torch

if TYPE_CHECKING:
    from covey.rl.with_torch.devices import Device

# The native learner does this much in about 2 ms, and starting a minibatch's GPU kernels takes about as long.
GPU_WORTHY_FLOP = 3e8


@dataclass(frozen=True)
class Choice:
    is_torch: bool
    on_gpu: bool
    reason: str

    def __str__(self) -> str:
        if self.is_torch:
            return f"torch, on the {'GPU' if self.on_gpu else 'CPU'}: {self.reason}"
        return f"native (compiled, on idle CPUs too if that is faster): {self.reason}"


def choose(settings: Settings, sees_images: bool, gpus: float) -> Choice:
    """`gpus` is the whole trial's share. Raises if the learner that is needed is not installed."""
    has_gpu = bool(gpus and (settings.num_gpus or not settings.num_gpus_per_worker))
    if option := settings.beyond_native:
        require_torch(option)
        return Choice(True, has_gpu, f"{option} needs it")
    if sees_images and settings.convolves_images:
        require_torch("A CNN for the env's images", ". Or flatten them for an MLP, with model={'conv_filters': []}.")
        return Choice(True, has_gpu, "the env's images need a CNN")
    if settings.learner == "torch":
        require_torch("learner='torch'")
        return Choice(True, has_gpu, "learner='torch' asks for it")
    unused = ". The GPU serves only the env" if has_gpu else ""
    if settings.learner == "native":
        flattened = ", so images are flattened" if sees_images else ""
        return Choice(False, False, f"learner='native' asks for it{flattened}{unused}")
    if not has_gpu:
        return Choice(False, False, "it is the faster for an MLP on a CPU")
    if settings.update_flop < GPU_WORTHY_FLOP:
        return Choice(False, False, f"an MLP this small trains faster that way than on a GPU{unused}")
    if not has_torch():
        return Choice(False, False, f"an MLP this large would train faster on the GPU, after {INSTALL}{unused}")
    return Choice(True, True, "an MLP this large trains faster there")


def torch_device(settings: Settings, description: PolicyDescription, cpus: float, gpus: float) -> "Device | None":
    """None if the native learner is to train it."""
    choice = choose(settings, bool(description.body.images), gpus)
    if not choice.is_torch:
        return None
    from covey.rl.with_torch.devices import Device

    rows = getattr(settings, "sgd_minibatch_size", None) or settings.train_batch_size
    return Device(gpus if choice.on_gpu else 0, 1 if description.is_mlp else int(cpus), rows)
