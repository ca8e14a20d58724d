"""`covey import`: a policy that RLlib or Stable-Baselines3 trained, as a covey checkpoint."""

from pathlib import Path
from typing import Annotated

import typer

from covey.cli.options import Env, EnvConfig, Imports, assignments, prepare, show
from covey.common.wording import counted


def import_checkpoint(
    checkpoint: Annotated[str, typer.Argument(help="The folder of RLlib's checkpoint, or Stable-Baselines3's zip.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="By default, NAME-covey in this folder.")
    ] = None,
    vec_normalize: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What Stable-Baselines3's VecNormalize.save wrote.")
    ] = None,
    env: Env = None,
    env_config: EnvConfig = None,
    imports: Imports = None,
    policy: Annotated[str | None, typer.Option(metavar="ID", help="Import only this one of several policies.")] = None,
    squash_mean: Annotated[
        bool, typer.Option("--squash-mean", help="For SAC on RLlib's new stack, let greedy actions go through tanh.")
    ] = False,
) -> None:
    """Turn a policy that RLlib or Stable-Baselines3 trained into a checkpoint with the same greedy actions."""
    from covey.compat.importing.checkpoints import convert
    from covey.envs.spaces import space_text
    from covey.rl.data.fragment import DEFAULT_POLICY

    prepare(imports)
    out = out or Path(f"{Path(checkpoint).absolute().name.removesuffix('.zip')}-covey")
    config = assignments("--env-config", env_config)
    _, trained, remarks = convert(checkpoint, out, env, config, vec_normalize, policy, squash_mean)

    lines = []
    for name, own in trained.policies.items():
        spaces = f"from {space_text(own.observation_space)} to {space_text(own.action_space)}"
        filtered = ", behind its observation filter" if own.filter else ""
        lines.append(("Policy", f"{'' if name == DEFAULT_POLICY else f'{name}: '}{spaces}{filtered}"))
    lines += [("Differs", remark) for remark in remarks]
    lines.append(("Use", f"covey.load_policy({out.as_posix()!r}), or warm_start={out.as_posix()!r} in covey.fit"))
    show(f"Wrote {out}: {trained.algorithm} from {trained.library}, after {counted(trained.env_steps, 'step')}", lines)
