"""What holds for every algorithm in envs of several agents."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from in_process import invoke
from support import (
    CASES,
    QUICK,
    SMALL,
    WITH_REPLAY,
    comparable,
    learning_options,
    rows_of,
    same_bits,
    small,
    write,
)
from tiers import thorough, thorough_except
from toy_agents import Crowd, Cues, Nim, Steady

import covey
from covey import tune
from covey.rl.checkpoint import read_checkpoint
from covey.rllib.algorithms import Algorithm
from covey.tune.schedulers import PopulationBasedTraining

# Learners know nothing of agents, so one case of each way to learn stands for the rest.
USUAL_CASES = [("PPO", True), ("DQN", False), ("MARWIL", False)]
each_case = pytest.mark.parametrize(("name", "is_continuous"), thorough_except(USUAL_CASES, CASES))
each_back_end = pytest.mark.parametrize("learner", ["native", thorough("torch")])
each_algorithm = pytest.mark.parametrize("name", thorough_except(["PPO", "DQN", "BC"], SMALL))


def learned(name, is_continuous, env, env_config=(), **options):
    options = learning_options(name, is_continuous) | options
    algorithm = small(name, env=env, env_config={"continuous": is_continuous, **dict(env_config)}, **options).build()
    for _ in range(25):
        algorithm.train()
    return algorithm.save()


@each_case
@each_back_end
def test_separate_policies_learn_opposite_things(name, is_continuous, learner):
    path = learned(name, is_continuous, Cues, {"contrary": True}, policy_mapping_fn="agent_id", learner=learner)
    actions = [covey.load_policy(path, policy_id=side).act_batch([[-1, 0], [1, 0]]) for side in ("left", "right")]
    assert np.ravel(actions) == pytest.approx([0, 1, 1, 0], abs=0.3)


@pytest.mark.parametrize(("name", "is_continuous"), thorough_except(USUAL_CASES[:2], CASES))
@pytest.mark.parametrize(("truncates", "values"), [thorough(False, [1, 2]), (True, [2, 4])])
def test_agents_that_share_a_policy_bootstrap_from_their_own_observations(name, is_continuous, truncates, values):
    policy = covey.load_policy(learned(name, is_continuous, Steady, {"length": 1, "truncates": truncates}, gamma=0.5))
    assert [policy.value([agent, 1]) for agent in (1, 2)] == pytest.approx(values, rel=0.1)


@pytest.mark.parametrize("name", ["PPO", thorough("DQN"), thorough("SAC")])
@each_back_end
def test_a_turn_based_game_is_learned_under_its_mask(name, learner):
    options = {"learner": learner} | ({"target_entropy": 0.01} if name == "SAC" else {})
    config = small(name, env=Nim, recreate_failed_workers=False, self_play={"games": 10}, **QUICK[name], **options)
    algorithm = config.build()
    for _ in range(40):
        result = algorithm.train()
    assert result["self_play"]["against"]["random"]["as"]["first"]["win_rate"] == 1
    policy = covey.load_policy(algorithm.save())
    assert [policy.act(sticks, info={"action_mask": [0, 1, sticks > 1]}) for sticks in (1, 2, 4, 7)] == [1, 2, 1, 1]


def crowd(name, **options):
    """With a script, a frozen network, and a mapping that is drawn for each episode."""
    agents = {
        "policies": {"one": {}, "two": {"config": {"gamma": 0.9}}, "frozen": {}, "dice": "random"},
        "policy_mapping_fn": {"ann": "one", "*": ["one", "two", "two", "frozen", "dice"]},
        "policies_to_train": ["one", "two"],
    }
    sampling = {"num_workers": 2, "num_envs_per_worker": 2, "observation_filter": "MeanStdFilter"}
    evaluation = {"evaluation_interval": 2, "evaluation_duration": 2}
    env = {"env": Crowd, "env_config": {"continuous": name in ("SAC", "TD3", "DDPG")}}
    return small(name, **env | agents | sampling | evaluation | options)


def run(config, iterations):
    algorithm = config.build()
    results = [comparable(algorithm.train()) for _ in range(iterations)]
    algorithm.stop()
    return flat(algorithm.get_weights()), results


def flat(by_policy):
    return {(policy, name): weight for policy, weights in by_policy.items() for name, weight in weights.items()}


SELF_PLAY = {"policies": None, "policy_mapping_fn": None, "policies_to_train": None}
SELF_PLAY |= {"self_play": {"interval": 1, "pool_size": 2, "games": 4}}
MEMORY = {"model": {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_reward": True, "lstm_use_prev_action": True}}
VARIANTS = [
    *((name, {}) for name in list(SMALL)[:5]),
    ("PPO", {"centralized_critic": True, "normalize_rewards": True, "count_steps_by": "agent_steps"}),
    ("PPO", SELF_PLAY),
    ("DQN", SELF_PLAY | {"n_step": 3, "buffer_size": 150}),
]
OTHERS = [(name, {}) for name in list(SMALL)[5:]]
OTHERS += [("APPO", {"centralized_critic": True, "target_network_update_freq": 2, "tau": 0.5}), ("IMPALA", SELF_PLAY)]


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "options"),
    thorough_except([VARIANTS[5], ("IMPALA", SELF_PLAY)], VARIANTS[:2] + VARIANTS[5:7] + OTHERS[:1] + OTHERS[-2:]),
)
def test_placement_changes_no_bit(name, options):
    together, isolated = (run(crowd(name, isolate_workers=way, **options), 2) for way in (False, True))
    assert same_bits(together[0], isolated[0])
    assert together[1] == isolated[1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *thorough_except([VARIANTS[5], VARIANTS[7]], VARIANTS + OTHERS),
        ("PPO", MEMORY),
        thorough("APPO", MEMORY),
        thorough("DQN", {"model": {"framestack": 2}}),
    ],
)
def test_a_resume_after_every_iteration_is_exact(name, options, capsys):
    config = crowd(name, isolate_workers=False, **options)
    expected_weights, expected = run(config, 4)
    path, results = config.build().save(), []
    for _ in range(4):
        algorithm = Algorithm.from_checkpoint(path)
        results.append(comparable(algorithm.train()))
        path = algorithm.save()
        algorithm.stop()
    assert "could not be restored" not in capsys.readouterr().err
    assert same_bits(flat(algorithm.get_weights()), expected_weights)
    assert results == expected


@pytest.mark.parametrize(
    ("name", "options"),
    thorough_except([("DQN", {}), VARIANTS[5], OTHERS[-2]], [*VARIANTS[:6], *OTHERS[:-1], ("PPO", MEMORY)]),
)
def test_native_and_torch_agree(name, options):
    options = options | ({"prioritized_replay": False} if name in WITH_REPLAY else {})
    native, torch = (
        run(crowd(name, learner=kind, isolate_workers=False, **options), 2)[0] for kind in ("native", "torch")
    )
    for key, weight in native.items():
        np.testing.assert_allclose(torch[key], weight, atol=2e-4)


@each_algorithm
@each_back_end
def test_only_the_policies_to_train_change(name, learner):
    algorithm = crowd(name, isolate_workers=False, learner=learner).build()
    before, result = algorithm.get_weights(), [algorithm.train(), algorithm.train()][1]
    assert not same_bits(before["one"], before["two"])
    assert [policy for policy, own in algorithm.get_weights().items() if same_bits(own, before[policy])] == ["frozen"]
    assert list(result["learners"]) == ["one", "two"]
    assert not algorithm.get_policy("frozen").get_state()["filter"].any()


@each_algorithm
@each_back_end
def test_a_saved_policy_and_its_export_act_as_the_algorithm_does(name, learner):
    options = {"learner": learner, "centralized_critic": name == "PPO", **QUICK[name]}
    algorithm = crowd(name, isolate_workers=False, **options).build()
    algorithm.train(), algorithm.train()
    observations = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    expected = [algorithm.compute_single_action(row, policy_id="two", explore=False) for row in observations]
    policy = covey.load_policy(algorithm.save(), policy_id="two")
    policy.export("policy.onnx")
    exported = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})[0]
    for found in (policy.act_batch(observations), exported):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"), [("PPO", {}), thorough("SAC", {}), ("DQN", SELF_PLAY), thorough("APPO", {})]
)
def test_pbt_copies_every_policy(name, options, local_mode, capsys):
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=4, custom_explore_fn=lambda config: config, synch=True
    )
    config = crowd(name, seed=tune.grid_search([1, 2]), **options)
    rules = {"stop": {"training_iteration": 5}, "checkpoint_freq": 1, "metric": "episode_reward_mean", "mode": "max"}
    trials = tune.run(name, config=config, scheduler=scheduler, verbose=1, **rules).trials
    copy, donor = sorted(trials, key=lambda trial: not trial.lineage)
    assert len(copy.lineage) == 1
    assert "could not be restored" not in str(capsys.readouterr())

    def stored(path):
        return flat({name: own["learner"]["weights"] for name, own in read_checkpoint(path).state["policies"].items()})

    own, donated, after = (
        *(stored(f"{trial.path}/checkpoint_000004") for trial in (copy, donor)),
        stored(copy.checkpoint),
    )
    for key in (key for key in after if key[1].endswith("hidden0.weight")):
        assert np.abs(after[key] - donated[key]).sum() < 0.3 * np.abs(after[key] - own[key]).sum()
    assert not same_bits(after, stored(donor.checkpoint))
    assert [row["timesteps_total"] for row in rows_of(copy.path)] == [
        row["timesteps_total"] for row in rows_of(donor.path)
    ]


def test_every_command_works(local_mode, monkeypatch):
    config = {"lr": {"grid_search": [0.001, 0.01]}, "train_batch_size": 128, "num_sgd_iter": 2, "num_workers": 0}
    config |= {"policies": {"main": {}, "other": {}, "expert": "toy_agents:perfect_nim"}}
    config |= {"policy_mapping_fn": {"first": "main", "second": ["other", "expert"]}}
    entry = {"run": "PPO", "env": "toy_agents.Nim", "stop": {"training_iteration": 2}, "config": config}
    write("a.json", json.dumps({"a": entry | {"metric": "policy_reward_mean/main", "mode": "max"}}))
    assert "expert is the script perfect_nim, as second" in " ".join(invoke("tune", "a.json").split())
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "toy_agents")
        assert "--import toy_agents" in invoke("resume", "results/a", "--stop", "training_iteration=3", code=1)
    flags = "--import", "toy_agents"
    assert "2 finished" in invoke("resume", "results/a", "--stop", "training_iteration=3", *flags)
    assert "seeds" in invoke("confirm", "results/a", "--top", 2, "--num-seeds", 2, *flags)
    assert "Returns by policy" in Path(invoke("report", "results/a").strip()).read_text("utf-8")
    alone = shutil.copytree(next(Path("results/a").glob("*/checkpoint_000003")), "alone")
    assert "main, as first" in invoke("eval", alone, *flags)
    against_expert = invoke("eval", alone, "--policy", "other", "--opponent", "toy_agents:perfect_nim", *flags)
    assert "as second: 0 won, 0 drawn and 10 lost" in against_expert
    assert "--policy" in invoke("export", alone, "policy.onnx", code=1)
    assert "action_mask" in invoke("export", alone, "policy.onnx", "--policy", "main")
