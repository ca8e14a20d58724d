"""What an algorithm runs on outside a run, and what Ray would reserve for it."""

from collections.abc import Callable
from typing import Any

from covey.common.nested import Config
from covey.common.notices import notify
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.validation import settings_from
from covey.compat.ray.tune.resources import PlacementGroupFactory
from covey.experiment.site import new_backend
from covey.placement.machine import current_machine, is_local_mode
from covey.rl.sampling.recipe import UserObserver
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.trials import description


def whole_machine(settings: Settings, observer: Callable[[Any], UserObserver] | None) -> Resources:
    """For an algorithm that is no trial, and so shares the machine with no other."""
    machine = current_machine()
    return Resources(
        cpus=machine.cpus,
        make_backend=None if is_local_mode() else new_backend,
        observer=observer,
        gpus=description.gpus_of(settings) if machine.gpus else 0,
    )


def rays_request(table: OptionTable, config: AlgorithmConfig | Config) -> PlacementGroupFactory:
    """A bundle for the learner and one for each worker, with a notice that asking for them sets nothing."""
    # A function that builds the algorithm may keep settings of its own in the same dict.
    misplaced = [key for key, _ in config.items() if not table.knows(key)]
    aside = ""
    if misplaced:
        verb = "are not config keys" if len(misplaced) > 1 else "is not a config key"
        aside = f" ({' and '.join(map(repr, misplaced))} {verb})"
    notify(
        f"default_resource_request only returns what a config asks for, and sets nothing{aside}"
        ". To set a trial's share, pass resources_per_trial={'cpu': 1, 'gpu': 0} to tune.run, or use "
        "tune.with_resources. A trial needs only 1 CPU, however many workers it has."
    )
    settings, _ = settings_from(table, {key: value for key, value in config.items() if key not in misplaced})
    learner = {"CPU": settings.num_cpus_for_driver, "GPU": settings.num_gpus}
    worker = {"CPU": settings.num_cpus_per_worker, "GPU": settings.num_gpus_per_worker}
    workers = settings.num_workers + settings.evaluation_num_workers
    return PlacementGroupFactory([learner, *[worker | settings.custom_resources_per_worker] * workers])
