"""A warm start from an imported checkpoint takes on its network, which `nn.MLP` alone often cannot describe."""

from covey.algorithms import Algorithm, CustomAlgorithm
from covey.algorithms.base import given_settings
from covey.common.nested import Config
from covey.rl.checkpoint import KEPT_NETWORK, read_checkpoint
from covey.rl.warm_start.teacher import is_checkpoint
from covey.trials.catalogue import spec_named
from covey.trials.folders import chosen_checkpoint
from covey.trials.plain_dialect import NETWORK_SETTINGS


def with_kept_network(algorithm: Algorithm, space: Config) -> Config:
    """`space` has the algorithm's settings and the run's. It stays as it is unless the weights can be taken."""
    if not is_checkpoint(space["warm_start"]) or isinstance(algorithm, CustomAlgorithm):
        return space
    if given_settings(algorithm).keys() & NETWORK_SETTINGS:  # giving one asks for another network
        return space
    state = read_checkpoint(chosen_checkpoint(space["warm_start"])).state
    if KEPT_NETWORK not in state:
        return space
    if spec_named(state["algorithm"]).describe_policy is not algorithm._algorithm_spec().describe_policy:
        return space
    others = {key: value for key, value in space.items() if key not in NETWORK_SETTINGS}
    return others | {KEPT_NETWORK: state[KEPT_NETWORK]}
