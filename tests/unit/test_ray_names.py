"""The table of Ray's names, against the source of the Ray that is installed."""

import ast
import importlib
import operator
import pickle
import re
from typing import Optional

import cloudpickle
import pytest
from support import tiny

from covey import ConfigError, tune
from covey.common.installed_ray import ray_folder
from covey.compat.ray.ray_names import table
from covey.compat.ray.ray_names.placeholder import Placeholder
from covey.rllib.algorithms.ppo import PPO


@pytest.fixture(scope="module")
def rays_modules():
    """Each one's source, by its path under covey."""
    files = [file for package in table.PACKAGES for file in (ray_folder() / package).rglob("*.py")]
    paths = {file: file.relative_to(ray_folder()).with_suffix("").parts for file in files}
    return {
        ".".join(("covey", *parts)).removesuffix(".__init__"): file.read_text(encoding="utf-8")
        for file, parts in paths.items()
        if not {"examples", "tests", "tuned_examples", "_internal", "v2"} & set(parts)
    }


def test_every_class_and_function_of_rays_can_be_imported(rays_modules):
    count = 0
    for module, source in rays_modules.items():
        for name in re.findall(r"^(?:class|def) ([A-Za-z]\w*)[(:]", source, re.MULTILINE):
            exec(f"from {module} import {name}", {})
            count += 1
    assert count > 1000


def test_constants_have_rays_values(rays_modules):
    count = 0
    for module, source in rays_modules.items():
        if not re.search(r"^[A-Z][A-Z0-9_]* = ", source, re.MULTILINE):
            continue  # parsing them all would take seconds
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Constant(value)) if name.isupper():
                    if (entry := table.find(module.removeprefix("covey."), name)) and not entry.home:
                        assert entry.value == value, (module, name)
                        count += 1
    assert count > 200


def test_every_entry_leads_somewhere():
    for _, entries in table.rows():
        for entry in filter(lambda entry: entry.home, entries.values()):
            assert hasattr(importlib.import_module(entry.home), entry.attribute)


def test_what_is_lacking_can_be_named_and_subclassed_but_not_used():
    from covey.rllib.models.tf.tf_modelv2 import TFModelV2
    from covey.rllib.utils.annotations import override
    from covey.rllib.utils.typing import ModelConfigDict

    class Twin(TFModelV2):
        @override(TFModelV2)
        def forward(self, config: ModelConfigDict, other: TFModelV2 | None) -> Optional[TFModelV2]:  # noqa: UP045
            pass

    assert isinstance(pickle.loads(pickle.dumps(TFModelV2)), Placeholder)
    assert not isinstance(3, TFModelV2)
    for use in (Twin, TFModelV2, TFModelV2.register_variables, tiny(model={"custom_model": Twin}).build):
        with pytest.raises(ConfigError, match="covey runs no TensorFlow"):
            use()


def test_a_lacking_constant_gives_no_wrong_answer():
    from covey.rllib.utils.metrics import NO_SUCH_KEY

    for use in (lambda: {}.get(NO_SUCH_KEY), lambda: f"env_runners/{NO_SUCH_KEY}", lambda: NO_SUCH_KEY == "a"):
        with pytest.raises(ConfigError, match=r"covey has no .*NO_SUCH_KEY"):
            use()


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        ("rllib.algorithms.dreamerv3", "DreamerV3Config", "lists the algorithms that it has"),
        ("train.torch", "TorchTrainer", "Ray Train is not supported"),
        ("rllib.core.learner.torch.torch_learner", "TorchLearner", "own-mathematics.md"),
        ("tune.search.ax", "AxSearch", "Use OptunaSearch"),
        ("tune.stopper.stopper", "TimeoutStoper", "'TimeoutStopper'"),
    ],
)
def test_the_first_use_names_the_alternative(module, name, advice):
    lacking = getattr(importlib.import_module(f"covey.{module}"), name)
    with pytest.raises(ConfigError, match=advice):
        lacking()
    with pytest.raises(ConfigError, match=advice):
        tune.run(lambda config: None, search_alg=lacking)


@pytest.mark.parametrize(
    ("module", "builder", "advice"),
    [
        ("agents.trainer_template", "build_trainer", "own-mathematics.md"),
        ("policy.torch_policy_template", "build_torch_policy", "own-mathematics.md"),
        ("policy.tf_policy_template", "build_tf_policy", "no TensorFlow"),
        ("agents.ppo", "PPOTrainer.with_updates", "own-mathematics.md"),
        ("agents.ppo", "PPOTorchPolicy.with_updates", "own-mathematics.md"),
        ("agents.ppo", "PPOTFPolicy.with_updates", "no TensorFlow"),
    ],
)
def test_a_class_that_is_built_from_rllibs_parts_is_refused_only_once_it_is_used(module, builder, advice):
    built = operator.attrgetter(builder)(importlib.import_module(f"covey.rllib.{module}"))(name="Mine")

    class Derived(built):
        pass

    tune.register_trainable("built", built)
    for use in (
        built,
        Derived,
        pickle.loads(cloudpickle.dumps(built)),
        lambda: built.default_resource_request({}),
        lambda: tune.run(built),
        lambda: tune.run("built"),
        lambda: PPO({"env": "CartPole-v1", "multiagent": {"policies": {"a": (built, None, None, {})}}}),
    ):
        with pytest.raises(ConfigError, match=f"Mine is made by .*{builder.rpartition('.')[2]}.*{advice}"):
            use()
    with pytest.raises(ConfigError, match=r"Again is made by Mine\.with_updates"):
        built.with_updates(name="Again")()


def test_a_training_step_that_would_never_run_is_refused():
    from covey import PPO

    class Mine(PPO):
        def training_step(self):
            pass

    for launch in (lambda: Mine(tiny()), lambda: tune.run(Mine, config=tiny())):
        with pytest.raises(ConfigError, match="Mine defines training_step"):
            launch()


def test_rays_class_serves_as_a_buffers_type():
    from covey import DQNConfig
    from covey.rllib.utils.replay_buffers import MultiAgentReplayBuffer

    config = DQNConfig().training(replay_buffer_config={"type": MultiAgentReplayBuffer})
    config.validate()
    assert config.replay_buffer_config["type"] == "MultiAgentReplayBuffer"


@pytest.mark.parametrize(("sees_gpu", "expected"), [(False, "cpu"), (True, "cuda:0")])
def test_a_trials_device_is_the_first_gpu_that_it_sees(monkeypatch, sees_gpu, expected):
    import torch

    from covey.train.torch import get_device

    monkeypatch.setattr(torch.cuda, "is_available", lambda: sees_gpu)
    assert get_device() == torch.device(expected)


def test_modules_that_the_table_makes_give_each_path_its_own_meaning():
    from covey.envs.agents.episode import AgentsEpisode
    from covey.rllib.agents import ddpg
    from covey.rllib.algorithms import ddpg as new_ddpg
    from covey.rllib.algorithms import td3
    from covey.rllib.env.multi_agent_episode import MultiAgentEpisode

    assert MultiAgentEpisode is AgentsEpisode
    assert ddpg.DEFAULT_CONFIG is new_ddpg.DEFAULT_CONFIG
    assert ddpg.TD3_DEFAULT_CONFIG is td3.DEFAULT_CONFIG
