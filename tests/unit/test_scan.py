"""`covey scan`. Each line that must stop a run is marked, and no other may."""

from pathlib import Path

import pytest
from in_process import invoke
from support import write

from covey import ConfigError
from covey.compat.ray.scan import names
from covey.compat.ray.scan.report import lines_of
from covey.compat.ray.scan.sources import read_project

START = """\
import argparse, ray
from ray import tune, air
from ray.rllib.algorithms import ppo
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.utils.annotations import override
"""
CASES = {
    "named only": """
def f(model: TFModelV2 | None) -> list[TFModelV2]:
    isinstance(model, TFModelV2)
class Twin(TFModelV2):
    @override(TFModelV2)
    def forward(self): pass
f(None)
""",
    "a package as a value": """
callbacks = [print] if tune else []
tune.run(print, export_formats=[tune.trial.ExportFormat.MODEL])
print(tune.automl)
list(tune.automl)  # stops
""",
    "values of arguments": """
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
RLModuleSpec(catalog_class=PPOCatalog, load_state_path=None)
RLModuleSpec(load_state_path=input())  # stops
tune.search.OptunaSearch(metric="a")
tune.search.OptunaSearch(metric=["a", "b"])  # stops
""",
    "a class that is used": """
class Twin(TFModelV2):  # stops
    pass
def register(): print(Twin)
register()
""",
    "builders": """
config = ppo.PPOConfig().environment("CartPole-v1").training(lr=0.1, grad_clip_by="global_norm")
config = config.training(grad_clip_by="value")  # stops
config.training(dueling=True)  # stops
config.env_runners(num_env_runners=1).training(lr=1).rollouts(num_rollout_workers=6)  # stops
config.env_runners(num_env_runners=1).rollouts(num_rollout_workers=1).rollouts(num_env_runners=len(dir()))
config.lr_shedule = None  # stops
DQNConfig().training(dueling=True, model={"fcnet_hiddens": [3], "use_attention": False})
DQNConfig().training(model={"encoder_latent_dim": 8})  # stops
DQNConfig().training(model={"hidden": 3})  # stops
DQNConfig().exploration(exploration_config={"type": "ParameterNoise"})  # stops
config.callbacks(on_sample_end=print)  # stops
config.build_learner_group()  # stops
""",
    "a config of unknown class": """
def more(config, **kwargs):
    config.env_runners(num_env_runners=1).training(dueling=True, kl_coeff=0)
    config.env_runners(module_to_env_connector=lambda env: [])  # stops
more(None)
""",
    "dicts": """
options = ppo.DEFAULT_CONFIG.copy()
options["num_wrokers"] = 2  # stops
options["model"]["use_lstm"] = True
ppo.PPOTrainer(config=options)
shared = {"output": "logs"}  # stops
tune.run("PPO", config={"env": "a", **shared})
tune.run(print, config={"output": "logs", "anything": 1})
tune.run_experiments({"a": {"run": "QMIX", "env": "a"}})  # stops
""",
    "one variable for a config in each branch": """
from ray.rllib.algorithms import dqn
if input():
    settings = ppo.DEFAULT_CONFIG.copy()
    settings["clip_param"] = 0.3
    settings["dueling"] = False  # stops
    ppo.PPOTrainer(config=settings)
elif input():
    settings = dqn.DEFAULT_CONFIG.copy()
    settings["clip_param"] = 0.3  # stops
    settings["dueling"] = False
    dqn.DQNTrainer(config=settings)
""",
    "Ray Train's helpers": """
ray.train.torch.get_device()
ray.train.torch.prepare_model(None)  # stops
""",
    "arguments": """
ray.init(num_cpus=2, include_dashboard=False, object_store_memory=1)
ray.init("ray://head:10001")  # stops
tune.run(print, num_samples=2, queue_trials=True)
tune.run(print, num_sample=2)  # stops
air.RunConfig(**dict(nmae="a"))  # stops
tune.Experiment("a", run="PPO", repeat=2, stop={})
""",
    "members": """
algorithm = ppo.PPOConfig().build()
algorithm.get_policy().compute_single_action(0), algorithm.config.lr, algorithm.iteration, algorithm.metrics
algorithm.get_policy().learn_on_batch(0)  # stops
tune.Tuner(print).fit().get_best_result().nothing  # stops
class Hooks(DefaultCallbacks):
    def on_episode_end(self, *, episode, **others):
        episode.custom_metrics["a"] = episode.last_info_for()
        episode.batch_builder  # stops
    def on_sample_end(self, **others):
        pass
    def on_learn_on_batch(self, **others):  # stops
        print()
class Mine(ppo.PPO):
    def training_step(self):  # stops
        pass
print(Hooks, Mine)
""",
    "defaults of arguments": """
parser = argparse.ArgumentParser()
parser.add_argument("-f", "--framework", default="torch")
parser.add_argument("--run", default="ES")
args = parser.parse_args()
class Twin(TFModelV2): pass
model = Twin if args.framework != "torch" else None
tune.run(args.run)  # stops
parser.add_argument("--distill", action="store_true")
parser.add_argument("--quick", dest="slow", action="store_false")
if args.distill and len(dir()):
    tune.run("MARWIL")
if not args.slow or args.distill:
    tune.run("ARS")
if args.slow and len(dir()):
    tune.run("ARS")  # stops
if args.distill or len(dir()):
    tune.run("ARS")  # stops
parser.add_argument("--later", default=None)
args.later = 1
if args.later is not None:
    tune.run("ARS")  # stops
""",
    "a name that hides Ray's": """
from ray import train
def train(config):
    def inner(tune): tune.anything()
tune.run(train)
""",
}


def stops(path):
    return {(line.file.name, line.number) for line in lines_of(read_project(Path(path))) if line.verdict == "missing"}


@pytest.mark.parametrize("case", CASES)
def test_what_stops_a_run_is_found_at_its_line(case):
    lines = (START + CASES[case]).splitlines()
    marked = {("a.py", number) for number, line in enumerate(lines, 1) if line.endswith("# stops")}
    assert stops(write("a.py", "\n".join(lines))) == marked


def test_a_scripts_own_modules_are_followed_and_others_left_out():
    write("pkg/__init__.py", "from .algorithms import *")
    write("pkg/algorithms.py", "from ray.rllib.algorithms.es import ESConfig as Config")
    write("pkg/other.py", "import ray.train.torch\nray.train.torch.TorchTrainer()")
    write("pkg/demo.py", "import ray\nif __name__ == '__main__':\n    ray.train.ScalingConfig()")
    write("train.py", "from pkg import Config, demo\nraise SystemExit('it was run')\nConfig()")
    write(".venv/lib/site.py", "import ray\nray.train.ScalingConfig()")
    assert stops("train.py") == {("train.py", 3)}
    assert stops(".") == {("train.py", 3), ("other.py", 2), ("demo.py", 3)}


def test_ray_core_needs_ray(monkeypatch):
    write("a.py", "import ray\n@ray.remote\ndef f(): pass\nray.get(ray.put(1))\nf.remote()\nray.util.ActorPool([])")
    assert not stops("a.py")
    monkeypatch.setattr(names, "ray_spec", lambda: None)
    assert stops("a.py") == {("a.py", 5), ("a.py", 6)}


def test_files_that_cannot_be_read():
    write("old.py", "print 'no Ray here'")
    Path("latin.py").write_bytes("# coding: latin-1\r\nimport ray  # \xe9\r\n".encode("latin-1"))
    assert not stops(".")
    assert stops("old.py") == {("old.py", 1)}
    for path, message in (("none", "There is no none"), (write("a.ipynb", "{}"), "nbconvert")):
        with pytest.raises(ConfigError, match=message):
            stops(path)


def test_the_command_says_where_and_what_to_write_instead():
    output = invoke("scan", write("a.py", START + "ppo.PPOConfig().debugging(log_level='INFO')\nTFModelV2()"), code=1)
    assert "a.py:8  log_level\n      It has no effect" in output
    assert "a.py:9  ray.rllib.models.tf.tf_modelv2.TFModelV2\n      covey runs no TensorFlow" in output
    assert "Runs: nothing in the source stops covey run" in invoke("scan", write("a.py", START))
