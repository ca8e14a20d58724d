"""CQL, under RLlib's names."""

from collections.abc import Iterator

from covey.common.errors import OptionError
from covey.common.nested import Config, is_same
from covey.common.wording import listed, suggestion
from covey.compat.ray import ray_names
from covey.compat.ray.rllib import log_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable, disagreement
from covey.compat.ray.rllib.options import Unsupported
from covey.rl.algorithms import cql

__all__ = ["CQL", "DEFAULT_CONFIG", "CQLConfig"]

_DEFAULTS = cql.CQL.defaults  # the name `cql` is lost once a script imports Ray's `cql.cql`

_RATES = {"actor_learning_rate": "actor_lr", "critic_learning_rate": "critic_lr", "entropy_learning_rate": "alpha_lr"}


def _translate(given: Config) -> Iterator[str]:
    """RLlib's CQL has SAC's groups of options. Here one model serves the policy and the critics."""
    for name, rate in given.pop("optimization").items():
        if name not in _RATES:
            raise OptionError(f"optimization has no option {name!r}.{suggestion(name, _RATES)}", str(name))
        if given.get(own := _RATES[name]) is not None and not is_same(given[own], rate):
            raise disagreement(own, given[own], name, rate)
        given[own] = rate
    of_policy, of_critics = given.pop("policy_model_config"), given.pop("q_model_config")
    for name in of_policy.keys() & of_critics.keys():
        if not is_same(of_policy[name], of_critics[name]):
            raise OptionError(
                f"CQL's policy and critics have the same layers, but policy_model_config and q_model_config differ in "
                f"{name}. Give one value, under model.",
                "q_model_config",
            )
    if one_sided := sorted(of_policy.keys() ^ of_critics.keys()):
        yield f"The policy and the critics both get {listed(one_sided)}, since in CQL they have the same layers."
    given["model"] |= of_policy | of_critics
    yield from log_options.translate(_DEFAULTS.train_batch_size, given)


OPTIONS = OptionTable(
    cql.CQL,
    {
        **log_options.SUPPORTED,
        "training": {
            **log_options.TRAINING,
            **dict.fromkeys(("min_q_weight", "temperature", "num_actions", "bc_iters"), ()),
            **dict.fromkeys(("initial_alpha", "target_entropy", "alpha_lr"), ()),
            "policy_model_config": ("policy_model",),
            "q_model_config": ("Q_model",),
            "optimization": ("optimization_config",),
        },
    },
    inert=(*log_options.INERT, Unsupported({"lagrangian_thresh": 5.0}, "it belongs to lagrangian, which is off")),
    refused=(
        *log_options.REFUSED,
        Unsupported({"lagrangian": False}, "the penalty has the fixed weight min_q_weight, which a search can tune"),
        Unsupported({"deterministic_backup": True}, "the critics' targets hold no entropy"),
    ),
    shown_defaults=log_options.SHOWN_DEFAULTS | {"policy_model_config": {}, "q_model_config": {}, "optimization": {}},
    translate=_translate,
    shape_keys=("twin_q", "policy_model_config", "q_model_config"),
    new_statistics=log_options.NEW_STATISTICS,
)


class CQLConfig(AlgorithmConfig):
    _algorithm_name = "CQL"


class CQL(Algorithm):
    """Learns Q values from a data set, and holds down those of the actions that it lacks."""

    _algorithm_name = "CQL"


DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
