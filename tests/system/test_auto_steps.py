"""`covey auto` under a budget of env steps, where no clock has a say."""

import collections
import dataclasses
import os
from pathlib import Path

import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from in_process import invoke
from support import same_bits, saved_weights
from tiers import thorough
from toy_envs import Recall, Sign
from toy_limits import Shop, best_return

import covey
from covey import nn
from covey.algorithms import DQN, PPO, SAC
from covey.autotune import step_budget
from covey.experiment.attempt import Attempt
from covey.store.experiment import StoredExperiment

pytestmark = pytest.mark.usefixtures("no_report")
SMALL_DQN = DQN(network=nn.MLP(16), batch_size=16, updates_per_step=0.25)
SMALL_SAC = SAC(network=nn.MLP(16), batch_size=16, updates_per_step=0.25, memory=None)


class Metered(Recall):
    """Any process that makes one or takes a step adds a letter to the file `meter`."""

    def __init__(self, config):
        super().__init__(config)
        self.meter = os.open(config["meter"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(self.meter, b"m")

    def step(self, action):
        os.write(self.meter, b"s")
        return super().step(action)

    def close(self):
        os.close(self.meter)


def metered(name, steps, **arguments):
    """The result, the steps before the verdict, and the envs that were made."""
    meter = Path(name).absolute()
    env_config = {"meter": str(meter), "length": 7}
    found = covey.auto(Metered, steps=steps, seed=1, env_config=env_config, name=name, verbose=0, **arguments)
    letters, played = collections.Counter(meter.read_text()), found.evaluation
    judged = sum(episode["length"] for episode in played.episodes + played.baseline_episodes)
    return found, letters["s"] - judged, letters["m"]


@pytest.mark.thorough
def test_a_race_keeps_to_its_steps_and_its_loser_stops_early():
    covey.init(num_cpus=2)
    found, steps, _ = metered("raced", 12_000, algorithm="PPO")
    assert 0.9 * 12_000 <= steps <= 12_000
    loser, winner = sorted(StoredExperiment(found.path).trials.values(), key=lambda trial: trial.iteration)
    assert loser.stop_reason == "its recipe lost the race"
    assert loser.latest["timesteps_total"] < winner.latest["timesteps_total"] / 3
    assert found.steps <= winner.latest["timesteps_total"]
    assert found.evaluation.means["return"].value > 0.9  # without history, the most is 0.5


@pytest.mark.thorough
def test_any_number_of_cpus_gives_the_same_policy():
    weights = []
    for site in ({"num_cpus": 1}, {"num_cpus": 2}, {"local_mode": True}):
        covey.init(**site)
        weights.append(saved_weights(metered(f"run{len(weights)}", 12_000, algorithm="PPO")[0].checkpoint))
    assert same_bits(weights[0], weights[1]) and same_bits(weights[0], weights[2])


@pytest.mark.parametrize(
    "algorithm", [PPO(memory=8), thorough(SMALL_SAC), thorough(dataclasses.replace(SMALL_DQN, frames=2))]
)
def test_envs_that_live_across_rounds_change_no_bit(algorithm, local_mode, monkeypatch):
    stayed, steps, made = metered("stayed", 3000, algorithm=algorithm, baseline=lambda observation: 0)
    monkeypatch.setattr(Attempt, "_may_stay", lambda self: False)
    restarted, _, made_anew = metered("restarted", 3000, algorithm=algorithm, baseline=lambda observation: 0)
    assert same_bits(saved_weights(stayed.checkpoint), saved_weights(restarted.checkpoint))
    assert made < made_anew / 2 and steps <= 3000


@pytest.mark.thorough
def test_so_does_a_compiled_env_under_replay(local_mode, monkeypatch):
    stayed = covey.auto("covey/CartPole-v1", steps=8000, seed=1, algorithm=SMALL_DQN, verbose=0)
    monkeypatch.setattr(Attempt, "_may_stay", lambda self: False)
    restarted = covey.auto("covey/CartPole-v1", steps=8000, seed=1, algorithm=SMALL_DQN, verbose=0, name="again")
    assert same_bits(saved_weights(stayed.checkpoint), saved_weights(restarted.checkpoint))


@pytest.mark.thorough
def test_another_seed_gives_another_policy_and_a_run_goes_on_for_more_steps(local_mode, capsys):
    first, other = (covey.auto(Sign, steps=1500, seed=seed, algorithm=SMALL_DQN, name=f"s{seed}") for seed in (1, 2))
    assert not same_bits(saved_weights(first.checkpoint), saved_weights(other.checkpoint))
    assert "--stop steps=3000" in capsys.readouterr().out
    assert "for a total above its 1,500" in invoke("resume", first.path, "--stop", "steps=1000", code=1)
    invoke("resume", first.path, "--stop", "steps=3000")
    (trial,) = StoredExperiment(first.path).trials.values()
    assert 2000 < trial.latest["timesteps_total"] < 3000
    with pytest.raises(covey.ConfigError, match="began with seed=1"):
        covey.auto(Sign, steps=1500, seed=2, name="s1", resume=True)
    with pytest.raises(covey.ConfigError, match="began with gamma=None"):
        covey.auto(Sign, steps=1500, settings={"gamma": 0.5}, name="s1", resume=True)


@pytest.mark.thorough
def test_a_constraint_steers_it(local_mode, capsys):
    found = covey.auto(Shop, steps=30_000, seed=1, algorithm=PPO(epochs=3), constraints="sum(cost) <= 1.2")
    assert "sum(cost) <= 1.2 steers training" in capsys.readouterr().out
    spent, earned = (found.evaluation.means[name].value for name in ("sum(cost)", "return"))
    assert 0.6 < spent <= 1.2 and earned > 0.9 * best_return(spent)


def test_a_policy_that_is_worse_than_its_baseline_says_so_first_and_even_when_quiet(local_mode, capsys):
    def rule(observation):
        return int(observation[0] > 0)

    stuck = {"steps": 1500, "seed": 1, "algorithm": PPO(learning_rate=0), "baseline": rule, "warm_start": False}
    covey.auto(Sign, **stuck, verbose=0)
    assert "It is worse than rule" in capsys.readouterr().err
    covey.auto(Sign, **stuck, name="loud")
    summary = capsys.readouterr().out.split("Done in")[1]
    assert summary.splitlines()[1].startswith("  Verdict  It is worse than rule")
    assert "levelled off" not in summary


class Tank(Sign):
    """The best order is 1 above the first observation. Orders may be a thousand times larger."""

    action_space = spaces.Box(-1000, 1000, (1,))

    def reward(self, action):
        return -abs(float(action[0]) - self.last[0] - 1)


def top_up(observation):
    return observation[:1] + 0.9


@pytest.mark.thorough
def test_a_correction_races_a_copy_and_starts_as_the_rule(local_mode, capsys):
    found = covey.auto(Tank, steps=6000, seed=1, algorithm=PPO(epochs=3), baseline=top_up, name="tank")
    assert found.recipe == "PPO, as a correction to the rule"
    assert "once the rule is imported" in capsys.readouterr().out
    corrected = StoredExperiment(found.path).trials[1]
    assert next(iter(corrected.values("evaluation/episode_reward_mean").values())) == pytest.approx(-0.5, abs=1e-5)
    assert found.evaluation.differences["return"].low > 0
    assert covey.load_policy(found.checkpoint).act([0.5, 0.0]) == pytest.approx([1.5], abs=0.1)
    assert covey.auto(Tank, steps=2000, name="tank", resume=True, verbose=0).recipe == found.recipe
    invoke("tune", found.config_file)
    assert covey.auto(Tank, steps=2000, algorithm="PPO", baseline=top_up, correct=False, verbose=0).recipe == "PPO"


@given(st.integers(1000, 10**7), st.sampled_from([1, 8, 256]), st.integers(1, 3), st.floats(0, 1), st.randoms())
def test_no_run_of_rounds_passes_the_budget(total, batch, trials, share, random):
    longest = max(1, int(share * step_budget.LONGEST_SHARE * total))
    allowance = step_budget.StepAllowance(total, total // 10, batch, random.randint(1, longest), longest)
    left = total - allowance.before_training
    for _ in range(40):
        steps, episodes = step_budget.next_round(allowance, left, trials, 1)
        if not steps:
            break
        allowance.episode_steps = random.randint(1, longest)
        left -= trials * (steps + episodes * allowance.episode_steps)
    assert not steps
    assert 0 <= left <= trials * (2 * max(longest, step_budget.RESERVED_SHARE * total) + batch)
