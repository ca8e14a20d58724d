"""`covey.fit` itself."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from covey import runtime
from covey.algorithms import Algorithm
from covey.common import user_modules
from covey.common.arguments import whole_number
from covey.evaluation.diagnoser import Diagnoser
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.signals import leave_for
from covey.fitting.options import Agents, Search
from covey.fitting.progress import Callback, Callbacks
from covey.fitting.request import Request, launch_for
from covey.fitting.run import Run, require_a_result
from covey.report.console import ConsoleReport
from covey.report.table import TableOptions


def fit(
    algorithm: Algorithm,
    env: Any = None,
    *,
    steps: int,
    seed: int | None = None,
    env_config: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    workers: int = 1,
    gpus: float = 0,
    evaluate_every: int | None = None,
    evaluation_episodes: int | None = None,
    eval_env_config: Mapping[str, Any] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    constraints: Sequence[str] | str = (),
    measures: Sequence[str] = (),
    search: Search | None = None,
    agents: Agents | None = None,
    warm_start: Any = None,
    correct: Any = None,
    callbacks: Sequence[Callback] = (),
    cluster: str | None = None,
    name: str | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    resume: bool = False,
    verbose: int = 2,
) -> Run:
    """Train `algorithm` on `env`. Where a setting is a range from `covey.search`, search for its best value.

    Example:
        ```python
        run = covey.fit(PPO(), "CartPole-v1", steps=100_000, seed=1)
        action = run.policy.act(observation)
        ```

    Args:
        algorithm: One of `covey.algorithms`, or a `CustomAlgorithm` of yours.
        env: A Gymnasium id, an env's class, a function that makes one, or "module:name". One that learns from a
            log needs none. An `HttpEnv` stands for a simulator in another program.
        steps: The env steps that each trial takes. It ends with the first iteration that reaches them.
        seed: With the same seed and settings, a run gives the same weights on any number of CPUs.
        env_config: The arguments that the env is made with. Its values may be ranges too.
        horizon: Episodes are cut after this many steps.
        workers: How many groups the algorithm's `envs` are divided into. Each can run on a CPU of its own, which
            helps with a slow env. Another number gives other episodes.
        gpus: The share of a GPU that each trial gets. The plan says whether its network is large enough to use it.
        evaluate_every: The steps between evaluations of the greedy policy. The best evaluated weights are kept.
            Without an env, its return is estimated from episodes of the log that are set aside.
        evaluation_episodes: The episodes in each evaluation, which are the same every time. By default, 20.
        eval_env_config: Changes to `env_config` for those episodes.
        metric: What trials and checkpoints are ranked by. It is "return" by default, or "length", or a measure of a
            number in the env's info, such as "sum(cost)".
        mode: "max" or "min". Any metric but the return needs it.
        constraints: What a winner must meet, such as "sum(cost) <= 10". They also steer PPO, A2C and SAC.
        measures: Further measures to report in `Progress` and in evaluations, such as "sum(cost)".
        search: How many trials to draw, and how.
        agents: Who plays which agent, in an env that has several. By default they share one policy.
        warm_start: What to copy before training: a function from an observation to an action, a data set, or the
            folder of an earlier run.
        correct: A rule to improve on: a function from an observation to a continuous action. The policy calls it, and
            learns what to add to its action.
        callbacks: Functions that get a `Progress` after each iteration, in this process. One that returns True stops
            that trial.
        cluster: The address of a Ray cluster to run the trials on, or "auto" on one of its nodes.
        name: Of the run's folder. By default, the algorithm's name and the time.
        storage_path: The folder, or a remote store's address, that the run's folder goes into.
        resume: Whether to go on with the stored run that this same call began, if there is one. `steps` may be raised.
        verbose: 0 prints only problems, 1 also the plan and the summary, and 2 also the progress.

    Raises:
        ConfigError: A setting is wrong. Nothing has been started or written by then.
        TuneError: Every trial has failed.
    """
    user_modules.stop_if_imported()
    request = Request(
        algorithm=algorithm,
        env=env,
        steps=steps,
        seed=seed,
        env_config=env_config,
        horizon=horizon,
        workers=workers,
        gpus=gpus,
        evaluate_every=evaluate_every,
        evaluation_episodes=evaluation_episodes,
        eval_env_config=eval_env_config,
        metric=metric,
        mode=mode,
        constraints=constraints,
        measures=measures,
        search=search,
        agents=agents,
        warm_start=warm_start,
        correct=correct,
        name=name,
        storage_path=storage_path,
        resume=resume,
    )
    with contextlib.nullcontext() if cluster is None else runtime.init(cluster):
        return run_to_its_end(launch_for(request, [Callbacks(callbacks)] if callbacks else []), verbose)


def run_to_its_end(launch: Launch, verbose: int) -> Run:
    console = ConsoleReport(TableOptions(), whole_number("verbose", verbose, 0))
    (finished,), signal = run_experiments([launch], [Diagnoser(), console])
    if signal:  # the script must not go on as if training had ended
        leave_for(signal)
    require_a_result(list(finished.store.trials.values()), finished.spec, finished.store.folder)
    return Run(finished.spec, finished.store)
