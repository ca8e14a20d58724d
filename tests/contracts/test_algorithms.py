"""What holds for every algorithm."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from in_process import invoke
from support import (
    CASES,
    FROM_DATA,
    QUICK,
    SMALL,
    WITH_REPLAY,
    comparable,
    learning_options,
    rows_of,
    same_bits,
    saved_policy,
    saved_weights,
    script,
    small,
    trained,
    weights,
    write,
)
from tiers import thorough, thorough_except
from toy_callbacks import OldStyle
from toy_envs import Constant, Copy, Faulty, GlobalDraws, Masked, PaidLater

import covey
from covey import tune
from covey.common.nested import flatten
from covey.rllib.algorithms import Algorithm
from covey.rllib.names import algorithm_class, options_of
from covey.tune.schedulers import PopulationBasedTraining

RATE = dict.fromkeys(SMALL, "lr") | dict.fromkeys(("SAC", "TD3", "DDPG"), "critic_lr")
SAMPLING = [name for name in SMALL if name not in FROM_DATA]
# One case of each loss. The others share its code, and differ in the kind of action or in their defaults.
LOSSES = [("PPO", True), ("DQN", False), ("SAC", False), ("SAC", True), ("TD3", True), ("IMPALA", False)]
each_loss = pytest.mark.parametrize(("name", "is_continuous"), thorough_except([*LOSSES, ("MARWIL", False)], CASES))
each_algorithm = pytest.mark.parametrize("name", SMALL)
each_back_end = pytest.mark.parametrize("learner", ["native", thorough("torch")])
each_that_samples = pytest.mark.parametrize("name", SAMPLING)


def on(name, is_continuous, env, env_config=(), **options):
    return small(name, env=env, env_config={"continuous": is_continuous, **dict(env_config)}, **options)


def learned(name, is_continuous, env, env_config=(), **options):
    options = learning_options(name, is_continuous) | options
    algorithm = on(name, is_continuous, env, env_config, **options).build()
    for _ in range(25):
        algorithm.train()
    return covey.load_policy(algorithm.save())


@each_loss
@each_back_end
def test_it_learns_to_act_on_what_it_sees(name, is_continuous, learner):
    policy = learned(name, is_continuous, Copy, {"length": 1}, learner=learner)
    assert np.ravel(policy.act_batch([[-0.7, 0], [0.7, 0]])) == pytest.approx([0, 1], abs=0.3)


@each_loss
@each_back_end
def test_it_learns_from_a_reward_that_comes_later(name, is_continuous, learner):
    assert learned(name, is_continuous, PaidLater, learner=learner).act([0, 0]) == pytest.approx(1, abs=0.3)


@each_loss
@pytest.mark.parametrize(("truncates", "value"), [(False, 1), (True, 2)])
@each_back_end
def test_it_bootstraps_at_a_time_limit_and_not_at_an_end(name, is_continuous, truncates, value, learner):
    policy = learned(name, is_continuous, Constant, {"length": 1, "truncates": truncates}, gamma=0.5, learner=learner)
    assert policy.value([1, 1]) == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC", "IMPALA"])
@each_back_end
def test_it_obeys_an_action_mask_and_learns_within_it(name, learner, tmp_path):
    options = {"exploration_config": {"random_timesteps": 100}, "target_entropy": 0.1} if name == "SAC" else {}
    config = small(name, env=Masked, learner=learner, gamma=0.5, evaluation_interval=15, **QUICK[name], **options)
    results = trained(config.evaluation(evaluation_config={"explore": False}), 15)[1]
    assert not (tmp_path / "masked-action").exists()
    assert results[-1]["evaluation"]["episode_reward_mean"] > 4.5


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC", "IMPALA"])
def test_under_an_action_mask_torch_learns_what_the_native_learner_does(name, tmp_path):
    options = {"prioritized_replay": False} if name in WITH_REPLAY else {}  # else a rounding could change a draw
    native, with_torch = (
        trained(small(name, env=Masked, learner=kind, **options), 2)[0] for kind in ("native", "torch")
    )
    assert not (tmp_path / "masked-action").exists()
    for key, weight in native.items():
        np.testing.assert_allclose(with_torch[key], weight, atol=2e-4)


MOVING = {"observation_filter": "MeanStdFilter", "num_workers": 2, "num_envs_per_worker": 2, "evaluation_interval": 2}
MOVING |= {"evaluation_duration": 1}


# These three cover on-policy sampling, noise that has a state, and learning while sampling.
@pytest.mark.system
@pytest.mark.parametrize("name", thorough_except(["PPO", "DDPG", "APEX"], SAMPLING))
@each_back_end
def test_placement_changes_no_bit(name, learner):
    config = small(name, **MOVING, learner=learner)
    together, isolated = (trained(config.copy().rollouts(isolate_workers=way), 2) for way in (False, True))
    assert isolated[1][0]["num_sampler_processes"] == 2
    assert same_bits(together[0], isolated[0])
    assert list(map(comparable, together[1])) == list(map(comparable, isolated[1]))


@pytest.mark.system
@pytest.mark.parametrize("name", [thorough("PPO"), "DQN"])
def test_workers_that_draw_from_the_global_generators_keep_their_own(name):
    np.random.seed(0)
    before = np.random.get_state()[1].copy()
    config = small(name, env=GlobalDraws, num_workers=2)
    assert same_bits(*(trained(config.copy().rollouts(isolate_workers=way), 2)[0] for way in (False, True)))
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize(
    ("name", "learner"),
    [
        *thorough_except(
            [(name, "native") for name in SMALL if name not in ("DDPG", "A2C", "BC")],  # each has a close relative
            [(name, "native") for name in SMALL],
        ),
        *thorough_except(
            [(name, "torch") for name in ("PPO", "SAC")],
            [(name, "torch") for name in SMALL],
        ),
    ],
)
def test_a_resume_after_every_iteration_is_exact(name, learner, capsys):
    config = small(
        name, **MOVING, learner=learner, **({"n_step": 3, "buffer_size": 150} if name in WITH_REPLAY else {})
    )
    expected_weights, expected = trained(config, 4)
    path, results = config.build().save(), []
    for _ in range(4):
        algorithm = Algorithm.from_checkpoint(path)
        assert type(algorithm) is algorithm_class(name)
        results.append(algorithm.train())
        path = algorithm.save()
        algorithm.stop()
    assert "could not be restored" not in capsys.readouterr().err
    if learner == "native":
        assert same_bits(weights(algorithm), expected_weights)
        assert list(map(comparable, results)) == list(map(comparable, expected))
    for key, weight in weights(algorithm).items():
        np.testing.assert_allclose(weight, expected_weights[key], atol=1e-5)


@each_loss
def test_native_and_torch_agree_and_resume_each_other(name, is_continuous):
    options = {"prioritized_replay": False} if name in WITH_REPLAY else {}  # else a rounding could change a draw
    config = on(name, is_continuous, Copy, **options)
    expected, results = trained(config, 3)
    path = config.build().save()
    for learner, result in zip(("torch", "native", "torch"), results, strict=True):
        algorithm = Algorithm.from_checkpoint(path, learner=learner)
        assert algorithm.train()["learners"]["default_policy"] == pytest.approx(
            result["learners"]["default_policy"], abs=1e-3
        )
        path = algorithm.save()
    for key, weight in saved_weights(path).items():
        np.testing.assert_allclose(weight, expected[key], atol=2e-4)


@pytest.mark.parametrize(
    ("name", "is_continuous", "learner"),
    [
        *thorough_except([(*case, "native") for case in LOSSES], [(*case, "native") for case in CASES]),
        *thorough_except([("SAC", True, "torch")], [(*case, "torch") for case in CASES]),
    ],
)
def test_workers_a_saved_policy_and_its_export_act_alike(name, is_continuous, learner):
    seen, model = [], {"post_fcnet_hiddens": [8]} if learner == "torch" else {}

    class Watched(Copy):
        def reward(self, action):
            seen.append((self.last, action))
            return super().reward(action)

    config = on(name, is_continuous, Watched, model=model, observation_filter="MeanStdFilter", isolate_workers=False)
    config.training(learner=learner, **QUICK[name])
    algorithm = config.evaluation(evaluation_config={"explore": False}).build()
    algorithm.train(), algorithm.train(), seen.clear(), algorithm.evaluate()
    observations, actions = map(np.array, zip(*seen, strict=True))
    policy = covey.load_policy(algorithm.save())
    policy.export("policy.onnx")
    exported = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})[0]
    for found in (policy.act_batch(observations), exported):
        np.testing.assert_allclose(found, actions, atol=1e-5)


@pytest.mark.parametrize("name", thorough_except(["PPO", "DQN", "SAC", "APPO", "MARWIL"], SMALL))
@each_back_end
def test_pbt_copies_its_learning_and_leaves_the_copy_its_own_streams(name, learner, local_mode):
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=4, custom_explore_fn=lambda config: config, synch=True
    )
    config = small(
        name, horizon=10, seed=tune.grid_search([1, 2]), learner=learner, metrics_num_episodes_for_smoothing=1
    )
    options = {"stop": {"training_iteration": 5}, "checkpoint_freq": 1, "metric": "learners/default_policy/grad_gnorm"}
    trials = tune.run(name, config=config, scheduler=scheduler, mode="max", verbose=0, **options).trials
    copy, donor = sorted(trials, key=lambda trial: not trial.lineage)
    assert len(copy.lineage) == 1
    own, donated = (saved_weights(f"{trial.path}/checkpoint_000004") for trial in (copy, donor))
    after = saved_weights(copy.checkpoint)
    assert sum(np.abs(after[k] - donated[k]).sum() for k in after) < 0.3 * sum(
        np.abs(after[k] - own[k]).sum() for k in after
    )
    assert not same_bits(after, saved_weights(donor.checkpoint))
    assert [row["timesteps_total"] for row in rows_of(copy.path)] == [
        row["timesteps_total"] for row in rows_of(donor.path)
    ]
    if name in WITH_REPLAY:
        assert saved_policy(copy.checkpoint)["buffer"]["steps_added"] == 5 * 64 - (8 if name == "APEX" else 0)


@each_algorithm
def test_the_plan_knows_its_steps_and_its_result_keys(name):
    tuner = tune.Tuner(
        name, param_space=small(name, num_workers=3), run_config=tune.RunConfig(stop={"timesteps_total": 200})
    )
    planned, result = tuner.plan(), trained(small(name, num_workers=3), 1)[1][0]
    assert planned.total_steps == -(-200 // result["timesteps_total"]) * result["timesteps_total"]
    assert tuple(result["info"]["learner"]["default_policy"]["learner_stats"]) == options_of(name).spec.statistics
    assert not [key for key, value in flatten(result["learners"]).items() if not np.isfinite(value)]


@each_that_samples
def test_callbacks_and_a_failing_env_work(name, capsys):
    class Failing(Faulty, Copy):
        pass

    env_config = {"continuous": name in ("TD3", "DDPG"), "how": "raise", "step": 3, "episode": 4, "times": 1}
    (result,) = trained(small(name, env=Failing, env_config=env_config, callbacks=OldStyle, isolate_workers=False), 1)[
        1
    ]
    assert (result["doubled"], result["custom_metrics"]["sum_mean"], result["num_faulty_episodes"]) == (2, 15, 1)
    assert "It was restarted" in capsys.readouterr().err


@each_algorithm
@each_back_end
def test_divergence_is_named(name, learner):
    algorithm = small(name, learner=learner, **{RATE[name]: 1e30, "grad_clip": None}).build()
    with pytest.raises(covey.DivergenceError, match=r"diverged in iteration \d.*Lower"):
        for _ in range(9):
            algorithm.train()


@pytest.mark.system
@pytest.mark.thorough
def test_every_algorithm_trains_saves_and_acts_without_torch():
    output = script("""
        import sys
        sys.modules["torch"] = None
        import covey
        from support import SMALL, small

        for name in SMALL:
            algorithm = small(name).build()
            algorithm.train()
            policy = covey.load_policy(algorithm.save())
            print(name, policy.action_space.contains(policy.act(policy.observation_space.sample().clip(-1, 1))))
        """)
    assert all(f"{name} True" in output for name in SMALL)


@pytest.mark.parametrize("name", [thorough("DQN"), "SAC"])
def test_every_command_works(name, local_mode):
    config = small(name, horizon=20).to_dict() | {"gamma": {"grid_search": [0.9, 0.99]}}
    write("a.json", json.dumps({"a": {"run": name, "stop": {"training_iteration": 2}, "config": config}}))
    assert "Replay " in invoke("tune", "a.json")
    assert "2 finished" in invoke("resume", "results/a", "--stop", "training_iteration=3")
    assert "seeds" in invoke("confirm", "results/a", "--top", 2, "--num-seeds", 2)
    invoke("report", "results/a")
    checkpoint = tune.Tuner.restore("results/a").get_results().get_best_result().checkpoint
    alone = shutil.copytree(checkpoint, "alone")
    assert "at iteration 3" in invoke("eval", alone)
    assert "action" in invoke("export", alone, "policy.onnx")
