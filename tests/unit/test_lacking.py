"""What Ray's classes have and covey's lack is refused by name, and Python's own ways of asking still work."""

import copy
import json
import pickle
from pathlib import Path

import pytest
import ray_members
import yaml
from support import tiny

from covey import ConfigError, tune
from covey.common.installed_ray import ray_folder
from covey.common.nested import flatten
from covey.compat.ray import lacking
from covey.compat.ray.scan.objects import lacks_member
from covey.rllib.algorithms import AlgorithmConfig
from covey.rllib.algorithms.ppo import PPO
from covey.rllib.callbacks.callbacks import DefaultCallbacks
from covey.rllib.env import MultiAgentEnv


def faults(holder):
    """Ray's members that the object neither has nor refuses by name, or on which the scan says otherwise."""
    cls, found = type(holder), []
    assert lacking.rays_members(cls), holder
    for name in lacking.rays_members(cls):
        is_refused = False
        try:
            getattr(holder, name)
        except ConfigError as error:
            is_refused = isinstance(error, lacking.LackingError)
        except (AttributeError, KeyError):
            found.append(f"{name} is bare")
        if not isinstance(holder, AlgorithmConfig) and is_refused != lacks_member(cls, name):
            found.append(f"the scan is wrong on {name}, refused: {is_refused}")
    return found


@pytest.mark.thorough
def test_the_objects_of_a_run_refuse_by_name_just_what_the_scan_says():
    found = {}

    class Hooks(DefaultCallbacks):
        def on_episode_end(self, *, episode, worker, base_env, metrics_logger, **others):
            found.update({type(one): faults(one) for one in (episode, worker, base_env, metrics_logger)})

    algorithm = tiny().callbacks(Hooks).rollouts(num_rollout_workers=0).build()
    algorithm.train()
    assert len(found) == 4
    workers = algorithm.workers
    for one in (algorithm, algorithm.config, algorithm.get_policy(), workers, workers.local_worker(), MultiAgentEnv()):
        found[type(one)] = faults(one)
    assert not any(found.values()), str(found)
    with pytest.raises(ConfigError, match="Ray's Policy has 'apply_gradients', but covey's does not"):
        algorithm.get_policy().apply_gradients([])


def test_a_member_is_refused_on_the_class_and_through_super():
    class Mine(PPO):
        @classmethod
        def merge_trainer_configs(cls):
            return super().merge_trainer_configs()

    for holder in (PPO, Mine):
        with pytest.raises(ConfigError, match="has 'merge_trainer_configs'"):
            holder.merge_trainer_configs()


def test_a_refused_member_is_absent_to_python_and_free_for_the_user():
    scheduler = tune.schedulers.ASHAScheduler(max_t=7)
    with pytest.raises(ConfigError, match="has 'debug_string'"):
        scheduler.debug_string()
    assert not hasattr(scheduler, "debug_string")
    assert getattr(scheduler, "debug_string", 3) == 3
    assert "debug_string" not in dir(scheduler)
    reporter = tune.CLIReporter()
    assert not hasattr(reporter, "VALID_SUMMARY_TYPES")
    reporter.VALID_SUMMARY_TYPES = "mine"
    for twins in (copy.deepcopy((scheduler, reporter)), pickle.loads(pickle.dumps((scheduler, reporter)))):
        assert (twins[0].max_t, twins[1].VALID_SUMMARY_TYPES) == (7, "mine")
        assert "VALID_SUMMARY_TYPES" in dir(twins[1])

    class Talkative:
        def debug_string(self):
            return "of the later base"

    class Mixed(tune.schedulers.FIFOScheduler, Talkative):
        pass

    assert Mixed().debug_string() == "of the later base"


@pytest.mark.thorough
def test_a_torch_model_keeps_its_submodules_and_names_what_it_lacks():
    import torch
    from gymnasium.spaces import Box, Discrete

    from covey.rllib.models.model_v2 import TorchModelV2

    class Model(TorchModelV2, torch.nn.Module):
        def __init__(self):
            TorchModelV2.__init__(self, Box(0, 1, (2,)), Discrete(2), 2, {}, "model")
            torch.nn.Module.__init__(self)
            self.context = torch.nn.Linear(2, 2)  # also the name of a method of Ray's

    assert isinstance(Model().context, torch.nn.Linear)
    with pytest.raises(ConfigError, match="has 'import_from_h5'"):
        Model().import_from_h5("")


def test_a_missing_key_of_a_result_or_a_config_is_named():
    algorithm = tiny().build()
    result = algorithm.train()
    with pytest.raises(ConfigError, match=r"has no 'load_time_ms'.*'learn_time_ms'") as raised:
        result["timers"]["load_time_ms"]
    assert isinstance(raised.value, KeyError)
    with pytest.raises(ConfigError, match=r"PPO has no option 'gama'.*'gamma'"):
        algorithm.config["gama"]
    assert result.get("nothing") is None
    assert "timers/learn_time_ms" in flatten(result)
    info, plain = result["info"], pickle.loads(pickle.dumps(result["info"]))
    assert type(plain["learner"]) is dict
    assert plain == yaml.safe_load(yaml.safe_dump(info)) == json.loads(json.dumps(info))


@pytest.mark.thorough
def test_each_member_of_the_installed_rays_classes_is_defined_or_refused():
    found = ray_members.members_by_class([Path(ray_folder())])
    assert "get_policy" in found[PPO]
    assert not list(ray_members.unrefused(found)), "run tests/ray_members.py"
