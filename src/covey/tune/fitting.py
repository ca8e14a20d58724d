"""Running one experiment under the eyes of its reporter and callbacks."""

from covey.air.config import RunConfig
from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.experiment.events import Subscriber
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.run import ExperimentRun
from covey.tune.callback import Callback, CallbackSubscriber
from covey.tune.progress_reporter import CLIReporter


def subscribers_for(launch: Launch, config: RunConfig) -> list[Subscriber]:
    reporter = CLIReporter() if config.progress_reporter is None else config.progress_reporter
    if not isinstance(reporter, CLIReporter):
        raise ConfigError(f"progress_reporter must be a CLIReporter; got {brief(reporter)}. For more, use a Callback.")
    for callback in config.callbacks or ():
        if not isinstance(callback, Callback):
            raise ConfigError(
                f"callbacks takes instances of tune.Callback; got {brief(callback)}. RLlib's callback classes go to "
                "config.callbacks(...)."
            )
    verbosity = 3 if config.verbose is None else whole_number("verbose", int(config.verbose), 0)
    return [reporter._subscriber(verbosity, launch.spec.ranking), *map(CallbackSubscriber, config.callbacks or ())]


def fit(launch: Launch, config: RunConfig) -> ExperimentRun:
    runs, _ = run_experiments([launch], subscribers_for(launch, config))
    return runs[0]
