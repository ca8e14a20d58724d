"""The `covey` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import covey
from covey.common.errors import ConfigError, CoveyError
from covey.common.tracebacks import describe_failure

if TYPE_CHECKING:
    from covey.experiment.launch import Launch

app = typer.Typer(
    help="Train reinforcement-learning agents and tune their hyperparameters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="An experiment file, in YAML or JSON.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="An experiment's folder.")]
StoragePath = Annotated[Path | None, typer.Option(help="Where results go. By default, ~/covey_results.")]
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import", metavar="MODULE", help="Import this module or .py file first, for an env that it registers."
    ),
]
Env = Annotated[str | None, typer.Option(help="Use this env: an id, or a path such as my_envs.Maze.")]
EnvConfig = Annotated[
    list[str] | None, typer.Option("--env-config", metavar="KEY=VALUE", help="A setting for the env. Repeatable.")
]
Stop = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Replace the stop rules, as in timesteps_total=200000.")
]
CheckpointFreq = Annotated[int | None, typer.Option(min=0, help="Save every this many iterations.")]
NumCpus = Annotated[int | None, typer.Option(min=1, help="Use this many CPUs, whatever is detected.")]
NumGpus = Annotated[int | None, typer.Option(min=0, help="Use this many GPUs, whatever is detected.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print the plan and the summary, but no running table.")]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"covey {covey.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _assignments(flag: str, given: list[str] | None) -> dict[str, Any]:
    from covey.cli.document import scalar

    values = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise ConfigError(f"{flag} takes KEY=VALUE; got {text!r}.")
        try:
            values[key.strip()] = scalar(value.strip())
        except ValueError as error:
            raise ConfigError(f"{flag} {key}: {error}") from None
    return values


def _prepare(
    imports: list[str] | None, num_cpus: int | None = None, num_gpus: int | None = None, local_mode: bool = False
) -> None:
    from covey.cli.user_code import import_modules

    import_modules(imports or ())
    if num_cpus or num_gpus is not None or local_mode:
        covey.init(num_cpus=num_cpus, num_gpus=num_gpus, local_mode=local_mode)


def _read(
    file: Path, storage_path: Path | None, env: str | None, stop: list[str] | None, freq: int | None, resume: bool
) -> list["Launch"]:
    from covey.cli.experiment_file import Flags, read_launches
    from covey.cli.user_code import search_in

    search_in(file.parent)
    return read_launches(file, Flags(storage_path, env, _assignments("--stop", stop), freq, resume))


def _run(launches: Sequence["Launch"], quiet: bool) -> None:
    from covey.experiment.launch import run_experiments
    from covey.report.console import PLAN_AND_SUMMARY, TABLES, ConsoleReport
    from covey.report.table import TableOptions

    runs, signal = run_experiments(launches, [ConsoleReport(TableOptions(), PLAN_AND_SUMMARY if quiet else TABLES)])
    if signal:
        raise typer.Exit(128 + signal)
    if any(trial.failure for run in runs for trial in run.store.trials.values()):
        raise typer.Exit(1)


def _show(title: str, lines: Sequence[tuple[str, str]]) -> None:
    from covey.report.screen import open_screen

    open_screen().block(title, lines)


@app.command()
def tune(
    file: File,
    storage_path: StoragePath = None,
    imports: Imports = None,
    env: Env = None,
    stop: Stop = None,
    checkpoint_freq: CheckpointFreq = None,
    num_cpus: NumCpus = None,
    num_gpus: NumGpus = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with this file's stored run, if there is one.")
    ] = False,
    local_mode: Annotated[bool, typer.Option("--local-mode", help="Run in one process, for a debugger.")] = False,
    quiet: Quiet = False,
) -> None:
    """Run the experiments in FILE."""
    _prepare(imports, num_cpus, num_gpus, local_mode)
    _run(_read(file, storage_path, env, stop, checkpoint_freq, resume), quiet)


@app.command()
def plan(
    file: File,
    storage_path: StoragePath = None,
    imports: Imports = None,
    env: Env = None,
    stop: Stop = None,
    checkpoint_freq: CheckpointFreq = None,
    num_cpus: NumCpus = None,
    num_gpus: NumGpus = None,
) -> None:
    """Check FILE and say what `covey tune` would do, without doing it."""
    _prepare(imports, num_cpus, num_gpus)
    for launch in _read(file, storage_path, env, stop, checkpoint_freq, resume=False):
        _show(launch.plan.title, launch.plan.rows)


@app.command()
def resume(
    folder: Folder,
    imports: Imports = None,
    env: Env = None,
    stop: Stop = None,
    errored: Annotated[
        bool, typer.Option("--errored", help="Also retry failed trials, from their checkpoints.")
    ] = False,
    num_cpus: NumCpus = None,
    num_gpus: NumGpus = None,
    quiet: Quiet = False,
) -> None:
    """Go on with the experiment in DIR. With --stop, trials that had finished go further."""
    from covey.experiment.roster import Resumption
    from covey.store.experiment import StoredExperiment
    from covey.tune.resuming import Brought, stored_launch

    _prepare(imports, num_cpus, num_gpus)
    resumption = Resumption(errored=errored, config_changes={"env": env} if env else {})
    brought = Brought(stop=_assignments("--stop", stop) or None)
    _run([stored_launch(StoredExperiment(folder), brought, resumption)], quiet)


@app.command()
def status(
    folder: Folder, rows: Annotated[int, typer.Option(min=1, help="Show this many trials at most.")] = 40
) -> None:
    """Show the experiment in DIR, whether it is live, finished or was killed."""
    from covey.report.screen import open_screen
    from covey.report.status import show_status
    from covey.store.experiment import StoredExperiment

    show_status(StoredExperiment(folder), open_screen(), rows)


@app.command("eval")
def evaluate(
    checkpoint: Annotated[Path, typer.Argument(metavar="CHECKPOINT", help="A checkpoint, or a trial's folder.")],
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 10,
    imports: Imports = None,
    env: Env = None,
    env_config: EnvConfig = None,
    seed: Annotated[int, typer.Option(min=0, help="For the env, and for --explore.")] = 0,
    explore: Annotated[bool, typer.Option("--explore", help="Sample actions, as in training.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Cut each episode after this many steps.")] = None,
) -> None:
    """Play episodes with the policy in CHECKPOINT, and report their returns."""
    from covey.cli import evaluate

    _prepare(imports)
    settings = _assignments("--env-config", env_config)
    _show(*evaluate.evaluate(checkpoint, env, settings, episodes, seed, explore, max_steps))


@app.command()
def check(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id, or a path such as my_envs.Maze.")],
    imports: Imports = None,
    env_config: EnvConfig = None,
    seconds: Annotated[float, typer.Option(min=0, help="Play for this long at most.")] = 2.0,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds that one call into the env may take.")] = 60.0,
) -> None:
    """Play ENV at random, with every check that training applies, and describe it."""
    from covey.cli import check

    _prepare(imports)
    _show(*check.check(env, _assignments("--env-config", env_config), seconds, timeout))


def main() -> None:
    try:
        app(prog_name="covey")
    except (CoveyError, OSError) as error:
        from covey.report.text import printable

        failure = describe_failure(error)
        users_traceback = failure.details.removesuffix(failure.headline) if isinstance(error, CoveyError) else ""
        print(printable(f"{users_traceback}Error: {failure.message}"), file=sys.stderr)
        sys.exit(1)
