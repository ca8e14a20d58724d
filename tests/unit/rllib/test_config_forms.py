"""Old dicts of defaults, another algorithm's config, and classes that are named by their paths."""

import copy
import json
from pathlib import Path

import pytest

import covey
from covey import tune
from covey.cli.experiment_file import Flags, read_launches
from covey.common.errors import ConfigError
from covey.compat.ray.rllib import names
from covey.compat.ray.rllib.class_paths import example_env
from covey.compat.ray.rllib.validation import settings_from
from covey.rllib.agents.registry import get_agent_class
from covey.rllib.algorithms import AlgorithmConfig, appo, ppo

pytestmark = pytest.mark.usefixtures("local_mode")
ENV = {"env": "CartPole-v1"}


def settings_of(name, config):
    return settings_from(names.options_of(name), config)[0]


def planned(trainable, config):
    tuner = tune.Tuner(trainable, param_space=config, run_config=tune.RunConfig(stop={"training_iteration": 1}))
    return tuner._launch().spec.space


@pytest.mark.parametrize("duplicate", [lambda config: config.copy(), copy.deepcopy])
def test_the_old_defaults_take_edits_under_their_old_keys(duplicate):
    config = duplicate(get_agent_class("SAC")._default_config) | ENV
    untouched = settings_of("SAC", config)
    assert (config["log_level"], config["model"]["dim"], config["Q_model"]["fcnet_hiddens"]) == ("WARN", 84, [256, 256])
    assert config["learning_starts"] == config["replay_buffer_config"]["learning_starts"]
    config["Q_model"]["fcnet_hiddens"] = config["policy_model"]["fcnet_hiddens"] = [8]
    config["buffer_size"] = 77
    config["tf_session_args"]["gpu_options"]["allow_growth"] = False
    config["multiagent"]["policies"]["only"] = (None, None, None, {})
    settings = settings_of("SAC", json.loads(json.dumps(config)))
    assert settings.q_model_config.fcnet_hiddens == (8,) and settings.replay_buffer_config.capacity == 77
    assert list(settings.multiagent.policies) == ["only"]
    assert settings_of("SAC", get_agent_class("SAC")._default_config | ENV) == untouched


def test_importing_rays_inner_module_leaves_an_algorithm_whole():
    from covey.rllib.algorithms.sac.sac import SACConfig

    assert (
        settings_of(
            "SAC", SACConfig().environment(**ENV).training(buffer_size=9).to_dict()
        ).replay_buffer_config.capacity
        == 9
    )


def test_a_copy_of_the_old_defaults_is_set_by_itself():
    config = ppo.DEFAULT_CONFIG.copy()
    config["vf_share_layers"] = True
    assert config["model"]["vf_share_layers"] and not ppo.DEFAULT_CONFIG["vf_share_layers"]
    assert config["model"]["custom_options"] is config["model"]["custom_model_config"]


def test_a_subclass_may_have_defaults_of_its_own():
    class Old(covey.PPO):
        _default_config = ppo.DEFAULT_CONFIG | {"lr": 0.25, "gamma": 0.5, "model": {"fcnet_hiddens": [4]}}

    class New(covey.PPO):
        @classmethod
        def get_default_config(cls):
            return ppo.PPOConfig().training(lr=0.25, gamma=0.5, model={"fcnet_hiddens": [4]})

    for cls in (Old, New):
        settings = settings_of("PPO", planned(cls, ENV | {"gamma": 0.75, "model": {"fcnet_activation": "relu"}}))
        assert (settings.lr, settings.gamma, settings.model.fcnet_hiddens) == (0.25, 0.75, (4,))


@pytest.mark.parametrize("form", [lambda config: config, lambda config: config.to_dict()])
def test_ppo_takes_from_appos_config_what_rllib_takes(form):
    config = appo.APPOConfig().environment(**ENV).training(num_epochs=3, tau=0.5, gamma=tune.grid_search([0.5, 0.9]))
    space = planned("PPO", form(config))
    # These are what RLlib 2.61's PPOConfig().update_from_dict(APPOConfig().to_dict()) holds.
    assert (space["lr"], space["clip_param"], space["train_batch_size"], space["use_kl_loss"]) == (
        5e-4,
        0.4,
        500,
        False,
    )
    assert (space["num_sgd_iter"], space["gamma"]) == (3, config.gamma) and "tau" not in space


def test_a_bare_config_leaves_an_algorithm_its_defaults():
    space = planned("DQN", AlgorithmConfig().environment(**ENV).training(train_batch_size=4000, num_workers=0))
    assert space == ENV | {"train_batch_size": 4000, "num_workers": 0}


def test_a_stray_option_of_another_algorithm_is_still_refused():
    with pytest.raises(ConfigError, match="PPO has no option 'tau'"):
        settings_of("PPO", planned("PPO", ppo.DEFAULT_CONFIG | ENV | {"tau": 0.5}))


def test_a_file_names_its_mapping_by_class_and_an_example_env_by_rays_path(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("seating_plan.py").write_text(
        "class Shifted:\n"
        "    def __init__(self, by): self.by = by\n"
        "    def __call__(self, agent, episode, **others): return 'ab'[(agent + self.by) % 2]\n"
    )
    Path("e.yaml").write_text(
        "run: APPO\nenv: ray.rllib.examples.env.multi_agent.MultiAgentCartPole\nstop: {training_iteration: 1}\n"
        "config:\n  num_gpus: 2\n  _fake_gpus: true\n  env_config: {num_agents: 2}\n"
        "  multiagent:\n    policies: [a, b]\n    policy_mapping_fn: {type: seating_plan.Shifted, by: 1}\n"
    )
    (launch,) = read_launches(Path("e.yaml"), Flags())
    settings = settings_of("APPO", launch.spec.space)
    assert (settings.env, settings.num_gpus) == ("covey.rllib.examples.MultiAgentCartPole", 0)
    assert [settings.multiagent.policy_mapping_fn(agent, None, None) for agent in (0, 1)] == ["b", "a"]


def test_an_agent_may_still_be_called_type():
    mapping = settings_of("PPO", ENV | {"policy_mapping_fn": {"type": "typist"}}).multiagent.policy_mapping_fn
    assert mapping("type", None, None) == "typist"


def test_other_example_envs_are_found_where_the_installed_ray_has_them():
    moved = example_env("ray.rllib.examples.env.stateless_cartpole.StatelessCartPole")
    assert moved == "ray.rllib.examples.envs.classes.stateless_cartpole.StatelessCartPole"
    with pytest.raises(ConfigError, match="taken from an installed Ray"):
        example_env("ray.rllib.examples.env.no_such.Env")
