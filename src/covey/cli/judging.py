"""The commands that judge a policy: `covey auto`, which trains one first, and `covey eval`."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli.options import (
    Address,
    Baseline,
    Checkpoint,
    Env,
    EnvConfig,
    Imports,
    NumCpus,
    PolicyId,
    Quiet,
    StoragePath,
    assignments,
    prepare,
    show,
)
from covey.common.errors import ConfigError
from covey.common.wording import listed

_FIGURES = "return, length, or sum(KEY), mean(KEY), max(KEY), min(KEY) or last(KEY) of a number in the env's info."
_FOR_LOGS = "checkpoint", "data", "column", "output", "imports"  # the parameters of eval that need no env
Constraints = Annotated[list[str] | None, typer.Option(help="As in 'sum(cost)<=10'. Repeatable.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=HEADING", help="A column's role, as in reward=profit. Repeatable."),
]


def _is_given(context: typer.Context, parameter: str) -> bool:
    return getattr(context.get_parameter_source(parameter), "name", "") != "DEFAULT"


@contextlib.contextmanager
def _advice_as_flags() -> Iterator[None]:
    from covey.rl.offline.roles import as_flags

    try:
        yield
    except ConfigError as error:
        raise ConfigError(as_flags(str(error))) from None


def _columns(flags: list[str] | None) -> dict[str, str | list[str] | None] | None:
    from covey.rl.offline.roles import parse_columns

    return parse_columns(flags) if flags else None


def auto(
    env: Annotated[
        str | None, typer.Argument(metavar="[ENV]", help="A Gymnasium id, or a path such as my_envs.py:Maze.")
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="LOG", help="Learn from this log, and play no env.")] = None,
    column: Columns = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For everything, as in 90s or 1h30m. Without --steps, 10m.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="A budget of env steps, for all but the verdict.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="With --steps alone, it makes the result repeat.")] = None,
    algorithm: Annotated[str | None, typer.Option(metavar="NAME", help="Train this one, such as PPO or SAC.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Fix a setting, as in gamma=0.9 or network=[64,64]."),
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Divide a trial's envs among so many.")] = None,
    baseline: Baseline = None,
    warm_start: Annotated[bool, typer.Option(help="Start from a copy of the baseline.")] = True,
    correct: Annotated[bool, typer.Option(help="Also try a learned correction to the baseline.")] = True,
    metric: Annotated[str, typer.Option(help=f"What is to be best: {_FIGURES}")] = "return",
    mode: Annotated[str, typer.Option(help="max or min.")] = "max",
    constraint: Constraints = None,
    env_config: EnvConfig = None,
    eval_env_config: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A setting for the verdict alone, such as held-out data."),
    ] = None,
    horizon: Annotated[int | None, typer.Option(min=1, help="End episodes after this many steps.")] = None,
    name: Annotated[str | None, typer.Option(help="Of the experiment's folder.")] = None,
    storage_path: StoragePath = None,
    imports: Imports = None,
    num_cpus: NumCpus = None,
    address: Address = None,
    quiet: Quiet = False,
) -> None:
    """Train the best policy for ENV, or from a log, and judge it on episodes that it has not met."""
    from covey.cli.plain_file import with_code

    prepare(imports, num_cpus=num_cpus, address=address)
    with _advice_as_flags() if data else contextlib.nullcontext():
        train: Callable[..., object] = covey.auto  # either kind of result is printed
        train(
            env,
            budget,
            data=data,
            columns=_columns(column),
            steps=steps,
            seed=seed,
            algorithm=algorithm,
            settings=with_code(assignments("--set", settings)),
            workers=workers,
            env_config=assignments("--env-config", env_config),
            horizon=horizon,
            name=name,
            storage_path=storage_path,
            verbose=2 - quiet,
            baseline=baseline,
            warm_start=warm_start,
            correct=correct,
            metric=metric,
            mode=mode,
            constraints=constraint or (),
            eval_env_config=assignments("--eval-env-config", eval_env_config),
        )


def evaluate(
    checkpoint: Checkpoint,
    context: typer.Context,
    data: Annotated[
        str | None, typer.Option(metavar="LOG", help="Estimate its return from this log, and play no env.")
    ] = None,
    column: Columns = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many to play. With a baseline, 100 by default.")] = 10,
    baseline: Baseline = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="For the episodes or the estimate: .csv or .json."),
    ] = None,
    imports: Imports = None,
    env: Env = None,
    env_config: EnvConfig = None,
    seed: Annotated[int, typer.Option(min=0, help="For the env, and for --explore.")] = 0,
    explore: Annotated[bool, typer.Option("--explore", help="Sample actions, as in training.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Cut each episode after this many steps.")] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the episodes: .mp4, .webm or .gif.")
    ] = None,
    policy: PolicyId = None,
    opponent: Annotated[
        str | None, typer.Option(help="Who plays the other agents: a policy, random, or module:function.")
    ] = None,
    metric: Annotated[str | None, typer.Option(help=f"What to judge by: {_FIGURES}")] = None,
    mode: Annotated[str | None, typer.Option(help="max or min.")] = None,
    constraint: Constraints = None,
) -> None:
    """Play the policy in CHECKPOINT, alone or beside a baseline, and report its returns and KPIs.

    With --data, estimate its return from a log instead.
    """
    from covey.evaluation.evaluate import Conditions, evaluated
    from covey.evaluation.goal import asked_goal
    from covey.report.evaluation import require_table_name, save_evaluation
    from covey.store.experiment import is_experiment

    prepare(imports)
    if data is not None:
        _estimate(context, checkpoint, data, column, output)
        return
    if column:
        raise ConfigError("--column describes a log. Give one with --data.")
    if output:
        require_table_name(output)
    is_default = not _is_given(context, "episodes")
    settings, count = assignments("--env-config", env_config), 100 if baseline and is_default else episodes
    goal = asked_goal(metric, mode, constraint or ())
    how = Conditions(env, settings, count, seed, explore, max_steps, policy, opponent, video, goal=goal)
    found = evaluated(checkpoint, baseline, how)
    if output:
        found.write(output)
    if baseline and is_experiment(Path(checkpoint)) and os.access(checkpoint, os.W_OK):  # for its report
        save_evaluation(found, Path(checkpoint))
    show(found.title, found.lines() + ([("Wrote", str(output))] if output else []))


def _estimate(
    context: typer.Context, checkpoint: str, data: str, column: list[str] | None, output: Path | None
) -> None:
    from covey.evaluation.estimating import estimate, keep_for_report

    unusable = [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name and parameter.name not in _FOR_LOGS and _is_given(context, parameter.name)
    ]
    if unusable:
        raise ConfigError(f"With --data no env is played, so leave out {listed(unusable)}.")
    if output and output.suffix.lower() != ".json":
        raise ConfigError(f"An estimate is written to a file that ends in .json; got {output}.")
    with _advice_as_flags():
        found = estimate(checkpoint, data, columns=_columns(column))
    keep_for_report(found, checkpoint)
    if output:
        found.write(output)
    show(found.title, found.lines() + ([("Wrote", str(output))] if output else []))
