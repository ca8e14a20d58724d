"""A folder gives the checkpoint that was meant, and a resume goes on only with the data that it began with."""

import dataclasses
import functools
import os
import time
from pathlib import Path

import numpy as np
import pandas
import pytest
from support import python, same_bits, saved_weights, tiny, weights, write

import covey
from covey import tune
from covey.rllib.algorithms.callbacks import DefaultCallbacks

pytestmark = pytest.mark.usefixtures("local_mode")


def trained(iterations, seed):
    algorithm = tiny(seed=seed).build()
    for _ in range(iterations):
        algorithm.train()
    return algorithm


@pytest.mark.parametrize("first_way", ["save", "save_to_path"])
def test_a_folder_gives_what_was_saved_last(first_way):
    getattr(trained(2, seed=0), first_way)("saved")
    shorter = trained(1, seed=1)
    shorter.save("saved")
    assert same_bits(covey.load_policy("saved").weights, weights(shorter))
    assert covey.PPO.from_checkpoint("saved").iteration == 1


def test_no_older_checkpoint_stands_in_for_a_damaged_last_one():
    trained(2, seed=0).save("saved")
    Path(trained(1, seed=1).save("saved"), "covey_checkpoint.json").write_text("{")
    with pytest.raises(covey.StorageError, match="checkpoint_000001"):
        covey.load_policy("saved")


class PeaksAtTwo(DefaultCallbacks):
    def on_train_result(self, *, result, **kwargs):
        result["evaluation"]["episode_reward_mean"] = result["profit"] = -abs(result["training_iteration"] - 2)


@pytest.mark.parametrize(("metric", "frequency"), [("evaluation/episode_reward_mean", 0), ("profit", 1)])
def test_every_way_in_takes_the_same_winner(metric, frequency, capsys):
    config = tiny(evaluation_interval=1, evaluation_duration=1).callbacks(PeaksAtTwo)
    goal = {"metric": metric, "mode": "max", "stop": {"training_iteration": 4}}
    found = tune.run("PPO", config=config, checkpoint_freq=frequency, verbose=0, **goal)
    winner = Path(found.best_logdir, "checkpoint_000002")
    assert Path(found.best_checkpoint) == winner
    for folder in (found.experiment_path, found.best_logdir):
        assert Path(covey.evaluate(folder, episodes=1).checkpoint) == winner
        assert same_bits(covey.load_policy(folder).weights, saved_weights(winner))
        assert covey.PPO.from_checkpoint(folder).iteration == 2
        assert same_bits(weights(tiny(warm_start=folder).build()), saved_weights(winner))
    restored = config.build()
    restored.restore(found.best_logdir)
    assert restored.iteration == 2
    assert "To go on from the newest, give" in capsys.readouterr().err


@dataclasses.dataclass
class Tariff:
    price: float


class Market:
    def __init__(self, price):
        self._prices = np.full(3, price)


KINDS_OF_DATA = {
    "a large array": lambda price: np.append(np.zeros(100_000), price),
    "dates": lambda price: np.array([int(price)], "datetime64[D]"),
    "a frame": lambda price: pandas.DataFrame({"city": ["Oslo", "Lima"], "price": [0, price]}),
    "a dataclass in a list": lambda price: [Tariff(price)],
    "an object": Market,
    "a set": lambda price: {price, "x"},
    "a partial": lambda price: functools.partial(max, price),
    "a reference": lambda price: covey.put([price]),
}


def report_one(config, data=None):
    return {"score": 1}


@pytest.mark.parametrize("place", ["config", "grid", "with_parameters"])
@pytest.mark.parametrize("kind", KINDS_OF_DATA)
def test_a_resume_with_other_data_is_refused(kind, place):
    def run(price, **options):
        data = KINDS_OF_DATA[kind](price)
        if place == "with_parameters":
            return tune.run(tune.with_parameters(report_one, data=data), resume="AUTO", verbose=0, **options)
        config = {"inner": {"data": data if place == "config" else tune.grid_search([data])}}
        return tune.run(report_one, config=config, resume="AUTO", verbose=0, **options)

    first = run(1.0, name="e").experiment_path
    assert run(1.0, name="e").experiment_path == first
    with pytest.raises(covey.ConfigError, match=r"Other data is in \w+/data"):
        run(2.0, name="e")


def test_a_resume_knows_an_edited_data_file_from_the_runs_own_log():
    def read_price(config):
        with Path(config["log"]).open("a") as log:
            log.write("read\n")
        return {"price": float(Path(config["prices"]).read_text())}

    def run(**options):
        config = {"prices": "prices.txt", "log": "log.txt"}
        return tune.run(read_price, config=config, resume="AUTO", verbose=0, **options).trials[0].last_result["price"]

    write("prices.txt", "1"), write("log.txt", "")
    assert run(name="e") == run(name="e") == run() == 1
    assert Path("log.txt").read_text() == "read\n" * 2
    write("prices.txt", "22"), write("log.txt", "")
    os.utime("prices.txt", (time.time() + 1,) * 2)  # the clock of a file system may lag
    with pytest.raises(covey.ConfigError, match=r"prices\.txt.* has changed since"):
        run(name="e")
    assert run() == 22


def test_weights_bring_their_observation_filter():
    teacher, pupil = (tiny(observation_filter="MeanStdFilter", seed=seed).build() for seed in (0, 1))
    teacher.train(), pupil.train()
    pupil.set_weights(teacher.get_weights())
    observation = [0.1, -0.2, 0.05, 0.3]
    assert covey.load_policy(pupil.save()).value(observation) == covey.load_policy(teacher.save()).value(observation)


def test_without_a_name_other_data_starts_a_new_run():
    def run(price):
        return tune.run(report_one, config={"data": Market(price)}, resume="AUTO", verbose=0).experiment_path

    first, second = run(1.0), run(2.0)
    assert first != second
    assert run(1.0) == first


@pytest.mark.parametrize(
    "start", [lambda config: tune.run(report_one, config=config), covey.PPO, tiny().update_from_dict]
)
def test_a_config_that_holds_itself_is_refused_by_name(start):
    config = {"env_config": {"sites": []}}
    config["env_config"]["sites"].append(config["env_config"])
    with pytest.raises(covey.ConfigError, match=r"sites/0.* holds the .* that it is itself part of"):
        start(config)


@pytest.mark.system
@pytest.mark.skipif(os.name == "nt", reason="Windows has no such locale")
def test_a_name_with_an_accent_under_an_ascii_locale():
    source = """
        import covey, support, sys
        from covey import tune
        covey.init(local_mode=True)
        stop, names = {"training_iteration": int(sys.argv[1])}, {"trial_dirname_creator": lambda trial: "thé"}
        tune.run("PPO", config=support.tiny(), name="café", storage_path="dépôt", stop=stop, resume="AUTO", **names)
        covey.PPO.from_checkpoint("dépôt/café").save("gardé")
    """
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    for iterations in (1, 2):
        python(write("script.py", source), iterations, env=ascii_only)
    assert [path.name for path in Path("dépôt").iterdir()] == ["café"]
    assert covey.PPO.from_checkpoint("dépôt/café").iteration == covey.PPO.from_checkpoint("gardé").iteration == 2
