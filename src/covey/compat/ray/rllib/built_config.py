"""What RLlib lets scripts do to the config of an algorithm that they build themselves."""

from covey.common.nested import Config
from covey.common.wording import listed
from covey.compat.ray.rllib.option_table import OptionTable
from covey.search.spaces import Domain, is_grid

# RLlib hands these to its workers and policies as it builds them, and does not look at the algorithm's again.
_READ_ONCE = frozenset(
    {
        *("env", "env_config", "horizon", "soft_horizon", "no_done_at_end", "clip_actions", "clip_rewards", "model"),
        *("explore", "exploration_config", "observation_filter", "seed", "lr", "lr_schedule", "gamma", "lambda"),
        *("grad_clip", "clip_param", "entropy_coeff", "entropy_coeff_schedule", "kl_coeff", "kl_target"),
    }
)


def is_read_once(table: OptionTable, name: str) -> bool:
    """Whether writing it into a built algorithm's config leaves the training as it is, in RLlib too."""
    key = table.key_of(name)
    return key in table.all_inert or key in {table.keys.get(one) for one in _READ_ONCE}


def late_change(name: str, is_harmless: bool) -> str:
    if is_harmless:
        return f"Setting {name} in a built algorithm's config does not change that algorithm, as in RLlib."
    return (
        f"{name} cannot be changed in a built algorithm. Build another with it, and restore a checkpoint of this one."
    )


def is_switch(table: OptionTable, name: str) -> bool:
    return isinstance(table.default_config().get(table.key_of(name)), bool)


def searched_switches(table: OptionTable, config: Config) -> list[str]:
    """RLlib takes a search space for True, so scripts build an algorithm from the config that they go on to tune."""
    searched = [key for key, value in config.items() if is_grid(value) or isinstance(value, Domain)]
    return [key for key in searched if is_switch(table, key)]


def undecided(switches: list[str]) -> str:
    return (
        f"This algorithm was built with a search space for {listed(switches)}, so it cannot train, act or be saved. "
        "Give one value, or pass the config to a Tuner or tune.run."
    )
