"""The defaults in which covey departs from RLlib, because RLlib's can learn the wrong thing. The plan names them."""

from collections.abc import Iterator

from covey.common.wording import listed
from covey.rl.algorithms.cql import CQLSettings
from covey.rl.algorithms.dqn import DQNSettings
from covey.rl.algorithms.impala import IMPALASettings
from covey.rl.algorithms.iql import IQLSettings
from covey.rl.algorithms.ppo import PPOSettings
from covey.rl.algorithms.sac import SACSettings
from covey.rl.off_policy.from_log import LogSettings
from covey.rl.off_policy.settings import OffPolicySettings
from covey.rl.policy_gradient.settings import GradientSettings, OnPolicySettings
from covey.rl.settings import Settings

_CLIP_GRADIENTS_IN_RLLIB = ("IMPALA", "A2C", "A3C", "DQN", "SimpleQ", "APEX")


def departures(algorithm: str, settings: Settings) -> Iterator[tuple[str, str]]:
    """Each that is in effect: what covey does, and the option that sets it."""
    if isinstance(settings, PPOSettings) and settings.vf_clip_param is None:
        yield "no value clipping", "vf_clip_param"
    if isinstance(settings, GradientSettings) and algorithm not in ("BC", "PG") and settings.normalize_values:
        yield "scaled values", "normalize_values"
    if isinstance(settings, OnPolicySettings) and settings.normalize_advantages == "running":
        yield "advantages on a running scale", "normalize_advantages"
    if isinstance(settings, IMPALASettings):
        if settings.max_lag_kl is not None:
            yield "a rate that limits a Gaussian's lag", "max_lag_kl"
        if settings.vtrace_clip_pg_rho_threshold == IMPALASettings.vtrace_clip_pg_rho_threshold:
            yield "ratios cut at 2", "vtrace_clip_pg_rho_threshold"
    if isinstance(settings, DQNSettings):
        if settings.num_atoms == 1 and settings.td_error_loss_fn == "mean_squared":
            yield "the squared error", "td_error_loss_fn"
        if settings.num_atoms > 1 and None in (settings.v_min, settings.v_max):
            yield "atoms that widen with the returns", "v_min, v_max"
    if isinstance(settings, SACSettings) and settings.use_huber is None and settings.huber_threshold is None:
        yield "the squared error", "use_huber"
    if algorithm in _CLIP_GRADIENTS_IN_RLLIB and settings.grad_clip is None:
        yield "no gradient clipping", "grad_clip"
    if isinstance(settings, OffPolicySettings):
        replay = settings.replay_buffer_config
        if replay.prioritized_replay and replay.has_exact_weights:
            yield "exact importance weights", "prioritized_replay_beta"
    if isinstance(settings, IQLSettings):
        yield "advantages on a scale of 1", "beta"
    if isinstance(settings, CQLSettings):
        yield "a penalty in the unit of the log's rewards", "min_q_weight"
    if isinstance(settings, LogSettings) and settings.held_out:
        yield f"{settings.held_out:.0%} of the episodes held out", "held_out"
    if not settings.learns_from_data and settings.crashed_episodes != "drop":
        yield "crashed episodes counted", "crashed_episodes"


def departures_fact(algorithm: str, settings: Settings) -> dict[str, str]:
    """A line for the plan, unless the settings are RLlib's in all of these."""
    in_effect = [f"{what} ({option})" for what, option in departures(algorithm, settings)]
    if not in_effect:
        return {}
    return {"Defaults": f"unlike in RLlib: {listed(in_effect)}"}
