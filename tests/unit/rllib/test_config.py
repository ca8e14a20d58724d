"""PPO's options in all their spellings."""

import copy
import dataclasses
import functools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey import ConfigError, PPOConfig, tune
from covey.rl.algorithms.ppo import PPOSettings
from covey.rllib import options, validation
from covey.rllib.algorithms.ppo import OPTIONS
from covey.rllib.names import ALGORITHMS, options_of

RLLIB_DEFAULTS = {
    "gamma": 0.99,
    "lr": 5e-5,
    "train_batch_size": 4000,
    "sgd_minibatch_size": 128,
    "num_sgd_iter": 30,
    "lambda": 1,
    "kl_coeff": 0.2,
    "kl_target": 0.01,
    "clip_param": 0.3,
    "vf_loss_coeff": 1,
    "entropy_coeff": 0,
    "grad_clip": None,
    "num_workers": 2,
    "evaluation_duration": 10,
    "normalize_actions": True,
}
COUNTS = st.integers(1, 9)
VALUES = {
    **dict.fromkeys(
        ("num_workers", "num_envs_per_worker", "num_sgd_iter", "sgd_minibatch_size", "evaluation_duration"), COUNTS
    ),
    **dict.fromkeys(
        ("evaluation_num_workers", "num_cpus_per_worker", "num_cpus_for_driver", "max_num_worker_restarts"), COUNTS
    ),
    **dict.fromkeys(("metrics_num_episodes_for_smoothing", "min_sample_timesteps_per_iteration", "num_gpus"), COUNTS),
    **dict.fromkeys(("shuffle_sequences", "recreate_failed_workers"), st.booleans()),
    "train_batch_size": st.integers(128, 999),
    "lambda": st.floats(0, 1),
}
METHODS = {
    key: method for table in (options.SUPPORTED, OPTIONS.supported) for method, keys in table.items() for key in keys
}
settings_from = functools.partial(validation.settings_from, OPTIONS)


def spellings_of(key):
    return [name for name, target in OPTIONS.keys.items() if target == key]


def test_the_defaults_are_rllibs_but_for_the_value_clip():
    config = PPOConfig().to_dict()
    assert config["vf_clip_param"] is None
    assert {key: config[key] for key in RLLIB_DEFAULTS} == RLLIB_DEFAULTS
    assert (config["model"]["fcnet_hiddens"], config["model"]["vf_share_layers"]) == ([256, 256], False)
    assert settings_from(config) == (PPOSettings(), [])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_table_covers_every_setting_and_gives_no_name_two_meanings(algorithm):
    table = options_of(algorithm)
    fields = {field.name.rstrip("_") for field in dataclasses.fields(table.spec.settings_type)}
    keys = {*table.keys.values(), *table.used_spaces({"input": "logs", "observation_space": 0, "action_space": 0})}
    # Those that translation uses up have a default to show, since the settings have none.
    assert (
        keys - {"framework", "_fake_gpus", *options.OF_MODELS, *options.OF_HARNESS}
        == fields | table.shown_defaults.keys()
    )
    groups = *options.SUPPORTED.values(), *table.supported.values()
    names = [*table.paths, *(name for keys in groups for key, others in keys.items() for name in (key, *others))]
    # An algorithm may take up what the others lack.
    names += [name for group in table.inert + table.refused for name in group.defaults]
    shared = [name for group in options.INERT + options.REFUSED for name in group.defaults]
    assert all(len(own) == len(set(own)) for own in (names, shared))
    assert not set(shared) & {name for keys in options.SUPPORTED.values() for name in keys}
    data = {"input": "log.csv"} if table.spec.defaults.learns_from_data else {}
    settings, notices = validation.settings_from(table, table.default_config() | data)
    assert settings == dataclasses.replace(table.spec.defaults, **data)
    assert [text for text in notices if "runs as A2C" not in text] == []


@given(st.fixed_dictionaries({}, optional=VALUES), st.randoms())
def test_any_spelling_by_any_route_gives_the_same_settings(values, random):
    spelled = {random.choice(spellings_of(key)): value for key, value in values.items()}
    built = PPOConfig()
    for name, value in spelled.items():
        getattr(built, METHODS[OPTIONS.keys[name]])(**{name: value})
    expected = PPOSettings(**{"lambda_" if key == "lambda" else key: value for key, value in values.items()})
    for config in (spelled, built.to_dict(), PPOConfig.from_dict(spelled).to_dict(), PPOConfig().to_dict() | spelled):
        assert settings_from(config)[0] == expected
    assert all(built[name] == getattr(built, name) == value for name, value in spelled.items())


@given(st.sampled_from([key for key in VALUES if VALUES[key] is COUNTS]), st.randoms())
def test_two_spellings_must_agree(key, random):
    first, second = random.sample(spellings_of(key), 2)
    assert settings_from({first: 2, second: 2}) == settings_from({key: 2})
    with pytest.raises(ConfigError, match="disagree"):
        settings_from({first: 2, second: 3})
    with pytest.raises(ConfigError, match="disagree"):
        PPOConfig().training(**{first: 2}).training(**{second: 3})


@pytest.mark.parametrize(
    "group", options.INERT + options.REFUSED + OPTIONS.refused + options.MODEL_INERT + options.MODEL_REFUSED
)
def test_no_option_that_covey_lacks_is_silently_ignored(group):
    def translate(name, value):
        is_model = group in options.MODEL_INERT + options.MODEL_REFUSED
        return settings_from({"model": {name: value}} if is_model else {name: value})[1]

    for name, default in group.defaults.items():
        assert translate(name, default) == []
        if group in options.INERT + options.MODEL_INERT:
            assert translate(name, "changed") == [f"{name} has no effect: {group.reason}."]
        else:
            with pytest.raises(ConfigError, match=f"{name}='changed' is not supported"):
                translate(name, "changed")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"train_batchsize": 1}, "no option 'train_batchsize'. You probably mean 'train_batch_size'"),
        ({"fcnet_hiddens": [1]}, "belongs inside model"),
        ({"maze_width": 3}, "go in env_config"),
        ({"model": {"fcnet_hidden": [1]}}, "probably mean 'fcnet_hiddens'"),
        ({"model": {"fcnet_activation": "swosh"}}, "fcnet_activation must be 'tanh', 'relu' or 'linear'; got 'swosh'"),
        ({"model": {"fcnet_hiddens": 64}}, "fcnet_hiddens must be a list of whole numbers above 0.*; got 64"),
        ({"model": {"fcnet_hiddens": [64, 0]}}, "fcnet_hiddens must be a list of whole numbers above 0"),
        ({"gamma": 1.5}, "gamma must be less than or equal to 1; got 1.5"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"num_workers": 2.5}, "num_workers must be a whole number; got 2.5"),
        ({"num_workers": True}, "num_workers must be a number"),
        ({"entropy_coeff": -1}, "entropy_coeff must be a number, 0 or more"),
        ({"lr": [1e-3, 1e-4]}, "or a schedule such as"),
        ({"lr_schedule": [[10, 1], [5, 0]]}, "must rise"),
        ({"framework": "jax"}, "framework must be one of"),
        ({"env_config": 3}, "env_config must be a dict"),
        ({"evaluation_config": {"explor": False}}, "probably mean 'explore'"),
        ({"evaluation_config": {"explore": "maybe"}}, "explore must be true or false"),
    ],
)
def test_wrong_options_name_the_rule_and_the_value(config, message):
    with pytest.raises(ConfigError, match=message):
        settings_from(config)


def test_numbers_come_in_many_forms():
    settings, _ = settings_from(
        {"train_batch_size": 1e4, "lr": "1e-5", "num_workers": np.int64(3), "num_sgd_iter": "1e1"}
    )
    assert (settings.train_batch_size, settings.lr, settings.num_workers, settings.num_sgd_iter) == (
        10_000,
        1e-5,
        3,
        10,
    )
    assert type(settings.train_batch_size) is int


def test_builders_change_in_place_merge_dicts_and_pass_search_spaces_through():
    config, grid = PPOConfig(), tune.grid_search([1, 2])
    assert config.environment("A", env_config={"a": 1}).environment(env_config={"b": grid}) is config
    config.training(model={"free_log_std": True}, vf_share_layers=True).rl_module(model_config={"fcnet_hiddens": grid})
    config.lr = 0.5
    result = config.to_dict()
    assert (result["env"], result["env_config"], result["lr"]) == ("A", {"a": 1, "b": grid}, 0.5)
    assert (
        result["model"].items() >= {"free_log_std": True, "vf_share_layers": True, "fcnet_activation": "tanh"}.items()
    )
    result["env_config"]["a"] = 2
    assert config.env_config["a"] == 1
    for clone in (config.copy(), copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        assert clone.training(lr=1).to_dict() == config.to_dict() | {"lr": 1}
    with pytest.raises(ConfigError, match="probably mean 'lr'"):
        config.lrr = 1
    config.freeze()
    with pytest.raises(ConfigError, match="frozen"):
        config.training(lr=1)
