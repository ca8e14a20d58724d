"""What random play shows of an env: each fault where it is planted, and none where it is not."""

import gymnasium
import numpy as np
import pytest
import toy_agents
import toy_envs
import toy_faults as faults
import toy_lists
from gymnasium import spaces
from in_process import invoke
from support import write
from threadpoolctl import threadpool_limits
from tiers import thorough

import covey
from covey.diagnosis.env_symptoms import env_symptoms
from covey.diagnosis.hidden_state import hidden_state
from covey.diagnosis.transcript import random_transcript
from covey.envs.source import find_env


@pytest.fixture(autouse=True)
def one_thread():
    """More only spin, at these sizes."""
    with threadpool_limits(1):
        yield


def played(env, steps=1600, **config):
    return random_transcript(find_env(env, config), steps, None)


def symptoms_of(env, steps=1600, **config):
    transcript = played(env, steps, **config)
    assert not transcript.error
    return {symptom.name: f"{symptom.evidence} {symptom.advice}" for symptom in env_symptoms(transcript)}


class Counted(gymnasium.Wrapper):
    """Writes down the steps of all its instances, and refuses to exist twice at once."""

    steps, is_open = [], False

    def __init__(self, env_id):
        assert not Counted.is_open
        super().__init__(gymnasium.make(env_id))
        Counted.is_open = True

    def reset(self, *, seed=None, options=None):
        self.last, info = super().reset(seed=seed)
        return self.last, info

    def step(self, action):
        observation, *rest = super().step(action)
        Counted.steps.append((self.last, action, *rest[:3], observation))
        self.last = observation
        return observation, *rest

    def close(self):
        Counted.is_open = False


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0"])
def test_a_transcript_has_what_the_env_gave_and_counts_every_step(env_id, monkeypatch):
    monkeypatch.setattr(Counted, "steps", [])
    watched = []
    source = find_env(Counted, {"env_id": env_id})
    transcript = random_transcript(source, 400, None, watch=lambda *step: watched.append(step))
    assert len(transcript) == 300 < transcript.steps == len(Counted.steps) <= 400
    before, actions, rewards, terminated, truncated, after = zip(*Counted.steps[:300], strict=True)
    np.testing.assert_array_equal(transcript.observations, before)
    np.testing.assert_array_equal(transcript.actions[:, 0], actions)
    assert (tuple(transcript.rewards), tuple(transcript.terminated)) == (rewards, terminated)
    np.testing.assert_array_equal(
        transcript.bounds[1:-1], 1 + np.flatnonzero(np.logical_or(terminated, truncated)[:-1])
    )
    np.testing.assert_array_equal([(step[0], step[3]) for step in watched], list(zip(before, after, strict=True)))
    np.testing.assert_array_equal(random_transcript(source, 400, None).observations, transcript.observations)


def test_columns_have_the_users_names():
    assert played(faults.stuck_sensor, 8).columns == [
        *(f"observation['alarms'][{at}]" for at in range(2)),
        *(f"observation['cart'][{at}]" for at in range(4)),
        *(f"observation['mode'] == {value}" for value in range(3)),
        "observation['wind']",
    ]


def test_whether_random_play_has_seen_a_reward():
    car, cue = played("MountainCar-v0"), played(faults.Cue)
    assert (car.has_seen_reward, car.rewarded_share) == (False, 0)
    assert cue.has_seen_reward and cue.rewarded_share == pytest.approx(min(cue.returns.mean(), 1 - cue.returns.mean()))
    assert played("Pendulum-v1", 200).has_seen_reward  # although no episode has ended
    assert played(toy_agents.Nim, 200).has_seen_reward  # although the two returns add up to 0


@pytest.mark.parametrize(
    ("env", "config", "name", "words"),
    [
        (
            faults.ignored_actions,
            {},
            "actions change nothing",
            "400 steps gave exactly the same observations and rewards",
        ),
        (faults.Walk, {"pays_for_noise": True}, "actions change nothing", "although the observations differed"),
        (faults.constant_reward, {}, "constant reward", "was 1 in all 1,200 steps"),
        (faults.no_reward, {}, "reward never seen", "novelty=True"),
        (faults.stuck_sensor, {}, "constant field", "drop_fields=['wind']"),
        (faults.stuck_element, {}, "constant field", "observation[4] never changed"),
        (faults.in_millimetres, {}, "field out of scale", "observation[0] is typically"),
        (faults.Walk, {"terminates": True}, "time limit as termination", "All 60 terminated episodes ended at step 20"),
        (faults.cartpole_without_velocities, {}, "hidden state", "memory=64"),
    ],
)
def test_a_planted_fault_is_named_and_nothing_else(env, config, name, words):
    found = symptoms_of(env, **config)
    assert list(found) == [name] and words in found[name]


@pytest.mark.parametrize(
    ("env", "config"),
    [
        *((name, {}) for name in ("CartPole-v1", "Pendulum-v1", "Blackjack-v1")),
        *((faults.Walk, {"terminates": True, "clock": clock}) for clock in ("count", "dial", "flag")),
        (toy_agents.Nim, {}),
    ],
)
def test_a_healthy_env_has_no_symptom(env, config):
    assert symptoms_of(env, **config) == {}


def test_a_number_that_only_tends_to_grow_is_no_clock():
    assert "time limit as termination" in symptoms_of(faults.Walk, 400, terminates=True, clock="rough")


def test_a_cost_for_each_step_is_healthy_if_held_actions_end_an_episode_sooner():
    class Corridor(gymnasium.Env):
        observation_space, action_space = faults.box(1), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.place = self.time = 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.place, self.time = self.place + 2 * action - 1, self.time + 1
            return np.float32([self.place]), -1.0, self.place == self.goal, self.time == 30, {}

    Corridor.goal = 24
    assert not played(Corridor).has_seen_reward and symptoms_of(Corridor) == {}
    Corridor.goal = 100
    assert list(symptoms_of(Corridor)) == ["constant reward"]


@pytest.mark.parametrize(
    ("env", "config", "steps", "lags"),
    [
        (faults.pendulum_without_velocity, {}, 200, (1, 2)),
        (faults.cartpole_without_velocities, {}, 200, (1, 2)),
        (faults.Inventory, {"lead_time": 4}, 1600, (4, 4)),
        (faults.Cue, {}, 1600, (11, 11)),
        thorough(faults.Cue, {"length": 50, "shows_end": False}, 8000, (49, 49)),
        thorough(faults.Cue, {"length": 20, "noise": 6}, 8000, (19, 19)),
        ("popgym.envs.RepeatPreviousEasy", {}, 1000, (3, 4)),
        ("popgym.envs.RepeatFirstEasy", {}, 2000, (40, 51)),
        thorough("popgym.envs.CountRecallEasy", {}, 16_000, (40, 51)),
    ],
)
def test_a_hidden_state_is_found_with_its_lag(env, config, steps, lags):
    if isinstance(env, str):
        pytest.importorskip("popgym")
    hidden = hidden_state(played(env, steps, **config))
    assert hidden.verdict == "yes" and lags[0] <= hidden.lag <= lags[1]


def test_the_gain_is_the_share_of_the_variance_that_history_explains():
    # With stock to spare, it changes by an old order, from 0 to 8 and so of variance 20/3, less a demand of variance 4.
    hidden = hidden_state(played(faults.Inventory, 3000, lead_time=1, first_stock=1000))
    assert hidden.gain == pytest.approx(20 / 3 / (20 / 3 + 4), abs=0.07)  # both forecasts also err a little


@pytest.mark.parametrize(
    ("env", "config"),
    [
        ("Acrobot-v1", {}),  # history helps to fit its dynamics
        (faults.Swell, {}),  # history forecasts what does not matter
        (faults.Inventory, {"shows_orders": True}),
        thorough("Taxi-v4", {}),
        thorough("FrozenLake-v1", {}),
    ],
)
def test_no_state_is_hidden_where_all_that_matters_is_observed(env, config):
    assert hidden_state(played(env, 3000, **config)).verdict == "no"


@pytest.mark.thorough
def test_the_verdict_does_not_depend_on_the_number_of_threads():
    transcript = played(faults.Inventory)
    alone = hidden_state(transcript)
    with threadpool_limits(2):
        together = hidden_state(transcript)
    assert (alone.verdict, alone.lag, alone.gain) == (together.verdict, together.lag, pytest.approx(together.gain))


def camera():
    def picture(state):
        image = np.zeros((48, 48, 3), np.uint8)
        image[0, int(24 + 50 * state[2])] = 255
        return image

    return faults.seen_as("CartPole-v1", picture, spaces.Box(0, 255, (48, 48, 3), np.uint8))


@pytest.mark.parametrize("env", [camera, toy_lists.Amounts])
def test_what_cannot_be_measured_raises_no_alarm(env):
    transcript = played(env, 600)
    assert len(transcript) == 450 and transcript.observations.shape[1] <= 64
    assert not hidden_state(transcript).is_measured
    assert not {"hidden state", "constant field"} & {symptom.name for symptom in env_symptoms(transcript)}


class Tank(covey.Simulation):
    observation_space, action_space = faults.box(1), spaces.Discrete(2)

    def simulate(self, agent):
        level = 0.0
        for _ in range(10):
            level += agent.act(np.float32([level]), reward=-abs(level)) - 0.5
        agent.truncate(np.float32([level]), reward=-abs(level))


def vector():
    return gymnasium.make_vec("CartPole-v1", 3, "sync")


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (Tank, {}),
        (vector, {}),
        ("covey/Pendulum-v1", {}),
        (toy_envs.Masked, {"length": 4}),
        (toy_envs.Sign, {"length": None}),
        (toy_envs.AnySpaces, {}),
        (toy_lists.Errand, {"changes_after": 1}),
        (toy_agents.Unlike, {}),
        (toy_agents.Crowd, {}),
    ],
)
def test_every_kind_of_env_is_played(env, config):
    transcript = played(env, 480, **config)
    assert not transcript.error and 360 <= transcript.steps <= 480 and len(transcript) >= 120
    assert transcript.observations.shape == (len(transcript), len(transcript.columns))
    assert "hidden state" not in [symptom.name for symptom in env_symptoms(transcript)]


def test_an_env_that_raises_gives_what_it_has_played():
    transcript = played(faults.Walk, 200, raises_at=10)
    assert transcript.error == "RuntimeError: the simulator fell over"
    assert (transcript.steps, len(transcript), len(transcript.returns)) == (150, 135, 0)
    assert env_symptoms(transcript) == []

    def unmakable():
        raise OSError("no licence")

    transcript = played(unmakable)
    assert "no licence" in transcript.error and not transcript.has_seen_reward and env_symptoms(transcript) == []
    assert not hidden_state(transcript).is_measured


def test_check_prints_each_symptom_with_its_next_step(local_mode, monkeypatch):
    monkeypatch.setattr("covey.cli.check.ENOUGH_STEPS", 1000)
    output = invoke("check", "toy_faults.cartpole_without_velocities", "--seconds", "4")
    said = " ".join(output.split())
    assert "but heed the warnings" in said and "Warning The observation hides part of the state" in said
    write("start.yaml", output.split("for covey tune:\n")[1])
    assert "memory: 64" in output and "Plan for PPO" in invoke("plan", "start.yaml")

    said = " ".join(invoke("check", "CartPole-v1", "--seconds", "4").split())
    assert "750 steps of random play showed no fault" in said and "arning" not in said and "memory" not in said
