"""What `covey auto` chooses, from an env's spaces and from random play, and what it leaves to its user."""

import dataclasses
import functools
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward
from in_process import invoke
from own_code import Gated, Reinforce
from tiers import thorough_except
from toy_envs import Recall, Sign
from toy_faults import Inventory
from toy_goals import Walk
from toy_lists import FORMS, Amounts, Jobs

import covey
from covey import nn, search
from covey.algorithms import A2C, DQN, PPO
from covey.autotune import space
from covey.autotune.fixed import fixed_from
from covey.autotune.survey import survey
from covey.autotune.terms import Terms
from covey.autotune.traits import traits_of
from covey.autotune.variations import novelty_weight
from covey.diagnosis.hidden_state import HiddenState
from covey.envs.source import find_env
from covey.rl.checkpoint import read_checkpoint
from covey.store.experiment import StoredExperiment

pytestmark = pytest.mark.usefixtures("local_mode", "no_report")
PLENTY, FEW = Terms(math.inf, 2, steps=10**6), Terms(math.inf, 2, steps=50_000)


class LenientJobs(Jobs):
    """A job that is not there counts as waiting. A job pays by its size."""

    def step(self, action):
        row = action - self.first_row
        reward = self.sizes[row] - 100 if 0 <= row < len(self.sizes) else 0.0
        self.steps += 1
        return self.draw(), reward, False, self.steps == 7, {}


class Dashboard(LenientJobs):
    """Its table happens to have a row for each action but one."""

    def step(self, action):
        reward, self.steps = float(action == 2 + self.sign), self.steps + 1
        return self.draw(), reward, False, self.steps == 7, {}


def positions_only():
    space = gymnasium.spaces.Box(-5, 5, (2,))
    return TransformObservation(gymnasium.make("CartPole-v1"), lambda observation: observation[::2], space)


def rescaled_walk():
    return TransformReward(Walk(), lambda reward: 2 * reward)


@functools.cache
def looked_at(env, **env_config):
    source = find_env(env, env_config)
    seen = survey(source, None, math.inf, math.inf, budget_steps=10_000)
    return dataclasses.replace(seen, traits=traits_of(source, seen.cast, 2000, None))


def recipes(seen, terms=PLENTY, **changes):
    return [one.name for one in space.start_for(seen, dataclasses.replace(terms, **changes)).contenders]


@pytest.mark.parametrize(
    ("env", "with_plenty", "with_few"),
    [
        ("CartPole-v1", ["PPO"], ["DQN"]),
        (positions_only, ["PPO with memory", "PPO with 4 frames"], ["DQN with 4 frames"]),
        (Inventory, ["PPO with memory", "PPO"], ["DQN with memory"]),  # frames would not show the open orders
        ("MountainCar-v0", ["PPO with novelty"], ["PPO with novelty"]),
        (Walk, ["DQN with hindsight"], ["DQN with hindsight"]),
    ],
)
def test_it_adds_what_the_env_needs(env, with_plenty, with_few):
    assert (recipes(looked_at(env)), recipes(looked_at(env), FEW)) == (with_plenty, with_few)


def test_a_memory_reaches_back_to_a_far_cue():
    favourite, rival = space.start_for(looked_at(Recall, length=12), PLENTY).contenders
    assert favourite.config["model"]["use_lstm"] and favourite.config["model"]["max_seq_len"] >= 12
    assert rival.name == "PPO"


def test_a_doubt_about_hidden_state_is_raced_unless_only_one_env_can_exist():
    seen = looked_at("CartPole-v1")
    seen = dataclasses.replace(seen, traits=dataclasses.replace(seen.traits, hidden=HiddenState("unclear", 0.1, 2)))
    assert recipes(seen) == ["PPO", "PPO with memory"]
    licensed = dataclasses.replace(seen, findings=dataclasses.replace(seen.findings, only_one="one licence"))
    assert recipes(licensed) == ["PPO"]


def test_where_doing_nothing_costs_least_the_rival_gets_novelty():
    seen = looked_at(positions_only)
    unpaid = dataclasses.replace(seen, traits=dataclasses.replace(seen.traits, has_been_paid=False))
    assert recipes(unpaid) == ["PPO with memory", "PPO with 4 frames and novelty"]


def test_a_text_is_left_out_by_name_only_if_it_changes():
    assert recipes(looked_at("minigrid:MiniGrid-GoToDoor-5x5-v0"))[0] == "PPO with no 'mission'"
    assert not looked_at("minigrid:MiniGrid-Empty-5x5-v0").traits.changing_texts


def test_no_hindsight_where_compute_reward_is_not_what_the_env_pays():
    assert not looked_at(rescaled_walk).traits.has_goals


@pytest.mark.parametrize("wait_last", [False, True])
@pytest.mark.parametrize("form", thorough_except(["stacked", "padded"], FORMS))
def test_it_measures_which_row_an_action_picks(form, wait_last):
    first, *rivals = looked_at(LenientJobs, form=form, wait_last=wait_last).traits.entities.networks
    assert (first.picks, first.options_before, first.options_after) == ("jobs", int(not wait_last), int(wait_last))
    assert rivals == ([None] if form in ("padded", "columns") else [])


def test_rows_that_no_action_picks():
    assert looked_at(Dashboard, form="padded").traits.entities.networks[0] is None
    assert looked_at(Dashboard).traits.entities.networks[0] == nn.Sets(longest={"jobs": 8})
    assert looked_at(Amounts).traits.entities.networks == (nn.Sets(longest={"jobs": 8}),)


@pytest.mark.thorough
def test_a_sequence_trains_with_no_hint():
    found = covey.auto(LenientJobs, steps=5000, seed=1, algorithm="PPO", verbose=0)
    assert found.recipe == "PPO with nn.Sets(picks='jobs', options_before=1)"
    jobs = np.float32([[1, 0, size] for size in (95, 90, 115, 100)])
    assert covey.load_policy(found.checkpoint).act({"jobs": jobs, "sign": [1.0]}) == 3


def test_constraints_prefer_an_algorithm_that_they_steer():
    assert recipes(looked_at("CartPole-v1"), FEW, is_constrained=True) == ["SAC"]
    assert recipes(looked_at(Walk), is_constrained=True)[0] == "PPO"


@pytest.mark.parametrize(
    ("algorithm", "settings", "expected"),
    [
        ("a2c", None, ["A2C with memory", "A2C with 4 frames"]),
        (PPO(memory=None), None, ["PPO"]),
        (None, {"frames": 2}, ["PPO"]),
        (None, {"dueling": False}, ["DQN with 4 frames"]),
        (DQN, {"gamma": 0.5}, ["DQN with 4 frames"]),
    ],
)
def test_it_chooses_only_what_the_user_leaves_open(algorithm, settings, expected):
    assert recipes(looked_at(positions_only), fixed=fixed_from(algorithm, None, settings, None)) == expected


@pytest.mark.thorough
def test_a_fixed_value_holds_in_every_trial_even_if_it_is_the_default(monkeypatch):
    start_for = space.start_for
    monkeypatch.setattr(space, "start_for", lambda *given: dataclasses.replace(start_for(*given), trials=3))
    algorithm = PPO(gamma=0.99, gae_lambda=0.9, decay=False, learning_rate=0.002, batch_steps=64, epochs=1)
    found = covey.auto(Sign, steps=4000, seed=1, algorithm=algorithm, network=Gated, verbose=0)
    configs = [row["config"] for trial in StoredExperiment(found.path).trials.values() for row in trial.history()]
    assert {(one["gamma"], one["lambda"], one["lr"]) for one in configs} == {(0.99, 0.9, 0.002)}
    assert len({one["entropy_coeff"] for one in configs}) > 1
    assert "Gated" in str(found.config["model"]["network"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "PPQ"}, "can train PPO, A2C"),
        ({"algorithm": Reinforce()}, "use covey.fit"),
        ({"settings": {"gama": 0.9}}, "mean 'gamma'"),
        ({"algorithm": A2C, "settings": {"epochs": 2}}, "It belongs to PPO and APPO"),
        ({"settings": {"epochs": 2, "dueling": False}}, "No one algorithm has"),
        ({"algorithm": PPO(network=nn.MLP(8)), "network": nn.MLP(4)}, "network is given twice"),
        ({"settings": {"gamma": search.uniform(0.9, 1)}}, "one value for gamma"),
        ({"settings": {"gamma": 2}}, "gamma"),
        ({"settings": {"updates_per_step": "many"}}, "updates_per_step"),
        ({"settings": {"envs": 3}, "workers": 2}, "3 envs cannot be shared equally among 2 workers"),
        ({"algorithm": "TD3"}, "TD3 needs continuous actions"),
        ({"steps": 500}, "Allow 1,000 or more"),
        ({"steps": 2000, "env_config": {"length": 10**6}, "horizon": 300}, "Allow 3,000 or more"),
    ],
)
def test_what_cannot_be_is_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(covey.CoveyError, match=message):
        covey.auto(Sign, **{"steps": 2000} | arguments, storage_path=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_the_command_takes_settings():
    printed = invoke(
        "auto", "toy_envs:Sign", "--steps", "1500", "--algorithm", "ppo", "--set", "network=[8]", "--name", "a"
    )
    assert "Recipe   PPO" in printed
    assert read_checkpoint("results/a/best_policy").state["config"]["model"]["fcnet_hiddens"] == [8]


def test_novelty_stays_until_a_reward_is_found_and_then_falls_by_degrees():
    assert [novelty_weight(1.0, progress, False) for progress in (0.1, 0.9)] == [1, 1]
    assert [novelty_weight(1.0, progress, True) for progress in (0.1, 0.9)] == [0.8, 0.5]
    assert novelty_weight(0.2, 0.9, True) == novelty_weight(0.0, 0.1, True) == 0
