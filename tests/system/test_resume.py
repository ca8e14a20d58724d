"""Going on from a checkpoint or a stored experiment."""

import json
import shutil
from pathlib import Path

import pytest
from support import assert_unbroken, same_bits, saved_weights, script, tiny, trained, weights
from tiers import thorough
from toy_callbacks import OldStyle
from toy_envs import GlobalDraws, GlobalNormalDraws, OldGym, OwnGenerator, RareGlobalDraws, Seasons, Toy, Unrepeatable
from toy_trainables import Counter

import covey
from covey import tune
from covey.rl.checkpoint import read_checkpoint

MOVING_PARTS = {
    "observation_filter": "MeanStdFilter",
    "normalize_rewards": True,
    "lr_schedule": [[0, 3e-3], [1000, 1e-4]],
    "entropy_coeff_schedule": [[0, 0.05], [1000, 0]],
    "evaluation_interval": 2,
    "evaluation_duration": 1,
}


def comparable(result):
    varying = ("time", "date", "pid", "iterations_since_restore", "trial_id", "num_sampler_processes", "config", "done")
    kept = {key: value for key, value in result.items() if key == "timesteps_total" or not key.startswith(varying)}
    return json.dumps(kept, sort_keys=True)


@pytest.mark.parametrize("env", ["CartPole-v1", thorough("LunarLander-v3")])
def test_three_iterations_and_three_more_in_a_new_process_are_six(env):
    config = tiny(env, num_envs_per_worker=2, train_batch_size=200, **MOVING_PARTS)
    algorithm = config.build()
    for _ in range(3):
        algorithm.train()
    middle = algorithm.save()
    state = read_checkpoint(middle).state
    assert state["policies"]["default_policy"]["kl_coeff"] != 0.2
    slots = [slot for worker in state["workers"]["sampling"] for slot in worker["slots"]]
    assert any(len(slot["actions"]) for slot in slots), "the save must come in mid-episode"
    output = script(
        """
        import sys, covey
        algorithm = covey.PPO.from_checkpoint(sys.argv[1])
        for _ in range(3):
            algorithm.train()
        algorithm.save_to_path("resumed")
        """,
        middle,
    )
    assert "could not be restored" not in output
    assert same_bits(saved_weights("resumed"), trained(config, 6)[0])


@pytest.mark.parametrize(
    "options",
    [
        {"env": GlobalDraws},
        {"env": GlobalNormalDraws, "train_batch_size": 126, "env_config": {"length": 6}},
        {"env": RareGlobalDraws, "env_config": {"length": 150}},
        {"env": OwnGenerator, "num_envs_per_worker": 3},
        {"env": OldGym, "train_batch_size": 126},
        {"env": Seasons},
        {"env": "Pendulum-v1", "train_batch_size": 150},
        {"env": "LunarLander-v3"},
        {"env": Toy, "env_config": {"length": 500}},
        {"env": Toy, "batch_mode": "complete_episodes"},
        {"env": Toy, "callbacks": OldStyle, "info_metrics": {"t": "sum"}},
        thorough({"env": GlobalDraws, "isolate_workers": True, "num_workers": 1}),
    ],
    ids=str,
)
def test_saving_and_restoring_after_every_iteration_changes_nothing(options, capsys):
    config = tiny(**options, **MOVING_PARTS)
    expected_weights, expected = trained(config, 4)
    path, results = config.build().save(), []
    for _ in range(4):
        algorithm = covey.PPO.from_checkpoint(path)
        results.append(algorithm.train())
        path = algorithm.save()
        algorithm.stop()
    assert "could not be restored" not in capsys.readouterr().err
    assert same_bits(weights(algorithm), expected_weights)
    assert list(map(comparable, results)) == list(map(comparable, expected))


def test_a_checkpoint_goes_into_a_sampler_process_and_comes_out_again_unchanged():
    config, path = tiny(GlobalDraws, num_workers=1, **MOVING_PARTS), None
    for is_isolated in (False, True, False):
        algorithm = covey.PPO.from_checkpoint(path, isolate_workers=is_isolated) if path else config.build()
        algorithm.train()
        path = algorithm.save()
        algorithm.stop()
    assert same_bits(saved_weights(path), trained(config, 3)[0])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"env": Unrepeatable}, "other observations or rewards"),
        ({"env": Toy, "max_replay_steps": 0}, "max_replay_steps"),
    ],
)
def test_an_episode_that_cannot_be_replayed_gives_way_to_a_new_one_with_a_word(options, why, capsys):
    algorithm = tiny(**options).build()
    algorithm.train()
    result = covey.PPO.from_checkpoint(algorithm.save()).train()
    assert why in capsys.readouterr().err
    assert set(result["hist_stats"]["episode_lengths"]) == {5}
    assert result["timesteps_total"] == 256


def test_restoring_keeps_the_new_options():
    algorithm = tiny().build()
    algorithm.train()
    other = tiny(lr=0.5, num_workers=5, kl_coeff=3).build()
    other.restore(algorithm.save())
    assert same_bits(weights(other), weights(algorithm))
    result = other.train()
    stats = result["info"]["learner"]["default_policy"]["learner_stats"]
    assert (result["training_iteration"], stats["cur_lr"], stats["cur_kl_coeff"]) == (2, 0.5, 3)


def run(iterations, config=None, **options):
    config = config or tiny(lr=tune.grid_search([1e-3, 1e-2]), gamma=tune.uniform(0.9, 1), seed=None)
    return tune.run("PPO", config=config, stop={"training_iteration": iterations}, **{"name": "run"} | options)


def test_a_finished_folder_that_was_moved_opens_and_goes_further(local_mode):
    shutil.move(run(2).experiment_path, "elsewhere")
    assert tune.Tuner.can_restore("elsewhere")
    assert not tune.Tuner.can_restore("results")
    assert covey.load_policy(tune.Tuner.restore("elsewhere").get_results().get_best_result().checkpoint)
    for result in tune.Tuner.restore("elsewhere", "PPO", stop={"training_iteration": 4}).fit():
        assert_unbroken(result.path, 4)
        assert same_bits(saved_weights(result.checkpoint), trained(covey.PPOConfig.from_dict(result.config), 4)[0])
    assert not Path("results/run").exists()


def test_finished_trials_do_not_run_again_and_a_new_run_never_overwrites(local_mode):
    first = run(2, resume="AUTO")
    files = {path: path.read_bytes() for path in Path(first.experiment_path).glob("*/**/*") if path.is_file()}
    again = run(2, resume=True)
    assert (again.experiment_path, again.best_config) == (first.experiment_path, first.best_config)
    second = run(1)
    assert second.experiment_path == first.experiment_path + "_2"
    assert run(1, resume=True).experiment_path == second.experiment_path
    assert files == {path: path.read_bytes() for path in files}


def test_without_a_name_auto_finds_the_run_with_the_same_config(local_mode):
    first, other = run(1, name=None), run(1, tiny(lr=0.5), name=None, resume="AUTO")
    assert other.experiment_path != first.experiment_path
    more = run(2, name=None, resume="AUTO", num_samples=2)
    assert more.experiment_path == first.experiment_path
    assert [trial.last_result["training_iteration"] for trial in more.trials] == [2] * 4


def test_resuming_what_is_not_there_or_is_different_is_refused(local_mode):
    with pytest.raises(covey.StorageError, match="holds no experiment called 'run'"):
        run(1, resume=True)
    path = run(1, tiny()).experiment_path
    with pytest.raises(covey.ConfigError, match=r"differs from that of .* in 'lr'"):
        run(1, tiny(lr=0.1), resume=True)
    with pytest.raises(covey.ConfigError, match="tuned PPO, not Counter"):
        tune.Tuner.restore(path, Counter).fit()
    assert run(2, tiny(sample_timeout_s=5), resume=True).trials[0].config["sample_timeout_s"] == 5


def test_code_comes_from_the_caller(local_mode):
    space = tiny(lambda config: Toy()).to_dict()
    path = tune.run("PPO", config=space, stop=lambda trial_id, result: True).experiment_path
    with pytest.raises(covey.ConfigError, match=r"which is not stored. Pass stop="):
        tune.Tuner.restore(path).fit()
    with pytest.raises(covey.ConfigError, match="That is code"):
        tune.Tuner.restore(path, stop={"training_iteration": 2}).fit()
    assert_unbroken(tune.Tuner.restore(path, param_space=space, stop={"training_iteration": 2}).fit()[0].path, 2)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(local_mode, capsys):
    trial = run(4, tiny(), checkpoint_freq=2).trials[0]
    expected, tensors = trained(tiny(), 5)[0], Path(trial.checkpoint, "state.safetensors")
    data = bytearray(tensors.read_bytes())
    data[-100] ^= 1
    tensors.write_bytes(data)
    with pytest.raises(covey.StorageError, match=r"state.safetensors fails its checksum"):
        covey.load_policy(trial.checkpoint)
    trial = run(5, tiny(), resume=True).trials[0]
    assert "fails its checksum. The trial goes on from the checkpoint before it" in capsys.readouterr().out
    assert_unbroken(trial.path, 5)
    assert same_bits(saved_weights(trial.checkpoint), expected)


def test_torn_last_lines_are_tolerated(local_mode):
    trial = run(2, tiny()).trials[0]
    for path in (Path("results/run/journal.jsonl"), *map(Path(trial.path).joinpath, ("result.json", "progress.csv"))):
        with path.open("ab") as file:
            file.write(b'{"event": "trial_sta')
    assert tune.ExperimentAnalysis("results/run").best_result["training_iteration"] == 2
    run(3, tiny(), resume=True)
    assert_unbroken(tune.ExperimentAnalysis("results/run").best_logdir, 3)


def test_a_kill_after_any_journal_entry_resumes_to_the_same_result(local_mode):
    whole = run(3, checkpoint_freq=2)
    lines = Path(whole.experiment_path, "journal.jsonl").read_text().splitlines(keepends=True)
    for kept in range(len(lines)):
        copy = shutil.copytree(whole.experiment_path, f"cut-{kept}")
        Path(copy, "journal.jsonl").write_text("".join(lines[:kept]))
        for result, expected in zip(tune.Tuner.restore(copy, verbose=0).fit(), whole.trials, strict=True):
            assert_unbroken(result.path, 3)
            assert result.config == expected.config
            assert same_bits(saved_weights(result.checkpoint), saved_weights(expected.checkpoint))


def test_recovery_points_come_and_go_and_the_newest_outlives_num_to_keep(local_mode):
    on_disk = []

    class Watcher(tune.Callback):
        def on_trial_result(self, trial, **info):
            on_disk.append([int(path.name[-1]) for path in sorted(Path(trial.path).glob("checkpoint_*"))])

    rules = tune.CheckpointConfig(1, "count", "min", checkpoint_frequency=2, recovery_interval_s=1e-9)
    trial = tune.run(Counter, stop={"count": 7}, checkpoint_config=rules, callbacks=[Watcher()]).trials[0]
    assert on_disk == [[], [1], [1, 2], [2, 3], [2, 3, 4], [2, 4, 5], [2, 5, 6]]
    assert [path.name[-1] for path in sorted(Path(trial.path).glob("checkpoint_*"))] == ["2", "7"]


def test_two_drivers_cannot_write_one_folder(local_mode):
    class Intruder(tune.Callback):
        def on_trial_result(self, **info):
            self.output = script("from covey import tune; tune.Tuner.restore('results/run').fit()", code=1)

    intruder = Intruder()
    run(1, tiny(), callbacks=[intruder])
    assert "Another process is running the experiment" in intruder.output


def test_a_class_that_was_done_stays_done_if_the_kill_came_just_after_its_checkpoint(local_mode):
    journal = Path(tune.run(Counter, config={"last": 2}).experiment_path, "journal.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    assert tune.Tuner.restore(journal.parent).get_results()[0].status == "INTERRUPTED"
    (result,) = tune.Tuner.restore(journal.parent, Counter, stop={"count": 9}).fit()
    assert (result.metrics["count"], result.stop_reason) == (2, "it reported done")
