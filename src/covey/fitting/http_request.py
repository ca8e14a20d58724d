"""A call of `covey.fit` whose env is an `HttpEnv`."""

import dataclasses

from covey.algorithms import Algorithm
from covey.common.errors import OptionError
from covey.experiment.spec import CheckpointRules, ExperimentSpec

RECOVERY_SECONDS = 1.0


def require_no_own_env(algorithm: Algorithm, evaluate_every: int | None, env_config: object) -> None:
    """Refuse the arguments that are about envs of covey's own making."""
    if evaluate_every is not None:
        raise OptionError(
            "evaluate_every needs an env that covey can play, and an HttpEnv's episodes are run by its clients. Leave "
            "it out, and judge the policy afterwards by running the clients against `covey serve`.",
            "evaluate_every",
        )
    if env_config:
        raise OptionError("An HttpEnv takes no env_config, since its clients make their own simulators.", "env_config")
    if algorithm.envs != type(algorithm).envs:
        raise OptionError("With an HttpEnv, the clients decide how many episodes are open. Leave envs out.", "envs")


def adapted(spec: ExperimentSpec) -> ExperimentSpec:
    """Once the clients have gone, an iteration never ends and Ctrl-C cannot save it, so recovery points are frequent.

    A run with a name may resume on another port. Without one, the port is part of what tells runs apart.
    """
    kind = spec.kind
    if spec.name:
        kind = dataclasses.replace(kind, adjustable=kind.adjustable | {"env_config"})
    return dataclasses.replace(spec, kind=kind, checkpoints=CheckpointRules(recovery_seconds=RECOVERY_SECONDS))
