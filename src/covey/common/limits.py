"""The largest sizes that are accepted. docs/limits.md lists them."""

from covey.common.errors import ConfigError
from covey.common.wording import figure

TRIALS = 10_000_000
SEEDS = 10_000
RUNGS = 1_000  # of a scheduler, and its brackets
PROCESSORS = 100_000  # CPUs or GPUs that covey.init is told of
WORKERS = 10_000
ENVS = 100_000  # of one trial
STEPS = 1_000_000_000  # in a batch or an evaluation
BUFFER_ROWS = 1_000_000_000
UPDATES = 100_000  # for each env step
ATOMS = 10_000
EPOCHS = 100_000
UNITS = 100_000  # of one layer
LAYERS = 1_000
FRAMES = 1_000
LIST_ROWS = 10_000  # of one list in an observation
POLICIES = 1_000  # of one trial, and the versions in a self-play pool
REPORTED_AGENTS = 100  # that have results of their own; more may play
SEATED_AGENTS = 20_000  # whose policies a checkpoint remembers by name
STATE_VALUES = 100_000  # that a centralised critic sees
SPACE_VALUES = 10_000_000  # in an observation or an action, with each option of a choice counted
REQUEST_BYTES = 4 * 2**20  # of the body that an HTTP client sends
OPEN_EPISODES = 10_000  # of all the clients of one server
EPISODE_TIMEOUT = 30 * 86_400  # in seconds
CLIENT_NUMBER = 1e15  # the size of a number that a client sends, whose square a float32 still holds


def require_within(name: str, count: float, limit: int, advice: str = "Lower it.") -> None:
    if count > limit:
        raise ConfigError(over_limit(name, count, limit, advice))


def over_limit(name: str, count: float, limit: int, advice: str = "Lower it.") -> str:
    return f"{name} is {figure(count)}, over the limit of {limit:,}. {advice}"
