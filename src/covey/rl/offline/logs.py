"""A log by its path, for callers that have no trainer: what it holds, and its steps as a given policy sees them."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import counted
from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.spaces import SpaceData, space_text
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.data.steps import Steps
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.loading import load
from covey.rl.offline.summary import facts_of
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.log_format import LogFormat
from covey.rl.settings import Settings


@dataclass(frozen=True)
class Inspection:
    observation_space: SpaceData
    action_space: SpaceData
    log_format: LogFormat | None  # None for a recording of an env, which declares its spaces
    facts: dict[str, str]  # lines for a plan, by their headings


def _in_plain_words(text: str) -> str:
    return text.replace("input_read_schema", "columns")


@contextlib.contextmanager
def _opened(data: Any, columns: Mapping[str, Any] | None) -> Iterator[DataSet]:
    try:
        yield DataSet.of(data, Settings(input_read_schema=columns or {}), "data")  # type: ignore[arg-type]
    except ConfigError as error:
        raise ConfigError(_in_plain_words(str(error))) from None


def inspect_log(data: Any, columns: Mapping[str, Any] | None = None) -> Inspection:
    """The spaces of one agent's log. It raises unless the log has rewards, and says which step follows which."""
    with _opened(data, columns) as data_set:
        if data_set.declared:
            observed, acted = data_set.declared.spaces.get(ONLY_AGENT, (None, None))
            if not (observed and acted):
                raise ConfigError(f"{data_set} has the steps of several agents. Give a log of one.")
            facts = {"Data": str(data_set), "Sees": space_text(observed), "Decides": space_text(acted)}
            return Inspection(observed, acted, data_set.declared_format, facts)
        data_set.require_outcomes()
        inferred = data_set.inferred()
    facts = {"Data": f"{data_set}, with {counted(inferred.rows, 'row')}"} | facts_of(inferred)
    log_format, facts = inferred.log_format, {heading: _in_plain_words(text) for heading, text in facts.items()}
    return Inspection(log_format.observation_space, log_format.action_space, log_format, facts)


def read_steps(description: PolicyDescription, data: Any, columns: Mapping[str, Any] | None = None) -> Steps:
    """A log's steps with their rewards and probabilities, through the policy's `log_format` or else by its spaces."""
    with _opened(data, columns) as data_set:
        loaded = load(data_set, {DEFAULT_POLICY: description}, None, [DEFAULT_POLICY], with_probabilities=True)
    return loaded[DEFAULT_POLICY]
