"""RLlib's ways to name a data set under `input_`."""

from collections.abc import Iterator, Mapping
from typing import Any

from covey.common.errors import OptionError
from covey.common.nested import Config, is_same
from covey.common.wording import brief, listed
from covey.compat.ray.rllib.env.policy_server_input import is_input_maker

SAMPLER = "sampler"
SPACES = "observation_space", "action_space"
# Of every algorithm that can learn from a data set.
OFFLINE_DATA: Mapping[str, tuple[str, ...]] = {
    "input": ("input_",),
    **dict.fromkeys(("input_config", "held_out", "estimate_interval", "estimate_data"), ()),
    "off_policy_estimation_methods": (),
}
SHOWN_DEFAULTS: Config = {"input_config": {}, "off_policy_estimation_methods": None}


def names_data(value: Any) -> bool:
    """Whether `input_` names a data set to learn from alone, and not the env or a server."""
    has_sampler = is_same(value, SAMPLER) or (isinstance(value, Mapping) and value.get(SAMPLER))
    return not (value is None or has_sampler or is_input_maker("input", value))


def translate(given: Config) -> Iterator[str]:
    """Put the paths in `input_config` in the place of "dataset"."""
    reading = given.pop("input_config")
    if is_same(given.get("input"), "dataset"):
        if not (paths := reading.pop("paths", None) or reading.pop("path", None)):
            raise OptionError("input_='dataset' needs input_config={'paths': ...}. Or give the path itself.", "input")
        given["input"] = paths
    if idle := [key for key in reading if key != "format"]:
        yield f"input_config's {listed(idle)} has no effect. A file's name says how it is read."


def translate_for_replay(given: Config) -> Iterator[str]:
    """An algorithm with a replay buffer may also sample, or mix the env with files, as in {"sampler": 0.5, ...}."""
    yield from translate(given)
    written = given.pop("input", None)
    if not isinstance(written, Mapping):
        given["input"] = written if names_data(written) else None
        return
    if not all(isinstance(share, int | float) and share >= 0 for share in written.values()):
        raise OptionError(f"input_ must give each source a share of 0 or more; got {brief(written)}.", "input")
    paths = [source for source, share in written.items() if share and source != SAMPLER]
    if not written.get(SAMPLER):
        given["input"] = paths
        if len(paths) > 1:
            yield "The shares in input_ have no effect: the steps of all its files are drawn alike."
    elif paths:
        if given.get("prefill_from") is not None:
            raise OptionError("input_ and prefill_from both name a log to start from. Give one.", "prefill_from")
        given["prefill_from"] = paths
        yield "The shares in input_ have no effect: its files fill the replay buffer, and the env's steps follow."
