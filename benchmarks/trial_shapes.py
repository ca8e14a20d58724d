"""The trials that `speed.py release` runs on this tree and on earlier code."""

from typing import NamedTuple

from jobs.work import REPLAY_SHAPES

BASELINE = "8365dd0c3520"


class Trial(NamedTuple):
    job: tuple[str, ...]  # a function of on_covey.py, and its arguments
    cpus: tuple[int, ...] = (1,)  # with both 1 and 2, the gain from the second is compared too
    needs: str = ""  # a module without which it is left out


TRIAL_SHAPES = {
    **{name: Trial(("shape", name)) for name in ("small", "wide-batch", "rllib-default")},
    **{name: Trial(("replay", name)) for name in REPLAY_SHAPES},
    **{name: Trial((name,), needs="torch") for name in ("own_module", "framestack", "lstm", "pixels")},
    "torch-small": Trial(("torch_shape", "small"), needs="torch"),
    **{f"torch-{name}": Trial(("replay", name, "torch"), needs="torch") for name in REPLAY_SHAPES},
    "pong-ppo": Trial(("pong",), needs="ale_py"),
    "pong-dqn": Trial(("dqn_pong",), needs="ale_py"),
    **{f"compiled-{name}": Trial(("compiled", name)) for name in ("small", "wide-batch", "pendulum-ppo")},
    **{f"compiled-{name}": Trial(("replay", name, "native", "covey/")) for name in ("dqn-small", "sac-small")},
    "vectorised": Trial(("vectorised", "wide-batch-64")),
    "spread": Trial(("spread",), needs="mpe2"),
    **{f"cores-{name}": Trial(("shape", name), (1, 2)) for name in ("rllib-default", "small")},
    "cores-sac-default": Trial(("replay", "sac-default"), (1, 2)),
    **{f"overlap-{name}": Trial(("overlapped", name), (2,)) for name in ("IMPALA", "APPO")},
    **{f"balanced-{name}": Trial(("balanced", name), (1, 2)) for name in ("IMPALA", "APPO", "ApexDQN")},
    "slow-computing": Trial(("computing_env", "2"), (2,)),
    "slow-sleeping": Trial(("sleeping_env", "16"), (2,)),
    **{f"first-run-{cpus}": Trial(("first_result",), (cpus,)) for cpus in (2, 1)},
}
