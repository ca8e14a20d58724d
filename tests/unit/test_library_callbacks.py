"""The callbacks for XGBoost, LightGBM and Keras, against what each library itself records and predicts."""

import importlib
import os
import pickle

import numpy as np
import pytest

from covey import tune
from covey.compat.ray.ray_names import table

os.environ.setdefault("KERAS_BACKEND", "torch")
pytestmark = pytest.mark.usefixtures("local_mode")

ROWS = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
TARGETS = ROWS @ np.float32([1, -2, 0.5])


def only_trial(function, **options):
    (result,) = tune.Tuner(function, run_config=tune.RunConfig(verbose=0, **options)).fit()
    return result


def saved_at(result):
    return [metrics["training_iteration"] for _, metrics in result.best_checkpoints]


def boost(library, callback, rounds=6):
    """The model, and the library's own record of its error after each round."""
    package, record = importlib.import_module(library), {}
    if library == "xgboost":
        data = package.DMatrix(ROWS, TARGETS)
        options = {"evals": [(data, "eval")], "evals_result": record, "verbose_eval": False, "callbacks": [callback]}
        return package.train({"nthread": 1}, data, rounds, **options), record["eval"]["rmse"]
    settings = {"metric": "rmse", "verbose": -1, "num_threads": 1, "min_data_in_leaf": 2}
    data, callbacks = package.Dataset(ROWS, TARGETS), [callback, package.record_evaluation(record)]
    return package.train(settings, data, rounds, [data], ["eval"], callbacks=callbacks), record["eval"]["rmse"]


def error_of(library, model):
    rows = importlib.import_module(library).DMatrix(ROWS) if library == "xgboost" else ROWS
    return np.sqrt(np.mean((model.predict(rows) - TARGETS) ** 2))


def integration(library):
    return importlib.import_module(f"covey.tune.integration.{library}")


@pytest.mark.thorough
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
class TestBoosting:
    def test_each_round_is_reported(self, library):
        errors = []
        callback = pickle.loads(pickle.dumps(integration(library).TuneReportCallback({"loss": "eval-rmse"})))
        result = only_trial(lambda config: errors.extend(boost(library, callback)[1]))
        assert list(result.metrics_dataframe["loss"]) == pytest.approx(errors)
        assert len(errors) == 6 and result.checkpoint is None

    @pytest.mark.parametrize(("frequency", "rounds_saved"), [(0, [6]), (3, [3, 6]), (4, [4, 6])])
    def test_each_checkpoint_has_the_error_that_was_reported_with_it(self, library, frequency, rounds_saved):
        kind = importlib.import_module(f"covey.train.{library}").RayTrainReportCallback
        _, errors = boost(library, kind(checkpoint_at_end=False))
        result = only_trial(lambda config: boost(library, kind(frequency=frequency)) and None)
        for (checkpoint, metrics), rounds in zip(result.best_checkpoints, rounds_saved, strict=True):
            assert error_of(library, kind.get_model(checkpoint)) == pytest.approx(errors[rounds - 1], rel=1e-5)
            assert metrics["eval-rmse"] == pytest.approx(errors[rounds - 1])

    def test_a_trial_that_is_stopped_keeps_its_model(self, library):
        kind = integration(library).TuneReportCheckpointCallback
        callback = kind("eval-rmse", "mine.json", 0, lambda metrics: {"twice": 2 * metrics["eval-rmse"]})
        result = only_trial(lambda config: boost(library, callback), stop={"training_iteration": 3})
        assert saved_at(result) == [3]
        error = error_of(library, kind.get_model(result.checkpoint, "mine.json"))
        assert result.metrics["twice"] == pytest.approx(2 * error, rel=1e-5)

    def test_a_metric_that_is_not_logged_is_named(self, library):
        result = only_trial(lambda config: boost(library, integration(library).TuneReportCallback("eval-auc")))
        assert "has not logged eval-auc. It has eval-rmse" in str(result.error)

    def test_cross_validation_reports_the_mean(self, library):
        package, tables = importlib.import_module(library), []
        if library == "xgboost":
            arguments = {"nthread": 1}, package.DMatrix(ROWS, TARGETS), 3
            options, ours, theirs = {}, "test-rmse", "test-rmse-mean"
        else:
            arguments = {"metric": "rmse", "verbose": -1, "num_threads": 1}, package.Dataset(ROWS, TARGETS), 3
            options, ours, theirs = {"stratified": False}, "valid-rmse-mean", "valid rmse-mean"
        callbacks = [integration(library).TuneReportCheckpointCallback()]
        result = only_trial(lambda config: tables.append(package.cv(*arguments, callbacks=callbacks, **options)))
        assert list(result.metrics_dataframe[ours]) == pytest.approx(list(tables[0][theirs]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("path", "name", "options", "reports", "saves"),
    [
        ("tune.integration", "TuneReportCallback", {}, 4, []),
        ("tune.integration", "TuneReportCallback", {"on": "batch_end"}, 8, []),
        ("tune.integration", "TuneReportCheckpointCallback", {"filename": "model", "frequency": 2}, 4, [2, 4]),
        ("tune.integration", "TuneReportCheckpointCallback", {"checkpoint_on": "train_end"}, 5, [5]),
        ("air.integrations", "ReportCheckpointCallback", {}, 4, [1, 2, 3, 4]),
        ("air.callbacks", "Callback", {"on": ["epoch_end", "train_end"], "frequency": [0, 1]}, 5, [5]),
        ("train.tensorflow", "ReportCheckpointCallback", {"checkpoint_on": []}, 4, []),
    ],
)
def test_keras_reports_and_saves(path, name, options, reports, saves):
    import keras

    losses = []

    def train(config):
        callback = getattr(importlib.import_module(f"covey.{path}.keras"), name)(
            metrics={"seen": "val_loss"}, **options
        )
        if options.get("on") == "batch_end":
            callback = type(callback)({"seen": "loss"}, **options)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        history = model.fit(ROWS, TARGETS, 32, 4, 0, [callback], validation_data=(ROWS, TARGETS)).history
        losses.extend(history["loss" if options.get("on") == "batch_end" else "val_loss"])

    result = only_trial(train)
    seen = list(result.metrics_dataframe["seen"])
    assert len(seen) == reports and saved_at(result) == saves
    assert (seen[1::2] if reports == 8 else seen[:4]) == pytest.approx(losses)
    for checkpoint, metrics in result.best_checkpoints:
        predicted = keras.models.load_model(f"{checkpoint.path}/model.keras").predict(ROWS, verbose=0)[:, 0]
        assert np.mean((predicted - TARGETS) ** 2) == pytest.approx(metrics["seen"], rel=1e-4)


@pytest.mark.thorough
def test_the_earliest_keras_callback_reports_the_logs():
    from covey.tune.integration.keras import TuneReporterCallback

    result = only_trial(lambda config: TuneReporterCallback(freq="epoch").on_epoch_end(0, {"loss": 2, "acc": 0.5}))
    assert (result.metrics["mean_accuracy"], result.metrics["keras_info"]["neg_loss"]) == (0.5, -2)


def test_only_the_callbacks_of_keras_are_not_taken_for_tensorflow():
    assert table.find("air.integrations.keras", "Callback").home == "covey.tune.keras"
    assert table.is_tensorflow("rllib.examples.custom_keras_model") and table.is_tensorflow("train.tensorflow")
