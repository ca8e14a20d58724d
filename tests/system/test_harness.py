"""What Ray projects put around training: evaluation functions, curricula, loggers, schedulers and searchers."""

import functools
from pathlib import Path

import numpy as np
import pytest
from in_process import execute
from support import rows_of, tiny, trained
from toy_envs import Toy
from toy_trainables import CtrlC

from covey import PPO, ConfigError, PPOConfig, tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.env.apis.task_settable_env import TaskSettableEnv
from covey.rllib.evaluation.metrics import collect_episodes, summarize_episodes
from covey.tune.logger import DEFAULT_LOGGERS, Logger, UnifiedLogger
from covey.tune.schedulers import FIFOScheduler
from covey.tune.schedulers.hb_bohb import HyperBandForBOHB
from covey.tune.schedulers.pb2 import PB2
from covey.tune.search import Repeater
from covey.tune.search.bayesopt import BayesOptSearch
from covey.tune.search.bohb import TuneBOHB
from covey.tune.suggest.hyperopt import HyperOptSearch

pytestmark = pytest.mark.usefixtures("local_mode")


class Levels(Toy, TaskSettableEnv):
    """Each step pays its level."""

    level = 1

    def get_task(self):
        return self.level

    def set_task(self, task):
        self.level = task

    def reward(self, action):
        return self.level


def levels(**options):
    return tiny(Levels, env_config={"length": 4}, metrics_num_episodes_for_smoothing=1, **options)


def older_evaluation(algorithm, workers):
    workers.foreach_env(lambda env: env.set_task(7))
    for _ in range(3):
        workers.foreach_worker(lambda worker: worker.sample(), local_worker=False)
    return summarize_episodes(collect_episodes(workers=workers)) | {"mine": 1}


def newer_evaluation(algorithm, runners):
    runners.foreach_env_runner(lambda runner: [env.unwrapped.set_task(7) for env in runner.env.envs])
    played = runners.foreach_env_runner(lambda runner: (runner.sample(num_episodes=3), runner.get_metrics())[1])
    algorithm.metrics.aggregate(played, key=("evaluation", "env_runners"))
    return algorithm.metrics.peek("evaluation") | {"mine": 1}, 12, 12


@pytest.mark.parametrize("function", [older_evaluation, newer_evaluation])
def test_an_evaluation_function_replaces_evaluation(function):
    _, (first, second) = trained(levels(evaluation_interval=2, custom_eval_function=function), 2)
    assert "evaluation" not in first
    assert (second["evaluation"]["env_runners"]["episode_return_mean"], second["evaluation"]["mine"]) == (28, 1)
    assert second["episode_reward_mean"] == 4


def next_level(result, env, context):
    return env.get_task() + 1


def test_a_curriculum_goes_on_after_a_restore():
    algorithm = levels(env_task_fn=next_level).build()
    assert [algorithm.train()["episode_reward_mean"] for _ in range(2)] == [4, 8]
    restored = Algorithm.from_checkpoint(algorithm.save(), env_task_fn=next_level)
    assert [restored.train()["episode_reward_mean"] for _ in range(2)] == [12, 16]


class Logging(DefaultCallbacks):
    def __init__(self, amount):
        self.amount = amount

    def on_postprocess_trajectory(self, *, episode, postprocessed_batch, **others):
        episode.custom_metrics["paid"] = postprocessed_batch["rewards"].sum()

    def on_episode_end(self, *, env_runner, env, env_index, metrics_logger, **others):
        metrics_logger.log_value(("mine", "length"), env_runner.config.env_config["length"], reduce="max")
        metrics_logger.log_value("level", env.envs[env_index].unwrapped.level, window=5)
        metrics_logger.log_value("total", self.amount, reduce="lifetime_sum")

    def on_train_result(self, *, algorithm, metrics_logger, **others):
        algorithm.workers.sync_weights()
        metrics_logger.log_value("smooth", algorithm.iteration, ema_coeff=0.25)


@pytest.mark.parametrize("maker", [functools.partial(Logging, 3), lambda: Logging(3)])
def test_callbacks_come_from_any_callable_and_log_with_each_reduction(maker):
    _, (_, last) = trained(levels(callbacks=maker), 2)
    runners = last["env_runners"]
    assert (runners["mine"]["length"], runners["level"], runners["total"]) == (4, 1, 3 * 256 // 4)
    assert (last["smooth"], last["custom_metrics"]["paid_mean"]) == (1.25, 4)


def test_a_callback_cannot_change_a_batch_unnoticed():
    def shape(postprocessed_batch):
        postprocessed_batch["rewards"] = 0

    with pytest.raises(ConfigError, match="a finite number for each"):
        trained(levels().callbacks(on_postprocess_trajectory=shape), 1)


class Noting(Logger):
    def on_result(self, result):
        with Path(self.logdir, "noted.txt").open("a") as file:
            file.write(str(result["training_iteration"]))


def test_the_oldest_launch_api_with_loggers():
    experiment = tune.Experiment("old", "PPO", config=tiny().to_dict(), stop={"training_iteration": 2}, repeat=2)
    trials = tune.run_experiments([experiment], loggers=[*DEFAULT_LOGGERS, Noting], verbose=0)
    assert [Path(trial.logdir, "noted.txt").read_text() for trial in trials] == ["12", "12"]
    assert [(trial.status, len(rows_of(trial.logdir))) for trial in trials] == [("TERMINATED", 2)] * 2
    algorithm = PPO(
        tiny(), logger_creator=lambda config: UnifiedLogger(config, "mine", loggers=[*DEFAULT_LOGGERS, Noting])
    )
    algorithm.train()
    assert (Path("mine/noted.txt").read_text(), len(rows_of("mine"))) == ("1", 1)
    assert Path(algorithm.save()).parent.samefile("mine")


def climb(config):
    for step in range(1, 6):
        tune.report(score=config["rate"] * step)


def test_a_scheduler_and_a_reporter_of_the_users():
    class Enough(FIFOScheduler):
        def on_trial_result(self, runner, trial, result):
            assert trial in runner.get_trials()
            return self.STOP if result[self.metric] >= 6 else self.CONTINUE

    class Last(tune.ProgressReporter):
        def should_report(self, trials, done=False):
            return done

        def report(self, trials, done, *others):
            self.seen = [trial.last_result["training_iteration"] for trial in trials]

    config, reporter = {"rate": tune.grid_search([1, 2, 6])}, Last()
    tune.run(climb, config=config, metric="score", mode="max", scheduler=Enough(), progress_reporter=reporter)
    assert reporter.seen == [5, 3, 1]


def bowl(config):
    return {"loss": (config["x"] - 0.3) ** 2 + (config["y"] + 0.5) ** 2}


SEARCHERS = {
    "hyperopt": lambda: HyperOptSearch(n_initial_points=8, random_state_seed=0),
    "bayesopt": lambda: BayesOptSearch(random_search_steps=6),
    "bohb": lambda: TuneBOHB(seed=0),
}
BOWL = {"config": {"x": tune.uniform(-2, 2), "y": tune.uniform(-2, 2)}, "metric": "loss", "mode": "min", "verbose": 0}


@pytest.mark.parametrize(("name", "samples"), [("hyperopt", 50), ("bayesopt", 16), ("bohb", 50)])
def test_a_searcher_closes_in(name, samples):
    """The best quarter of random points have a loss of up to 1.27."""
    trials = tune.run(bowl, **BOWL, num_samples=samples, search_alg=SEARCHERS[name]()).trials
    assert np.quantile([trial.last_result["loss"] for trial in trials[samples // 3 :]], 0.25) < 0.7


@pytest.mark.parametrize("name", ["hyperopt", "bayesopt"])
def test_a_resumed_search_suggests_the_same(name):
    def suggestions(**options):
        trials = tune.run(bowl, **BOWL, num_samples=10, search_alg=SEARCHERS[name](), **options).trials
        return [trial.config for trial in trials]

    assert len(suggestions(name="cut", callbacks=[CtrlC(7)])) < 10
    assert suggestions(name="cut", resume=True) == suggestions(name="whole")


def test_hyperopts_own_spaces():
    from hyperopt import hp

    space = {"x": hp.quniform("x", 0, 4, 1), "y": hp.choice("y", [0.5, -0.5])}
    searcher = HyperOptSearch(space, "loss", "min", points_to_evaluate=[{"x": 1, "y": -0.5}])
    configs = [trial.config for trial in tune.run(bowl, search_alg=searcher, num_samples=6, verbose=0).trials]
    assert configs[0] == {"x": 1, "y": -0.5}
    assert all(config["x"] in range(5) and abs(config["y"]) == 0.5 for config in configs)


def test_a_repeater_runs_each_suggestion_several_times():
    trials = tune.run(bowl, **BOWL, num_samples=6, search_alg=Repeater(HyperOptSearch(), repeat=3)).trials
    assert len({trial.config["x"] for trial in trials}) == 2
    assert [trial.config["__trial_index__"] for trial in trials] == [0, 1, 2] * 2


class Hill(tune.Trainable):
    """Gains most at a rate of 0.7."""

    score = 0.0

    def step(self):
        self.score += 1 - abs(self.config["rate"] - 0.7)
        return {"score": self.score}

    def save_checkpoint(self, folder):
        return {"score": self.score}

    def load_checkpoint(self, saved):
        self.score = saved["score"]


def test_pb2_moves_a_population_that_starts_far_off():
    scheduler = PB2("training_iteration", perturbation_interval=2, hyperparam_bounds={"rate": [0.0, 1.0]}, synch=True)
    np.random.seed(0)
    options = {"config": {"rate": tune.grid_search([0.0, 0.05, 0.1, 0.15])}, "stop": {"training_iteration": 30}}
    trials = tune.run(Hill, **options, metric="score", mode="max", scheduler=scheduler, verbose=0).trials
    assert np.median([abs(trial.config["rate"] - 0.7) for trial in trials]) < 0.15


def test_bohb_gives_its_budget_to_the_best():
    options = {"scheduler": HyperBandForBOHB(max_t=9), "search_alg": TuneBOHB(seed=0), "num_samples": 9, "verbose": 0}
    analysis = tune.run(Hill, config={"rate": tune.uniform(0, 1)}, metric="score", mode="max", **options)
    assert min(trial.last_result["training_iteration"] for trial in analysis.trials) < 9
    assert analysis.best_config["rate"] == min((t.config["rate"] for t in analysis.trials), key=lambda r: abs(r - 0.7))


@pytest.mark.thorough
def test_lightning_reports_and_saves():
    output = execute("""
        import covey, pytorch_lightning as pl, torch
        from covey import tune
        from covey.tune.integration.pytorch_lightning import (
            TuneCallback, TuneReportCallback, TuneReportCheckpointCallback as Both, _TuneCheckpointCallback
        )

        class Doubling(TuneReportCallback):
            def _get_report_dict(self, trainer, pl_module):
                if not trainer.sanity_checking:
                    return {ours: 2 * trainer.callback_metrics[theirs].item() for ours, theirs in self._metrics.items()}

        class WithPart(Both):
            _report_callbacks_cls = Doubling

        class WithMethod(Both):
            _get_report_dict = Doubling._get_report_dict

        class FromScratch(TuneCallback):
            def __init__(self, metrics):
                super().__init__(["validation_end"])
                self.parts = _TuneCheckpointCallback(), Doubling(metrics)
            def _handle(self, trainer, pl_module):
                for part in self.parts:
                    part._handle(trainer, pl_module)

        class Skipping(Both):
            def on_validation_end(self, trainer, pl_module):
                if trainer.current_epoch != 1:
                    super().on_validation_end(trainer, pl_module)

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.tensor(8.0))
            def training_step(self, batch):
                return self.weight
            def validation_step(self, batch):
                self.log("seen", self.weight)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 1)

        def trial(config):
            rows, report = torch.utils.data.DataLoader([1.0]), callback({"loss": "seen"})
            pl.Trainer(max_epochs=3, callbacks=[report], logger=False, accelerator="cpu").fit(Model(), rows, rows)

        covey.init(local_mode=True)
        for callback in (Both, WithPart, WithMethod, FromScratch, Skipping):
            (result,) = tune.Tuner(trial).fit()
            stored = torch.load(f"{result.checkpoint.path}/checkpoint")["state_dict"]["weight"]
            print(callback.__name__, list(result.metrics_dataframe["loss"]), stored.item())
    """)
    assert "TuneReportCheckpointCallback [7.0, 6.0, 5.0] 5.0" in output
    for name in ("WithPart", "WithMethod", "FromScratch"):
        assert f"{name} [14.0, 12.0, 10.0] 5.0" in output
    assert "Skipping [7.0, 5.0] 5.0" in output


def test_a_function_runs_on_the_workers_that_are_named():
    workers = levels(num_workers=3).build().workers
    assert workers.healthy_worker_ids() == workers.foreach_worker(lambda worker: worker.worker_index) == [1, 2, 3]
    workers.foreach_worker(lambda worker: worker.env.set_task(5), remote_worker_ids=[2])
    assert workers.foreach_env(lambda env: env.get_task()) == [[1], [5], [1]]


def test_an_episodes_media_reach_the_result_or_are_said_not_to(capsys):
    class Drawing(DefaultCallbacks):
        def on_episode_end(self, *, episode, **kwargs):
            episode.media |= {"grid": np.eye(2) * episode.length, "film": object()}

    result = PPO(levels(callbacks=Drawing)).train()
    assert result["episode_media"]["grid"] == [[[4, 0], [0, 4]]] * result["episodes_this_iter"]
    assert "episode.media['film'] is left out" in capsys.readouterr().err


def test_a_torch_checkpoint_gives_back_its_module():
    import torch

    from covey.train.torch import TorchCheckpoint

    def train(config):
        layer = torch.nn.Linear(1, 1)
        torch.nn.init.constant_(layer.weight, 3)
        tune.report({"loss": 1}, checkpoint=TorchCheckpoint.from_state_dict(layer.state_dict()))

    stored = TorchCheckpoint.from_checkpoint(tune.run(train, verbose=0).trials[0].checkpoint)
    assert stored.get_model(torch.nn.Linear(1, 1)).weight.item() == 3
    with pytest.raises(ConfigError, match="state dict"):
        stored.get_model()
    assert TorchCheckpoint.from_model(torch.nn.Linear(2, 1)).get_model().in_features == 2


def test_a_request_goes_back_in_as_a_dict():
    request = PPO.default_resource_request({"num_workers": 1, "num_cpus_per_worker": 0.5}).to_json()
    assert request == {"cpu": 1.5}


def test_a_request_names_the_keys_that_are_a_functions_own_and_counts_the_rest(capsys):
    request = PPO.default_resource_request({"num_workers": 2, "rounds": 5})
    assert request.required_resources["CPU"] == 3
    assert "'rounds' is not a config key" in capsys.readouterr().err


def test_a_logger_creator_is_an_option_too(capsys):
    Path("mine").mkdir()
    config = PPOConfig.from_dict(tiny()).debugging(logger_creator=lambda config: UnifiedLogger(config, "mine"))
    config.build().train()
    assert len(rows_of(Path("mine"))) == 1
    tune.run("PPO", config=config, stop={"training_iteration": 1})
    assert "logger_creator has no effect in a trial" in "".join(capsys.readouterr())


def test_the_local_env_runners_env_answers_as_a_vector_too():
    env = PPO(levels()).env_runner.env
    assert isinstance(env.unwrapped.envs[0], Levels)
    assert (env.num_envs, env.get_task()) == (1, 1)
