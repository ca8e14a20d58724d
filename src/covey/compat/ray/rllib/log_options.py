"""The options that CQL and IQL share. In RLlib they also inherit those of a replay buffer, which covey's do without."""

from collections.abc import Iterator, Mapping

from covey.common.arguments import whole_number
from covey.common.errors import OptionError
from covey.common.nested import Config, is_same
from covey.common.wording import brief
from covey.compat.ray.rllib import data_options, gradient_options, replay_options
from covey.compat.ray.rllib.options import Supported, Unsupported

UPDATES = "dataset_num_iters_per_learner"
SUPPORTED: Supported = {
    "environment": dict.fromkeys(data_options.SPACES, ()),
    "offline_data": {**data_options.OFFLINE_DATA, UPDATES: ()},
}
TRAINING: Mapping[str, tuple[str, ...]] = dict.fromkeys(
    ("lr", "actor_lr", "critic_lr", "tau", "twin_q", "weight_penalty", "target_network_update_freq"), ()
)
SHOWN_DEFAULTS: Config = {**data_options.SHOWN_DEFAULTS, UPDATES: None, "target_network_update_freq": 0}
INERT = (
    *replay_options.INERT,
    Unsupported(
        {
            "replay_buffer_config": None,
            "buffer_size": 1_000_000,
            "store_buffer_in_checkpoints": False,
            "num_steps_sampled_before_learning_starts": 0,
            "learning_starts": 0,
            "training_intensity": None,
        },
        "there is no replay buffer, and each update draws from the whole data set",
    ),
)
REFUSED = (
    gradient_options.OTHER_EXPLORATION,
    Unsupported({"n_step": 1}, "the later steps of a log were chosen by another policy, so a target takes one reward"),
    Unsupported({"prioritized_replay": False}, "the chances of a draw follow from the rewards, and never change"),
)
NEW_STATISTICS = {**replay_options.NEW_STATISTICS, "critic_loss": ("critic_loss", "qf_loss")}


def translate(usual_batch_size: int, given: Config) -> Iterator[str]:
    if "lr" in given and given["lr"] is None:  # as RLlib asks for, beside actor_lr and critic_lr
        del given["lr"]
    interval = given.pop("target_network_update_freq", 0)
    if not (is_same(interval, 0) or is_same(interval, 1)):
        raise OptionError(
            f"target_network_update_freq={brief(interval)} is not supported: the targets follow after every update. "
            "To slow them down, lower tau.",
            "target_network_update_freq",
        )
    if (updates := given.pop(UPDATES, None)) is not None:
        batch_size = whole_number("train_batch_size", given.get("train_batch_size", usual_batch_size), 1)
        given["min_sample_timesteps_per_iteration"] = whole_number(UPDATES, updates, 1) * batch_size
    yield from data_options.translate(given)
