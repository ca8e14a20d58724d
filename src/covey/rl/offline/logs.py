"""A log by its path, for callers that have no trainer: its steps as a given policy sees them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.data.steps import Steps
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.loading import load
from covey.rl.policy.description import PolicyDescription
from covey.rl.settings import Settings


@contextlib.contextmanager
def _opened(data: Any, columns: Mapping[str, Any] | None) -> Iterator[DataSet]:
    try:
        yield DataSet.of(data, Settings(input_read_schema=columns or {}), "data")  # type: ignore[arg-type]
    except ConfigError as error:
        raise ConfigError(str(error).replace("input_read_schema", "columns")) from None


def read_steps(description: PolicyDescription, data: Any, columns: Mapping[str, Any] | None = None) -> Steps:
    """A log's steps with their rewards and probabilities, through the policy's `log_format` or else by its spaces."""
    with _opened(data, columns) as data_set:
        loaded = load(data_set, {DEFAULT_POLICY: description}, None, [DEFAULT_POLICY], with_probabilities=True)
    return loaded[DEFAULT_POLICY]
