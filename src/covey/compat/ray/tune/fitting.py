"""Running one experiment under the eyes of its reporter and callbacks."""

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.compat.ray.air.config import RunConfig
from covey.compat.ray.ray_names.placeholder import refuse_placeholders
from covey.compat.ray.tune.callback import Callback, callback_subscribers
from covey.compat.ray.tune.progress_reporter import CLIReporter, ProgressReporter
from covey.compat.ray.tune.searcher_files import Searcher, SearcherSaver
from covey.compat.ray.tune.trackers.base import Tracker
from covey.evaluation.diagnoser import Diagnoser
from covey.experiment.events import Subscriber
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.run import ExperimentRun


def subscribers_for(launch: Launch, config: RunConfig) -> list[Subscriber]:
    reporter = CLIReporter() if config.progress_reporter is None else config.progress_reporter
    if not isinstance(reporter, ProgressReporter):
        raise ConfigError(f"progress_reporter must be a CLIReporter or a ProgressReporter; got {brief(reporter)}.")
    for callback in config.callbacks or ():
        refuse_placeholders(callback)
        if not isinstance(callback, Callback):
            raise ConfigError(
                f"callbacks takes instances of tune.Callback; got {brief(callback)}. RLlib's callback classes go to "
                "config.callbacks(...)."
            )
        if isinstance(callback, Tracker):  # before anything is written
            Tracker.setup(callback)
    verbosity = 3 if config.verbose is None else whole_number("verbose", int(config.verbose), 0)
    rules: list[Subscriber] = [rule for rule in launch.spec.stop.stoppers if isinstance(rule, Subscriber)]
    searcher = launch.spec.searcher
    if isinstance(searcher, Searcher) and type(searcher).save is not Searcher.save:
        rules.append(SearcherSaver(searcher))
    return [
        Diagnoser(),
        *reporter._subscribers(verbosity, launch.spec.ranking),
        *rules,
        *callback_subscribers(config.callbacks or ()),
    ]


def fit(launch: Launch, config: RunConfig) -> ExperimentRun:
    runs, _ = run_experiments([launch], subscribers_for(launch, config))
    return runs[0]
