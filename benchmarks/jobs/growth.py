"""Experiments that do no work of their own, at a size that is given, so that only covey's costs show."""

import contextlib
import io
import resource
import time
from pathlib import Path

import work

from covey import tune
from covey.cli.main import app
from covey.tune import schedulers


class Grower(tune.Trainable):
    def step(self):
        return {"score": self.config["x"] * (self.iteration + 1)}

    def save_checkpoint(self, folder):
        Path(folder, "state").touch()

    def load_checkpoint(self, folder):
        pass


def measured(trainable, iterations, **options):
    """Seconds to run it, to show its status, and to resume it when nothing is left to do."""

    def run():
        rules = {"stop": {"training_iteration": int(iterations)}, "metric": "score", "mode": "max"}
        analysis = tune.run(trainable, "run", config={"x": tune.uniform(0, 1)}, resume="AUTO", **rules, **options)
        assert all(trial.status == "TERMINATED" for trial in analysis.trials)
        return analysis.experiment_path

    times = [time.perf_counter()]
    path = run()
    times.append(time.perf_counter())
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with contextlib.redirect_stdout(io.StringIO()):
        app(["status", path], standalone_mode=False)
    times.append(time.perf_counter())
    run()
    times.append(time.perf_counter())
    seconds = {name: times[at + 1] - times[at] for at, name in enumerate(("run", "status", "resume"))}
    return seconds | {"driver": megabytes}


def reporting(metrics):
    def objective(config):
        for iteration in range(10**9):
            tune.report({"score": config["x"], **metrics(iteration)})

    return objective


def trials(count):
    return measured(reporting(lambda _: {}), 1, num_samples=int(count))


def scheduled(count, name):
    clock, mutations = {"time_attr": "training_iteration"}, {"hyperparam_mutations": {"x": tune.uniform(0, 1)}}
    scheduler = {
        "asha": schedulers.ASHAScheduler(),
        "hyperband": schedulers.HyperBandScheduler(),
        "median": schedulers.MedianStoppingRule(**clock, grace_period=2),
        "pbt": schedulers.PopulationBasedTraining(**clock, **mutations, perturbation_interval=3),
        "pbt_in_step": schedulers.PopulationBasedTraining(**clock, **mutations, perturbation_interval=3, synch=True),
    }[name]
    return measured(Grower, 9, num_samples=int(count), scheduler=scheduler)


def results(count):
    return measured(reporting(lambda _: {}), count)


def keys(count):
    return measured(reporting(lambda iteration: {f"key{n}": iteration for n in range(int(count))}), 200)


def new_keys(count):
    return measured(reporting(lambda iteration: {f"key{iteration}": 1.0}), count)


def checkpoints(count):
    return measured(Grower, count, checkpoint_freq=1)


if __name__ == "__main__":
    work.serve(globals())
