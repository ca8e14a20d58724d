"""The plan and the docs say where a default is not RLlib's."""

import re

import pytest
from support import ROOT, SMALL

from covey import tune
from covey.rl import migration


def planned(algorithm, **options):
    config = tune.registry.get_trainable_cls(algorithm).get_default_config()
    config.update_from_dict(SMALL[algorithm]).update_from_dict(options)
    tuner = tune.Tuner(algorithm, param_space=config, run_config=tune.RunConfig(stop={"training_iteration": 1}))
    return dict(tuner.plan().lines).get("Defaults", "")


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("PPO", ["vf_clip_param", "normalize_values", "normalize_advantages"]),
        (
            "IMPALA",
            ["normalize_values", "normalize_advantages", "max_lag_kl", "vtrace_clip_pg_rho_threshold", "grad_clip"],
        ),
        ("DQN", ["td_error_loss_fn", "grad_clip", "prioritized_replay_beta"]),
        ("SAC", ["use_huber", "prioritized_replay_beta"]),
    ],
)
def test_each_is_named_until_rllibs_value_is_set(algorithm, options, local_mode):
    assert re.findall(r"\((\w+)\)", planned(algorithm)) == [*options, "crashed_episodes"]
    page = (ROOT / "docs" / "from-ray.md").read_text(encoding="utf-8")
    section = page.partition("## Defaults that differ")[2].partition("\n## ")[0]
    assert all(option in section for option in options)
    of_rllib = migration.kept_defaults(algorithm, {"rules_version": 2}, {})
    assert not planned(algorithm, **{name.rpartition("/")[2]: value for name, value in of_rllib.items()})
