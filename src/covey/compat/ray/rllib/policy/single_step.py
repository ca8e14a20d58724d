"""What `compute_single_action` is told about a step: as separate arguments, or as one `input_dict`."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import listed
from covey.compat.ray.rllib.policy.sample_batch import Columns

# A row of a sample batch may hold these, and acting needs few of them.
_COLUMNS = frozenset(value for name, value in vars(Columns).items() if name.isupper()) - {Columns.STATE_IN}


class SingleStep(NamedTuple):
    observation: Any
    state: Any
    prev_action: Any
    prev_reward: Any
    info: Any


def single_step(given: SingleStep, input_dict: Mapping[str, Any] | None) -> SingleStep:
    if input_dict is None:
        if given.observation is None:
            raise ConfigError("compute_single_action needs an observation, or an input_dict with 'obs'.")
        return given
    if beside := [name for name, value in given._asdict().items() if value is not None and name != "info"]:
        raise ConfigError(f"compute_single_action got both input_dict and {listed(beside)}. Give one or the other.")
    if not isinstance(input_dict, Mapping) or Columns.OBS not in input_dict:
        raise ConfigError("input_dict must be a dict with the observation under 'obs'.")
    numbered = (f"{Columns.STATE_IN}_{index}" for index in itertools.count())
    of_state = list(itertools.takewhile(input_dict.__contains__, numbered))
    others = [key for key in input_dict if key not in _COLUMNS and key not in of_state]
    if unread := [repr(key) for key in others if not str(key).startswith(Columns.STATE_OUT)]:
        raise ConfigError(
            f"input_dict's {listed(unread)} would not reach the model. It takes 'obs', 'prev_actions', 'prev_rewards', "
            "'infos', and the state as 'state_in_0', 'state_in_1' and so on. The state carries any earlier steps."
        )
    return SingleStep(
        input_dict[Columns.OBS],
        [input_dict[key] for key in of_state],
        input_dict.get(Columns.PREV_ACTIONS),
        input_dict.get(Columns.PREV_REWARDS),
        input_dict.get(Columns.INFOS, given.info),
    )


def note_timestep(timestep: int | None) -> None:
    if timestep is not None:
        notify("timestep has no effect on an action: exploration follows the steps that the policy has trained for.")
