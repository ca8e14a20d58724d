"""Which back end trains a network, and why."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from covey.common.errors import ConfigError
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.placement import reading_obstacle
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


def choose(settings: Settings, description: PolicyDescription | None, gpus: float) -> Choice:
    """`gpus` is the whole trial's share. Without a description, the env's spaces are not known yet."""
    has_gpu = bool(gpus and (settings.num_gpus or not settings.num_gpus_per_worker))
    has_modules = any(model.custom_model for model in settings.models)
    if settings.learner == "torch":
        require_torch("learner='torch'")
        return Choice(True, has_gpu, "learner='torch' asks for it")
    if has_modules and has_gpu and settings.learner == "auto":
        return Choice(True, True, "a custom_model runs there as it is")
    if description and (obstacle := reading_obstacle(description)):
        if settings.learner == "native":
            raise ConfigError(f"learner='native' cannot read the custom_model, since {obstacle}. Leave learner out.")
        return Choice(True, False, f"the custom_model cannot be read into covey's own ops, since {obstacle}")

    unused = ". The GPU serves only the env" if has_gpu else ""
    if settings.learner == "native":
        return Choice(False, False, f"learner='native' asks for it{unused}")
    sees_images = bool(description and description.body.images)
    if has_gpu and (sees_images or settings.update_flop >= GPU_WORTHY_FLOP):
        if has_torch():
            return Choice(True, True, "a network this large trains faster there")
        return Choice(False, False, f"a network this large would train faster on the GPU, after {INSTALL}{unused}")
    if has_gpu:
        return Choice(False, False, f"a network this small trains faster that way than on a GPU{unused}")
    if has_modules and description:
        return Choice(False, False, "the custom_model is read into covey's own ops, which give the same results faster")
    if has_modules:
        return Choice(False, False, "if the custom_model can be read into covey's own ops. Else torch runs it")
    return Choice(False, False, "it is the faster for this network on a CPU")


def torch_device(settings: Settings, description: PolicyDescription, cpus: float, gpus: float) -> "Device | None":
    """None if the CPU back end is to train it."""
    choice = choose(settings, description, gpus)
    if not choice.is_torch:
        return None
    from covey.rl.with_torch.devices import Device

    rows = getattr(settings, "sgd_minibatch_size", None)
    rows = rows if isinstance(rows, int) else settings.train_batch_size
    is_large = description.body.images or description.has_users_modules
    return Device(gpus if choice.on_gpu else 0, int(cpus) if is_large else 1, rows)
