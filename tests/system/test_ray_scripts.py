"""Whole scripts in Ray's style, with no main guard, that people ask for help with."""

import os
import signal
from pathlib import Path

import pytest
from in_process import execute, invoke
from support import Background, results_written, scalars, script, write

import covey


@pytest.mark.thorough
def test_a_grid_with_far_more_workers_than_cpus():
    output = script(
        """
        import covey
        from covey import tune
        from covey.rllib.agents import ppo
        from toy_envs import Sign

        covey.init(num_cpus=2, ignore_reinit_error=True)
        tune.registry.register_env("Sign", lambda config: Sign())
        config = ppo.PPOConfig().environment("Sign").framework("torch").rollouts(num_rollout_workers=36)
        config.training(train_batch_size=tune.grid_search([128, 256]), lr=tune.grid_search([1e-3, 3e-3]))
        config.training(num_sgd_iter=5, model={"fcnet_hiddens": [16]})
        analysis = tune.run(
            config.algo_class, config=config.to_dict(), stop={"timesteps_total": 10_000}, local_dir="out",
            checkpoint_freq=10, progress_reporter=tune.CLIReporter(), metric="episode_reward_mean", mode="max",
        )
        best = analysis.get_best_trial()
        print(best, best.last_result["episode_reward_mean"], analysis.get_best_checkpoint(trial=best))
        """
    )
    plan, name, reward, checkpoint = output[: output.index("Results")], *output.split()[-3:]
    assert "per trial: 37 CPUs (1 for the learner + 36 rollout workers x 1)" in plan
    assert "per trial: 1 CPU. Its 36 workers take turns" in plan
    assert "each trial on its own, at timesteps_total >= 10,000" in plan
    assert "79 iterations of 128 steps = 10,112 steps per trial" in plan
    assert "40 iterations of 256 steps = 10,240 steps per trial" in plan
    assert "40,704 steps in all" in plan
    assert f"Best     {name}" in output
    assert float(reward) > 4.5
    assert covey.load_policy(checkpoint).act_batch([[-0.5, 0], [0.5, 0]]) == [0, 1]
    saved = [
        [int(path.name[-6:]) for path in sorted(t.glob("checkpoint_*"))] for t in sorted(Path("out").glob("*/PPO*"))
    ]
    assert saved == [[10, 20, 30, 40, 50, 60, 70, 79]] * 2 + [[10, 20, 30, 40]] * 2


def test_a_tuner_after_build_with_several_slips(local_mode):
    output = execute(
        """
        import covey
        from covey.rllib.algorithms.ppo import PPOConfig
        from toy_envs import Toy

        covey.tune.register_env("MyMaze", Toy)
        config = PPOConfig().environment("CartPole-v0").framework("tf2").debugging(seed=1)
        config.rollouts(num_rollout_workers=4)
        config.evaluation(evaluation_interval=15, evaluation_num_workers=4, evaluation_parallel_to_training=True)
        config.evaluation(evaluation_config={"explore": False, "num_workers": 2})
        idle = config.build()
        config.training(train_batch_size=covey.tune.grid_search([128, 256]))
        run = covey.air.RunConfig(stop={"timesteps_total": 100, "trainning_iteration": 5})
        print(covey.tune.Tuner(config.algo_class, param_space=config.to_dict(), run_config=run).fit().num_terminated)
        """
    )
    plan, table = output[output.index("Plan for") :].split("  trial  ")[:2]
    assert "'trainning_iteration' is unknown: no result has it. You probably mean 'training_iteration'" in plan
    assert "Evaluation at iteration 15 will never be reached" in plan
    assert "evaluation_config's num_workers does nothing" in plan
    assert "MyMaze is registered, but CartPole-v0 is trained" in plan
    assert "TensorFlow is not used" in plan
    assert "reward" in table.splitlines()[0]
    assert output.endswith("2\n")
    for folder in results_written():
        ((_, reward),) = scalars(folder, "episode_reward_mean")
        assert f"{reward:.4g}" in output


ENDLESS = """
    import sys
    from covey import tune
    from covey.rllib.agents.ppo import PPOTrainer

    print(PPOTrainer.default_resource_request({"cpu": 1, "gpu": 1}).required_resources)
    share = {"cpu": 1, "gpu": int(sys.argv[1])}
    analysis = tune.run(PPOTrainer, config={"env": "CartPole-v0"}, resources_per_trial=share)
    print("returned", analysis.trials[0].status, analysis.trials[0].checkpoint)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a terminal's signal")
@pytest.mark.thorough
def test_a_run_without_a_stop_rule_says_so_and_saves_on_ctrl_c():
    with Background(write("endless.py", ENDLESS), 0) as run:
        run.until(results_written)
        os.killpg(run.pid, signal.SIGINT)
        output = run.finish()
    assert (
        "sets nothing ('cpu' and 'gpu' are not config keys). To set a trial's share, pass resources_per_trial" in output
    )
    assert "{'CPU': 3.0}" in output
    assert "there is no stop rule" in output
    assert "Gets     per trial: 1 CPU." in output
    assert "Traceback" not in output
    *_, status, checkpoint = output.split()
    assert status == "INTERRUPTED"
    assert f"covey resume {Path(checkpoint).parent.parent}" in output
    assert "10 greedy episodes" in invoke("eval", checkpoint)


def test_a_gpu_that_is_not_there_is_refused_before_anything_starts(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    output = script(ENDLESS, 1, code=1)
    assert "needs 1 GPU (resources_per_trial={'cpu': 1, 'gpu': 1}), but this machine has none. Set that to 0" in output
    assert not Path("results").exists()


def test_a_script_for_the_new_api_stack(local_mode):
    output = execute(
        """
        from covey import train, tune
        from covey.rllib.algorithms.ppo import PPOConfig
        from covey.rllib.core.rl_module.default_model_config import DefaultModelConfig
        from covey.rllib.utils.metrics import ENV_RUNNER_RESULTS, EPISODE_RETURN_MEAN

        config = (
            PPOConfig()
            .api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True)
            .environment("CartPole-v1")
            .env_runners(num_env_runners=3, num_envs_per_env_runner=2)
            .learners(num_learners=0, num_gpus_per_learner=0)
            .training(train_batch_size_per_learner=120, minibatch_size=60, num_epochs=2, lr=[[0, 1e-3], [1000, 1e-4]])
            .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[8]))
            .evaluation(evaluation_num_env_runners=1, evaluation_interval=1)
        )
        algorithm = config.build_algo()
        algorithm.restore_from_path(algorithm.save_to_path("first"))
        run = train.RunConfig(storage_path="out", stop={"num_env_steps_sampled_lifetime": 240})
        search = tune.TuneConfig(metric=f"evaluation/{ENV_RUNNER_RESULTS}/{EPISODE_RETURN_MEAN}", mode="max")
        best = tune.Tuner("PPO", param_space=config, run_config=run, tune_config=search).fit().get_best_result()
        print(best.metrics["training_iteration"], best.metrics["evaluation"]["env_runners"]["num_episodes"])
        """
    )
    assert "no effect" not in output
    assert output.endswith("2 10\n")


def test_envs_from_the_main_script_reach_every_worker_and_the_script_runs_once():
    output = script(
        """
        import sys, threading
        import gymnasium
        from covey import tune
        from support import tiny
        from toy_envs import Toy

        print("the script starts")
        PAY = 3.0

        class Mine(Toy):
            def reward(self, action):
                return PAY

        gymnasium.register("ByClass-v0", Mine)
        gymnasium.register("ByText-v0", "__main__:Mine", max_episode_steps=2)
        tune.register_env("made", lambda config: gymnasium.make("ByClass-v0"))
        tune.register_env("unsendable", lambda config, lock=threading.Lock(): Mine())
        envs = tune.grid_search([Mine, "ByClass-v0", "ByText-v0", "made", "__main__.Mine"])
        isolated = tune.sample_from(lambda spec: spec.config.env in ("ByText-v0", "made"))
        config = tiny(envs, num_workers=1, isolate_workers=isolated)
        trials = tune.run("PPO", config=config, stop={"training_iteration": 1}).trials
        print([trial.last_result["episode_reward_mean"] for trial in trials], {"torch", "numba"} & sys.modules.keys())
        """
    )
    assert output.count("the script starts") == 1
    assert output.endswith("[15.0, 15.0, 6.0, 15.0, 15.0] set()\n")
