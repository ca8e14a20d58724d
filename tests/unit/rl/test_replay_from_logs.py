"""DQN, SAC and TD3 with a log in their replay buffer. Drawn batches are checked against the log's own rows."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium import spaces
from support import policy_trainer, recorded, same_bits, small, trained, weights, write

import covey
from covey import ConfigError, nn
from covey.algorithms import DQN, SAC, TD3
from covey.rl.kernels.layout import DISCOUNT, REWARD
from covey.rl.off_policy import logged_fragments
from covey.rllib.algorithms import Algorithm
from covey.trials.plain_dialect import PlainDialect

pytestmark = pytest.mark.usefixtures("local_mode")
GAMMA, TIC_TAC_TOE = 0.9, "pettingzoo.classic.tictactoe_v3:env"


class Numbered(gymnasium.Env):
    """Its observations are negative, and a log's are not."""

    observation_space = spaces.Dict(x=spaces.Box(-1, 9999, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return {"x": np.full(1, -1, np.float32), "action_mask": np.ones(3, np.int8)}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def mask_at(x):
    return [int(option != x % 3) for option in range(3)]


def write_log(count, seed=0):
    """Interleaved episodes that end in each way. A step's observation x is its episode's start plus its number."""
    rng, episodes = np.random.default_rng(seed), []
    for number in range(count):
        length, ending = rng.integers(1, 9), ("terminated", "truncated", "unknown")[number % 3]
        steps = [
            {"episode": number, "t": t, "x": 10 * number + t, "action": (10 * number + t + 1) % 3}
            | {"reward": rng.integers(-9, 9), "step_duration": rng.choice([0.5, 1, 2]), "terminated": 0, "truncated": 0}
            for t in range(length)
        ]
        steps[-1] |= {} if ending == "unknown" else {ending: 1}
        episodes.append(steps)
    with Path("log.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*episodes[0][0], "action_mask"])
        writer.writeheader()
        for step in sorted((step for steps in episodes for step in steps), key=lambda step: step["t"]):
            writer.writerow(step | {"action_mask": json.dumps(mask_at(step["x"]))})
    return episodes


def transitions_of(episodes, n_step, frames):
    """By x: the stack, the action, the return, the discount, and the stack that a target bootstraps from."""
    expected = {}
    for steps in episodes:
        known = len(steps) if steps[-1]["terminated"] else len(steps) - 1
        stacks = [[steps[max(0, t - back)]["x"] for back in reversed(range(frames))] for t in range(len(steps))]
        for t in range(known):
            total, discount, stop = 0.0, 1.0, min(t + n_step, known)
            for step in steps[t:stop]:
                total += discount * step["reward"]
                discount *= 0 if step["terminated"] else GAMMA ** step["step_duration"]
            expected[steps[t]["x"]] = stacks[t], steps[t]["action"], total, discount, stacks[stop] if discount else None
    return expected


def drawn_steps(algorithm, expected):
    """The x of every logged step that can be drawn, after checking it."""
    trainer, found, rng = policy_trainer(algorithm), set(), np.random.default_rng(0)
    column = trainer.description.columns["x",].start
    for _ in range(6):
        batch = trainer.buffer.draw(rng, None, 0.0)
        stacks = batch.observations[:, :, column::4].astype(int).tolist()
        for row in np.unique([stack[-1] for stack in stacks[0]], return_index=True)[1]:
            if (x := stacks[0][row][-1]) < 0:
                continue
            stack, action, total, discount, later = expected[x]
            assert (stacks[0][row], batch.actions[row, 0], batch.masks[0, row].tolist()) == (stack, action, mask_at(x))
            assert batch.facts[[REWARD, DISCOUNT], row] == pytest.approx([total, discount], rel=1e-5, abs=1e-6)
            if later:
                assert (stacks[1][row], batch.masks[1, row].tolist()) == (later, mask_at(later[-1]))
            found.add(x)
    return found


def config_for_log(**options):
    usual = {"env": Numbered, "gamma": GAMMA, "n_step": 3, "train_batch_size": 512, "buffer_size": 500}
    config = small("DQN", **usual | options)
    return config.training(model={"framestack": 3})


@pytest.mark.parametrize("is_prioritised", [False, True])
def test_every_step_with_an_outcome_is_drawn_as_the_log_has_it(is_prioritised, monkeypatch):
    monkeypatch.setattr(logged_fragments, "CHUNK_BYTES", 250)  # so that fragments end in mid-episode
    expected = transitions_of(write_log(30), 3, 3)
    algorithm = config_for_log(prefill_from="log.csv", prioritized_replay=is_prioritised).build()
    assert drawn_steps(algorithm, expected) == expected.keys()


@pytest.mark.parametrize("capacity", [37, 38, 39, 40])
def test_a_small_buffer_keeps_the_last_episodes_with_their_true_frames(capacity, capfd):
    expected = transitions_of(write_log(30), 3, 3)
    found = drawn_steps(config_for_log(prefill_from="log.csv", buffer_size=capacity).build(), expected)
    assert found == {x for x in expected if x >= min(found)}
    assert 25 < len(found) < capacity
    assert "only its last episodes" in capfd.readouterr().err


def test_a_log_alone_passes_through_a_small_buffer_and_held_out_steps_never_do():
    episodes = write_log(30)
    expected, found = transitions_of(episodes, 1, 3), set()
    options = {"input": "log.csv", "held_out": 0.3, "n_step": 1, "buffer_size": 40, "train_batch_size": 16}
    algorithm = config_for_log(**options, timesteps_per_iteration=16).build()
    for _ in range(25):
        result = algorithm.train()
        found |= drawn_steps(algorithm, expected)
    trainer = policy_trainer(algorithm)
    learned = trainer.data.frames(trainer.log.rows_to_learn(trainer.division, True), 1)
    assert found == set(learned[:, 0, trainer.description.columns["x",].start].tolist()) < expected.keys()
    assert (result["episodes_total"], result["timesteps_total"]) == (0, 400)


def test_shuffled_transitions_go_by_their_own_next_observations():
    rows = "".join(f"0,{t},{x},0,{x},0,{x + 50}\n" for t, x in enumerate([7, 3, 9, 1]))
    write("log.csv", f"episode,t,obs,action,reward,terminated,next_obs\n{rows}")
    config = small("DQN", input="log.csv", n_step=3, gamma=GAMMA)
    config.environment(observation_space=spaces.Box(0, 99, (1,)), action_space=spaces.Discrete(2))
    config["env"] = None
    algorithm = config.build()
    batch = policy_trainer(algorithm).buffer.draw(np.random.default_rng(0), None, 0.0)
    assert (batch.observations[1] == batch.observations[0] + 50).all()
    assert (batch.facts[REWARD] == batch.observations[0, :, 0]).all()
    again = Algorithm.from_checkpoint(algorithm.save("saved").checkpoint.path)
    assert again.train()["info"]["num_updates"] > 0


class Echo(gymnasium.Env):
    """It pays the action that it is given, within lopsided bounds."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(2, 10, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


@pytest.mark.parametrize(("name", "normalises"), [("SAC", True), ("TD3", False)])
def test_logged_actions_are_in_the_unit_of_sampled_ones(name, normalises):
    algorithm = small(name, env=Echo, prefill_from=recorded(Echo, episodes=20), normalize_actions=normalises).build()
    algorithm.train()
    buffer = policy_trainer(algorithm).buffer
    actions, rewards = buffer.ring[0][: len(buffer), 1:].T
    line = np.polyfit(actions[20:], rewards[20:], 1)
    assert np.polyval(line, actions[:20]) == pytest.approx(rewards[:20], abs=1e-3)


@pytest.mark.parametrize("option", ["prefill_from", "input"])
def test_a_resume_is_exact_and_adds_no_step_again(option):
    options = {option: recorded("CartPole-v1", episodes=9), "observation_filter": "MeanStdFilter", "buffer_size": 150}
    config = small("DQN", **options, normalize_values=True)
    first = config.build()
    first.train()
    saved = first.save("saved").checkpoint.path
    resumed = Algorithm.from_checkpoint(saved)
    first.train()
    resumed.train()
    assert same_bits(weights(resumed), weights(first))


@pytest.mark.thorough
def test_a_checkpoint_without_its_buffer_is_filled_again():
    expected = transitions_of(write_log(9), 3, 3)
    first = config_for_log(prefill_from="log.csv", store_buffer_in_checkpoints=False).build()
    resumed = Algorithm.from_checkpoint(first.save("saved").checkpoint.path)
    resumed.train()
    assert drawn_steps(resumed, expected) == expected.keys()


@pytest.mark.thorough
def test_the_filter_and_the_atoms_start_from_the_log():
    steps = [step for episode in write_log(9) for step in episode]
    trainer = policy_trainer(
        config_for_log(prefill_from="log.csv", observation_filter="MeanStdFilter", num_atoms=5).build()
    )
    column = trainer.description.columns["x",].start
    assert trainer.filter_moments[:2, column] == pytest.approx([len(steps), np.mean([step["x"] for step in steps])])
    assert trainer._returns.lowest <= min(step["reward"] for step in steps if step["terminated"])


class Lock(gymnasium.Env):
    """Only one action in 40 pays, which few steps will not find."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(40)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1000.0 * (action == 17), True, False, {}


def test_fit_learns_from_the_log_within_its_warm_up():
    rows = "".join(f"{row},0,{row % 40},{1000 * (row % 40 == 17)},1\n" for row in range(1200))
    write("log.csv", f"episode,obs,key,reward,terminated\n{rows}")
    algorithm = DQN(data="log.csv", columns={"actions": "key"}, network=nn.MLP(8), updates_per_step=4, decay=False)
    run = covey.fit(algorithm, Lock, steps=56, seed=0, verbose=0)
    shutil.move("log.csv", "elsewhere.csv")
    assert covey.load_run(run.path).policy.act([0]) == 17


@pytest.mark.thorough
def test_in_self_play_the_learner_gets_the_steps_of_every_seat():
    log = recorded(TIC_TAC_TOE, episodes=10)
    algorithm = small("DQN", env=TIC_TAC_TOE, prefill_from=log, self_play=True).build()
    assert len(policy_trainer(algorithm).buffer) == len(pyarrow.parquet.read_table(log))


def test_a_run_from_before_these_settings_is_the_same_run():
    essentials = PlainDialect(DQN).essentials
    assert essentials({"gamma": 0.9, "data": None}) == essentials({"gamma": 0.9}) != essentials({"data": "logs"})


@pytest.mark.thorough
def test_rllibs_mixture_goes_on_in_the_env(capfd):
    _, (result,) = trained(small("DQN", input={"sampler": 0.5, recorded("CartPole-v1", episodes=20): 0.5}), 1)
    assert result["episodes_total"] > 0
    assert result["info"]["replay_buffer_size"] > result["timesteps_total"] + 100
    assert "shares in input_ have no effect" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("algorithm", "arguments", "words"),
    [
        (DQN(data="log.csv"), {"env": None}, "IQL or CQL"),
        (DQN(data="lost.csv"), {}, "data is 'lost.csv', which is not found"),
        (TD3(columns={"actions": "valve"}), {}, "columns needs data"),
        (DQN(data="log.csv", info_keys=["cost"]), {}, "a log has no info"),
        (SAC(data="log.csv"), {"constraints": ["sum(cost) <= 1"]}, "what its steps cost"),
    ],
)
def test_what_a_log_cannot_give_is_refused(algorithm, arguments, words):
    write_log(3)
    with pytest.raises(ConfigError, match=words):
        covey.fit(algorithm, **{"env": Numbered} | arguments, steps=10, verbose=0)
