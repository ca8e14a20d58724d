"""What a trainer may use of the machine."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from covey.array.cpu.threads import Helpers
from covey.backends.protocol import Backend
from covey.rl.sampling.recipe import UserObserver


@dataclass(frozen=True)
class Resources:
    """What a trainer is handed by whoever runs it."""

    cpus: float
    make_backend: Callable[[], Backend] | None  # None keeps every worker in this process
    observer: Callable[[Any], UserObserver] | None = None
    gpus: float = 0
    remote_cpus: Mapping[str, int] = dataclasses.field(default_factory=dict)  # spare CPUs by node
    lent_cpus: Callable[[], float] = float  # that nobody needs at the moment. Only the learner's threads use them
    helpers: Helpers = dataclasses.field(default_factory=Helpers)
    has_one_instance: bool = False  # whether the plan has found that the env allows no second
    shares_critics: bool = False  # whether the observer may need the values of a policy that has a state value
