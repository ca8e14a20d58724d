"""An estimate from a log, as a part of an iteration's result."""

from covey.common.nested import Metrics
from covey.rl.estimates.figures import METHODS, UNKNOWN, ByMethod, Estimates

ESTIMATE = "estimate"
SCORE, ESTIMATED_RETURN, COVERAGE = "estimate/score", "estimate/return", "estimate/coverage"


def estimate_metrics(found: Estimates, log_likelihood: float) -> Metrics:
    """It always has the same keys. A figure that the log cannot tell is NaN.

    Where the log can judge no policy at all, the closest imitation is the safest, so the likelihood is the score.
    """
    missing = ByMethod(UNKNOWN, UNKNOWN)
    return _figures(next(iter(found.methods.values()), missing)) | {
        "score": found.cautious if found.is_usable else log_likelihood,
        "coverage": found.coverage,
        "log_return": found.log.value,
        "episodes": found.episodes,
        **{method: _figures(found.methods.get(method, missing)) for method in METHODS},
    }


def _figures(found: ByMethod) -> Metrics:
    return {"return": found.policy.value, "low": found.policy.low, "high": found.policy.high, "gain": found.gain.value}
