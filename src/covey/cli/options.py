"""The arguments and flags that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import covey

File = Annotated[Path, typer.Argument(metavar="FILE", help="An experiment file, in YAML or JSON.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="An experiment's folder, or its address, as in s3://...")]
Checkpoint = Annotated[
    str, typer.Argument(metavar="CHECKPOINT", help="A checkpoint, a trial's folder, or an experiment's.")
]
Baseline = Annotated[
    str | None, typer.Option(help="Compare with this on the same episodes: module:function, a checkpoint, or random.")
]
StoragePath = Annotated[str | None, typer.Option(help="Where results go. By default, ~/covey_results.")]
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import", metavar="MODULE", help="Import this module or .py file first, for an env or a model in it."
    ),
]
Env = Annotated[str | None, typer.Option(help="Use this env: an id, or a path such as my_envs.Maze.")]
EnvName = Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id, or a path such as my_envs.py:Maze.")]
EnvConfig = Annotated[
    list[str] | None, typer.Option("--env-config", metavar="KEY=VALUE", help="A setting for the env. Repeatable.")
]
Stop = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Replace the stop rules, as in timesteps_total=200000.")
]
CheckpointFreq = Annotated[int | None, typer.Option(min=0, help="Save every this many iterations.")]
NumCpus = Annotated[int | None, typer.Option(min=1, help="Use this many CPUs, whatever is detected.")]
NumGpus = Annotated[int | None, typer.Option(min=0, help="Use this many GPUs, whatever is detected.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Run on this Ray cluster, or on 'auto'.")]
Autoscale = Annotated[bool, typer.Option("--autoscale", help="Wait for nodes that the cluster will add on demand.")]
RandomShare = Annotated[
    float, typer.Option(metavar="SHARE", help="Draw this share of the actions, from 0 to 1, at random.")
]
PolicyId = Annotated[str | None, typer.Option(metavar="ID", help="Which of several policies.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print the plan and the summary, but no running table.")]


def assignments(flag: str, given: list[str] | None) -> dict[str, Any]:
    """The values of a repeatable KEY=VALUE flag."""
    from covey.cli.assignments import read_assignments

    return read_assignments(flag, given or [])


def prepare(imports: list[str] | None, **site: Any) -> None:
    """`site` holds arguments of `covey.init`."""
    from covey.cli.user_code import import_modules

    import_modules(imports or ())
    if any(value is not None and value is not False for value in site.values()):
        covey.init(**site)


def show(title: str, lines: Sequence[tuple[str, str]]) -> None:
    from covey.report.screen import open_screen

    open_screen().block(title, lines)
