"""What the plan checks and says when the episodes come from HTTP clients."""

from collections.abc import Iterator

from covey.backends.cluster import connection
from covey.common.errors import OptionError
from covey.common.wording import listed
from covey.envs.http.address import TOKEN_VARIABLE
from covey.envs.http.env import HTTP_ENV, Clients
from covey.envs.scripted import Script
from covey.rl.settings import Settings
from covey.rl.warm_start.teacher import find_teacher

WHY_ALONE = (
    "Clients reach one trial through one port, so a search, several seeds and a confirmation cannot work over HTTP. "
    "Train one set of settings at a time."
)


def checked_clients(settings: Settings) -> Clients:
    """Raises for whatever cannot work when covey has no env of its own, and for a port that it cannot have."""
    for option, problem in _conflicts(settings):
        raise OptionError(f"With episodes from HTTP clients, {problem}", option)
    clients = Clients(**settings.env_config)
    for address in clients.addresses:
        address.listen().close()
    return clients


def _conflicts(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings.learns_from_data:
        yield "env", "an algorithm that learns from a data set has nothing to sample. Leave the env out."
    if settings.num_workers > 1:
        yield "workers", "one worker serves all of them. Leave num_workers at 1."
    if settings.evaluation_interval and settings.for_evaluation.env == HTTP_ENV:
        yield (
            "evaluation_interval",
            "covey cannot play episodes of its own. Leave evaluation_interval out, or give evaluation_config an env.",
        )
    if settings.warm_start is not None and isinstance(find_teacher(settings), Script):
        yield "warm_start", "covey cannot let a function play for a warm_start. Give a data set or an earlier run."
    if settings.multiagent.needs_agents:
        yield "agents", "there is one policy and no agents. Give each agent an episode of its own."
    if getattr(settings, "hindsight_share", 0):
        yield "hindsight", "hindsight has no compute_reward to call. Leave it out."
    if settings.batch_mode == "complete_episodes":
        yield "batch_mode", "batch_mode='complete_episodes' would wait for the slowest. Use 'truncate_episodes'."
    for option in ("isolate_workers", "vectorize"):
        if getattr(settings, option):
            yield option, f"{option} has no env to apply to. Leave it out."
    if connection.current:
        yield "cluster", "the trial must run on the machine that they call, and not on a cluster. Run the script there."


def summary(clients: Clients) -> str:
    urls = listed([address.url for address in clients.addresses], "or")
    token = f" with the token in {TOKEN_VARIABLE}" if clients.addresses[0].token() else ""
    return (
        f"send their episodes to {urls}{token}, and training waits for them. An episode that is silent for "
        f"{clients.episode_timeout:g} s is dropped"
    )
