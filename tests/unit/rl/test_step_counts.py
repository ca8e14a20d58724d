"""What schedules, epochs and target intervals count."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import same_bits, small, trained, weights

import covey
from covey.rl.algorithms.impala import APPOSettings
from covey.rl.data.steps import Steps
from covey.rllib.algorithms import Algorithm
from covey.rllib.env.multi_agent_env import make_multi_agent

pytestmark = pytest.mark.usefixtures("local_mode")
FALLING = [[0, 0.01], [10_000, 0.0]]


def steps_counted(name, option, **options):
    """By the schedule, for each env step before the last update."""
    agents = {"env": make_multi_agent("Pendulum-v1"), "env_config": {"num_agents": 4}, "num_workers": 0}
    result = trained(small(name, **agents, **{option: FALLING}, **options), 2)[1][-1]
    statistics = result["info"]["learner"]["default_policy"]["learner_stats"]
    value = statistics["cur_lr" if option.startswith("lr") else "entropy_coeff"]
    unlearned = {"PPO": 128, "A2C": 32}.get(name, 64)  # the last batch, and one that waits
    return (1 - value / 0.01) * 10_000 / (result["num_env_steps_sampled"] - unlearned)


@pytest.mark.parametrize("name", ["PPO", "APPO", "IMPALA", "A2C"])
@pytest.mark.parametrize("option", ["lr_schedule", "entropy_coeff_schedule"])
def test_the_old_stacks_schedules_count_every_agents_steps(name, option):
    assert steps_counted(name, option) == pytest.approx(4)


def test_other_schedules_count_env_steps():
    assert steps_counted("PPO", "lr") == pytest.approx(1)
    assert steps_counted("PPO", "lr_schedule", schedules_count_agent_steps=False) == pytest.approx(1)


def on_log(**options):
    Path("log.csv").write_text("obs,action\n" + "".join(f"{row / 100},{row % 2}\n" for row in range(100)))
    config = covey.BCConfig().environment(observation_space=Box(0, 1, (1,)), action_space=Discrete(2))
    return config.training(input_="log.csv", train_batch_size=32, model={"fcnet_hiddens": [4]}, seed=0, **options)


def test_with_a_learner_of_its_own_an_iteration_passes_over_every_row(monkeypatch):
    drawn, actions = [], Steps.actions
    monkeypatch.setattr(Steps, "actions", lambda self, rows: drawn.append(rows) or actions(self, rows))
    results = trained(on_log(num_learners=1), 2)[1]
    assert [result["timesteps_total"] for result in results] == [128, 256]
    first, second = np.concatenate(drawn).reshape(2, -1)
    assert set(first) == set(second) == set(range(100))
    assert first.tolist() != second.tolist()


def test_epochs_resume_exactly():
    algorithm = on_log(num_learners=1).build()
    algorithm.train()
    resumed = Algorithm.from_checkpoint(algorithm.save())
    algorithm.train(), resumed.train()
    assert same_bits(weights(algorithm), weights(resumed))


@pytest.mark.parametrize(
    ("options", "steps"), [({}, 32), ({"num_learners": 1, "dataset_num_iters_per_learner": 2}, 64)]
)
def test_otherwise_an_iteration_is_a_number_of_updates(options, steps):
    assert trained(on_log(**options), 1)[1][0]["timesteps_total"] == steps


def test_several_learners_are_refused():
    with pytest.raises(covey.ConfigError, match="num_learners=2 is not supported"):
        on_log(num_learners=2).build()


@pytest.mark.parametrize(("frequency", "buffer", "batches"), [(2, 8, 16), (0.125, 16, 2), (0.3, 4, 2), (0.5, 1, 1)])
def test_appos_target_frequency_may_be_a_fraction(frequency, buffer, batches):
    options = {"target_network_update_freq": frequency, "circular_buffer_num_batches": buffer}
    assert APPOSettings(**options).target_interval == batches
    small("APPO", **options).build().stop()
