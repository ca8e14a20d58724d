"""The `covey` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import covey
from covey.cli import importing, judging
from covey.cli.options import (
    Address,
    Autoscale,
    Baseline,
    Checkpoint,
    CheckpointFreq,
    Env,
    EnvConfig,
    EnvName,
    File,
    Folder,
    Imports,
    NumCpus,
    NumGpus,
    PolicyId,
    Quiet,
    RandomShare,
    Stop,
    StoragePath,
    assignments,
    prepare,
    show,
)
from covey.common.arguments import positive_number
from covey.common.errors import ConfigError, CoveyError
from covey.common.tracebacks import describe_failure

if TYPE_CHECKING:
    from covey.cli.experiment_file import FileLaunch

app = typer.Typer(
    help="Train reinforcement-learning agents and tune their hyperparameters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"covey {covey.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _read(
    file: Path, storage_path: str | None, env: str | None, stop: list[str] | None, freq: int | None, resume: bool
) -> list["FileLaunch"]:
    from covey.cli.experiment_file import Flags, read_launches
    from covey.common import user_modules

    user_modules.offer(file.parent)
    return read_launches(file, Flags(storage_path, env, assignments("--stop", stop), freq, resume))


@app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
def run(
    arguments: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="Or -m MODULE [ARGS]...")],
) -> None:
    """Run a project that is written for Ray Tune or RLlib, as it is."""
    from covey.cli import project

    project.run(arguments)


@app.command()
def scan(
    path: Annotated[Path, typer.Argument(help="A folder, or a script with the modules that it imports.")],
    everything: Annotated[
        bool, typer.Option("--all", help="List every use of what works, not just the first.")
    ] = False,
) -> None:
    """Read a Ray project without running it, and give a verdict: runs (exit 0), stops (1) or cannot tell (3)."""
    from covey.compat.ray.scan import report

    raise typer.Exit(report.show(path, everything))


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
    address: Address = None,
    autoscale: Autoscale = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with this file's stored run, if there is one.")
    ] = False,
    local_mode: Annotated[bool, typer.Option("--local-mode", help="Run in one process, for a debugger.")] = False,
    quiet: Quiet = False,
) -> None:
    """Run the experiments in FILE."""
    from covey.cli import running

    prepare(imports, num_cpus=num_cpus, num_gpus=num_gpus, address=address, autoscale=autoscale, local_mode=local_mode)
    launches = _read(file, storage_path, env, stop, checkpoint_freq, resume)
    running.run_and_confirm(launches, [launch.confirm for launch in launches], quiet)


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
    address: Address = None,
    autoscale: Autoscale = False,
) -> None:
    """Check FILE and say what `covey tune` would do, without doing it."""
    prepare(imports, num_cpus=num_cpus, num_gpus=num_gpus, address=address, autoscale=autoscale)
    for launch in _read(file, storage_path, env, stop, checkpoint_freq, resume=False):
        show(launch.plan.title, launch.plan.rows)


@app.command()
def resume(
    folder: Folder,
    imports: Imports = None,
    env: Env = None,
    stop: Stop = None,
    time_budget_s: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For this run. If it is longer, trials that were cut go on.")
    ] = None,
    errored: Annotated[
        bool, typer.Option("--errored", help="Also retry failed trials, from their checkpoints.")
    ] = False,
    num_cpus: NumCpus = None,
    num_gpus: NumGpus = None,
    address: Address = None,
    autoscale: Autoscale = False,
    quiet: Quiet = False,
) -> None:
    """Go on with the experiment in DIR. With --stop, trials that had finished go further."""
    from covey.autotune.course import FILE as AUTO_FILE
    from covey.autotune.course import Course
    from covey.cli import running
    from covey.experiment.reopening import Resumption
    from covey.store.experiment import StoredExperiment
    from covey.trials.stored_specs import stored_launch

    prepare(imports, num_cpus=num_cpus, num_gpus=num_gpus, address=address, autoscale=autoscale)
    stored, changes = StoredExperiment(folder), {"env": env} if env else {}
    seconds = None if time_budget_s is None else positive_number("time_budget_s", time_budget_s)
    if (stored.folder / AUTO_FILE).exists():
        from covey.autotune.run import go_on

        rules, course = assignments("--stop", stop), Course.stored(stored.folder)
        counted = course.steps.total if course and course.steps else 0
        if errored or rules.keys() - {"timesteps_total", "steps"} or any(total <= counted for total in rules.values()):
            more = f", or with --stop steps=N for a total above its {counted:,}" if counted else ""
            raise ConfigError(f"A run of covey auto goes by its budget. Give it more with --time-budget-s{more}.")
        go_on(stored, seconds, int(max(rules.values())) - counted if rules else None, changes, None, 2 - quiet)
        return
    resumption = Resumption(errored=errored, config_changes=changes)
    supplied = running.supplied_for(stored, assignments("--stop", stop), seconds)
    running.exit_if_any_failed(running.run([stored_launch(stored, supplied, resumption)], quiet))


@app.command()
def confirm(
    folder: Folder,
    top: Annotated[int, typer.Option(min=1, help="How many of the best configs.")] = 3,
    num_seeds: Annotated[int, typer.Option(min=2, help="New seeds for each. Raising it later reuses these.")] = 5,
    baseline: Baseline = None,
    imports: Imports = None,
    stop: Stop = None,
    num_cpus: NumCpus = None,
    num_gpus: NumGpus = None,
    address: Address = None,
    autoscale: Autoscale = False,
    quiet: Quiet = False,
) -> None:
    """Train the leaders of the search in DIR on new seeds, and say how far to trust the winner."""
    from covey.cli import running
    from covey.store.experiment import StoredExperiment
    from covey.trials.stored_specs import stored_spec

    prepare(imports, num_cpus=num_cpus, num_gpus=num_gpus, address=address, autoscale=autoscale)
    stored = StoredExperiment(folder)
    supplied = running.supplied_for(stored, assignments("--stop", stop))
    spec, rules = stored_spec(stored, supplied, {}), supplied.stop
    running.exit_if_any_failed(running.confirm(stored, spec, quiet, top, num_seeds, rules, baseline))


app.command()(judging.auto)


@app.command()
def report(
    folder: Folder,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, report.html in DIR.")] = None,
) -> None:
    """Write one HTML file about the experiment in DIR, which may still be running."""
    from covey.report.html.page import write_report
    from covey.report.screen import PlainScreen
    from covey.store.experiment import StoredExperiment
    from covey.store.remote import local_copy

    PlainScreen().say(str(write_report(StoredExperiment(local_copy(folder, with_checkpoints=False)), output)))


@app.command()
def status(
    folder: Folder, rows: Annotated[int, typer.Option(min=1, help="Show this many trials at most.")] = 40
) -> None:
    """Show the experiment in DIR, whether it is live, finished or was killed."""
    from covey.report.screen import open_screen
    from covey.report.status import show_status
    from covey.store.experiment import StoredExperiment
    from covey.store.remote import local_copy

    show_status(StoredExperiment(local_copy(folder, with_checkpoints=False)), open_screen(), rows)


app.command("eval")(judging.evaluate)


@app.command()
def record(
    env: EnvName,
    policy: Annotated[str, typer.Option(help="Who plays: module:function, a checkpoint, or random.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The data set's folder.")],
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 100,
    imports: Imports = None,
    env_config: EnvConfig = None,
    seed: Annotated[int, typer.Option(min=0, help="For the env. Another adds a file to DIR.")] = 0,
    explore: Annotated[bool, typer.Option("--explore", help="A checkpoint samples actions, as in training.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Cut each episode after this many steps.")] = None,
    random_share: RandomShare = 0.0,
) -> None:
    """Store a policy's episodes in ENV as a data set, with the probability that each action had."""
    from covey.cli import record

    prepare(imports)
    config = assignments("--env-config", env_config)
    show(*record.record(env, config, policy, episodes, out, seed, explore, max_steps, random_share))


app.command("import")(importing.import_checkpoint)


@app.command()
def export(
    checkpoint: Checkpoint,
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="The file to write.")],
    imports: Imports = None,
    policy: PolicyId = None,
) -> None:
    """Write the policy in CHECKPOINT as an ONNX model, from raw observations to greedy actions."""
    from covey.report.winner import winning_checkpoint
    from covey.rl.policy.export.files import signature

    prepare(imports)
    folder, why = winning_checkpoint(checkpoint)
    covey.load_policy(folder, policy_id=policy).export(file)
    show(f"Wrote {file}", [*([("From", why)] if why else []), *signature(file)])


@app.command()
def serve(
    checkpoint: Checkpoint,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")] = 9900,
    host: Annotated[
        str, typer.Option(help="Any but a loopback address needs a token in COVEY_HTTP_TOKEN.")
    ] = "127.0.0.1",
    explore: Annotated[bool, typer.Option("--explore", help="Sample actions, as in training.")] = False,
    episode_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Forget an episode that is silent for this long.")
    ] = 600.0,
    log: Annotated[Path | None, typer.Option(metavar="DIR", help="Store every step there, as a data set.")] = None,
    random_share: RandomShare = 0.0,
    imports: Imports = None,
    policy: PolicyId = None,
) -> None:
    """Answer HTTP clients with the actions of the policy in CHECKPOINT, until Ctrl-C."""
    prepare(imports)
    loaded = covey.load_policy(checkpoint, policy_id=policy)
    covey.serve(
        loaded,
        port=port,
        host=host,
        explore=explore,
        episode_timeout=episode_timeout,
        log=log,
        random_share=random_share,
    )


@app.command()
def check(
    env: EnvName,
    imports: Imports = None,
    env_config: EnvConfig = None,
    seconds: Annotated[float, typer.Option(min=0, help="Play for this long at most.")] = 2.0,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds that one call into the env may take.")] = 60.0,
    against: Annotated[
        str | None, typer.Option(metavar="ENV", help="Also compare it, step by step, with this env.")
    ] = None,
) -> None:
    """Play ENV at random, with every check that training applies, and describe it."""
    from covey.cli import check

    prepare(imports)
    show(*check.check(env, assignments("--env-config", env_config), seconds, timeout, against))


def main() -> None:
    try:
        app(prog_name="covey")
    except (CoveyError, OSError) as error:
        from covey.report.text import printable

        failure = describe_failure(error)
        users_traceback = failure.details.removesuffix(failure.headline) if isinstance(error, CoveyError) else ""
        print(printable(f"{users_traceback}Error: {failure.message}"), file=sys.stderr)
        sys.exit(1)
