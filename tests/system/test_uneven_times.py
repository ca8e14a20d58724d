"""Whole runs on envs whose steps take uneven times."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from in_process import execute, invoke
from own_pqn import PQN
from support import ROOT, WITH_REPLAY, learning_options, policy_trainer, same_bits, small, trained, weights
from tiers import thorough, thorough_except
from toy_durations import BEST_VALUE, DURATIONS, GAMMA, ONE, REWARDS, Jobs, Rota

import covey
from covey.algorithms import PPO
from covey.autotune import variations
from covey.report.text import value_text
from covey.rllib.algorithms import Algorithm

CASES = [("PPO", False), ("DQN", False), ("IMPALA", False), ("SAC", False), ("SAC", True), ("TD3", True)]
CASES += [("A2C", False), ("APPO", False), ("APEX", False)]


def learned(name, env_config, iterations=25, **options):
    options = learning_options(name, env_config.get("is_continuous")) | options
    algorithm = small(name, env=Jobs, env_config=env_config, gamma=GAMMA, num_workers=0, **options).build()
    for _ in range(iterations):
        algorithm.train()
    return algorithm


@pytest.mark.parametrize(("name", "is_continuous"), thorough_except([*CASES[:3], ("TD3", True)], CASES))
def test_the_best_job_is_the_quick_one_by_time_and_the_slow_one_by_steps(name, is_continuous):
    options = {"n_step": 2} if name == "DQN" else {}
    timed, untimed = (
        covey.load_policy(learned(name, {"is_continuous": is_continuous, "is_timed": is_timed}, 40, **options).save())
        for is_timed in (True, False)
    )
    assert (timed.act(ONE), untimed.act(ONE)) == (pytest.approx(0, abs=0.1), pytest.approx(1, abs=0.1))
    assert untimed.value(ONE) == pytest.approx(REWARDS[1] / (1 - GAMMA), rel=0.15)
    assert timed.value(ONE) == pytest.approx(BEST_VALUE, rel=0.2)


@pytest.mark.parametrize("model", [{}, thorough({"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4})])
def test_dqn_learns_the_exact_q_values(model):
    q_values = covey.load_policy(learned("DQN", {}, 40, model=model, lr=0.003).save()).q_values(ONE)
    expected = [reward + GAMMA**hours * BEST_VALUE for reward, hours in zip(REWARDS, DURATIONS, strict=True)]
    np.testing.assert_allclose(q_values, expected, rtol=0.02)


def test_a_critic_of_costs_discounts_by_time():
    algorithm = learned("PPO", {}, 40, constraints=["sum(hours) <= 1000"])
    cost = policy_trainer(algorithm).learner.cost_values(ONE[None])[0, 0]
    assert cost == pytest.approx(DURATIONS[0] / (1 - GAMMA ** DURATIONS[0]), rel=0.05)


def test_a_recording_holds_the_durations_and_marwil_reads_them():
    algorithm = small("MARWIL", env=Jobs, env_config={"length": 3}, gamma=GAMMA).build()
    algorithm.train()
    data = policy_trainer(algorithm).data
    jobs = data.actions(np.arange(data.count)).astype(int).reshape(-1, 3)
    starts = np.cumsum(np.take(DURATIONS, jobs), axis=1) - np.take(DURATIONS, jobs)
    np.testing.assert_allclose(data.facts[::3, 1], (GAMMA**starts * np.take(REWARDS, jobs)).sum(axis=1))


def test_a_custom_algorithm_gets_the_durations_or_is_refused(local_mode):
    class Unaware(PQN):
        uses_durations = False

    settings = {"gamma": GAMMA, "envs": 2, "batch_steps": 128, "learning_rate": 0.01, "exploration_steps": 1000}
    run = covey.fit(PQN(**settings), Jobs, steps=4000, seed=1, verbose=0)
    assert run.policy.act(ONE) == 0
    assert run.evaluate(episodes=2).means["hours"].value == 20 * DURATIONS[0]  # the episode's total
    with pytest.raises(covey.CoveyError, match=r"Unaware would discount them all alike"):
        covey.fit(Unaware(**settings), Jobs, steps=100, seed=1, verbose=0)


class Desk(covey.Simulation):
    """Two SimPy processes ask whether to serve a customer. One that is served blocks the next, by the mask."""

    observation_space = Dict({"price": Box(0, 1, (1,)), "action_mask": MultiBinary(2)})
    action_space = Discrete(2)

    def simulate(self, agent):
        self.env, self.earned, self.is_free = simpy.Environment(), 0.0, True
        for _ in range(2):
            self.env.process(self.customers(agent))
        self.env.run(until=30)
        agent.truncate(self.observe(0.0), self.earned, time=self.env.now)

    def observe(self, price):
        return {"price": np.float32([price]), "action_mask": np.int8([1, self.is_free])}

    def customers(self, agent):
        while True:
            yield self.env.timeout(self.np_random.integers(1, 4))
            price = self.np_random.random()
            serves = agent.act(self.observe(price), self.earned, time=self.env.now, info={"paid": self.earned})
            assert self.is_free or not serves
            self.earned, self.is_free = price * serves, not serves


class SavedJobs(gym.vector.SyncVectorEnv):
    def __init__(self):
        super().__init__([Jobs] * 2)

    def get_state(self):
        return [env.steps for env in self.envs], self._autoreset_envs

    def set_state(self, state):
        (self.envs[0].steps, self.envs[1].steps), self._autoreset_envs = copy.deepcopy(state)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PPO", {"env": Desk, "normalize_rewards": True}),
        ("DQN", {"env": Desk, "horizon": 7, "num_atoms": 5}),
        ("IMPALA", {"env": Desk}),
        ("PPO", {"env": Rota}),
        ("PPO", {"env": SavedJobs}),
        thorough("DQN", {"env": Rota}),
    ],
)
def test_a_resume_after_every_iteration_is_exact(name, options, capsys):
    replay = {"n_step": 3, "buffer_size": 150} if name in WITH_REPLAY else {}
    config = small(name, num_workers=0, num_envs_per_worker=2, **options, **replay)
    path = config.build().save()
    for _ in range(4):
        algorithm = Algorithm.from_checkpoint(path)
        algorithm.train()
        path = algorithm.save()
        algorithm.stop()
    assert "could not be restored" not in capsys.readouterr().err
    assert same_bits(weights(algorithm), trained(config, 4)[0])


@pytest.mark.thorough
def test_a_simulation_trains_under_a_constraint_and_plays_as_it_is_evaluated(local_mode):
    def when_free(observation):
        return observation["action_mask"][1]

    options = {"constraints": "sum(paid) >= 0", "evaluate_every": 1024, "warm_start": when_free}
    run = covey.fit(PPO(), Desk, steps=1024, seed=1, workers=2, verbose=0, **options)
    assert run.history[-1].measures["sum(paid)"] > 3
    returns = [Desk().play(run.policy, seed) for seed in range(50)]
    means = run.evaluate(episodes=50).means
    assert np.mean(returns) == pytest.approx(means["return"].value, rel=0.15)
    assert "step_duration" not in means


def test_check_warns_of_a_short_horizon_and_gives_a_gamma_for_the_unit():
    output = invoke("check", "toy_durations.InSeconds", "--seconds", "0.1")
    assert "only about 1.1 decisions ahead" in " ".join(output.split())
    assert f"gamma: {0.99 ** (1 / 300):.7f}" in output
    assert value_text(0.99 ** (1 / 300)) == "0.999966"


def test_auto_varies_the_horizon_in_decisions_whatever_the_unit():
    values = {"gamma": 0.99 ** (1 / 300), "lambda": 0.9, "lr": 1e-3, "entropy_coeff": 0.01}
    gammas = [variations.varied(values, number, 300)["gamma"] ** 300 for number in range(len(variations.VARIATIONS))]
    assert sorted(set(np.round(gammas, 3))) == [0.97, 0.99, 0.997]


def test_the_example_runs_as_a_script(local_mode):
    source = (ROOT / "examples/paint_line.py").read_text("utf-8")
    output = execute(source.replace("1_000_000", "1000").replace("episodes=300", "episodes=5"))
    assert "It is worse than reorder_levels" in output
