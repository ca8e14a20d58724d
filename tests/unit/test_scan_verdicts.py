"""The three verdicts of `covey scan`, and the files that it reads to reach them."""

from pathlib import Path

import pytest
from in_process import invoke
from support import command, write

RUNS, STOPS, CANNOT_TELL = 0, 1, 3
START = """\
import argparse, copy, json, os, pickle, yaml
from pathlib import Path
from ray import tune
from ray.rllib.algorithms import es, ppo
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
parser = argparse.ArgumentParser()
parser.add_argument("needed")
parser.add_argument("--algorithm", default="ppo")
parser.add_argument("--file", default="conf/good.yaml")
parser.add_argument("--unset")
cli = parser.parse_args()
def load(path):
    with open(path) as file:
        return yaml.safe_load(file)
"""
FILES = {
    "conf/good.yaml": "base: &base\n  lr: 1.0e-3\n  synchronize_filters: yes\nppo:\n  <<: *base\n  env: a\n",
    "conf/bad.yaml": "env: a\nmodel:\n  fcnet_hiddens: [8]\n  hiddens: 3\n",
    "conf/bad.json": '\n{\n\t"lr": 1e-3, "clip_rewards": null,\n\t"gama": true}',
    "conf/own.py": "",
    "conf/broken.yaml": "a: [",
    "conf/jobs.yaml": "one:\n  run: PPO\n  env: a\n  config: {output: logs}\n",
}
LISTED = 'CLASSES = {"ppo": ppo.PPO, "es": es.ES}\n'
BUILT = """\
from ray.rllib.agents.trainer_template import build_trainer
from ray.rllib.policy.torch_policy import LearningRateSchedule
from ray.rllib.policy.policy_template import build_policy_class
def loss(): return es.ES()
MyPolicy = build_policy_class("MyPolicy", "torch", loss_fn=loss, mixins=[LearningRateSchedule])
Mine = build_trainer(name="Mine", default_policy=MyPolicy)
Changed = ppo.PPO.with_updates(name="Changed", default_policy=ppo.PPOTorchPolicy)
"""
WITH_LOSS = """\
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
class Base(TorchModelV2):
  def custom_loss(self, loss, inputs): return loss
class M(Base): pass
ModelCatalog.register_custom_model("m", M)
"""
PAIR = "def make():\n  spare = {'framework': 'torch', 'train_batch_size': 8, 'output': 'logs'}\n  return spare, 3\n"
BRANCH = "if other:\n  es.ES()\nppo.PPO()"
CASES = [
    ("tune.run('PPO', config=load(cli.file)['ppo'])\nprint(load('conf/bad.yaml'))", RUNS, "good.yaml:2"),
    ("ppo.PPO(load(Path(__file__).parent / 'conf' / 'bad.yaml'))", STOPS, "bad.yaml:4  hiddens"),
    ("ppo.PPOConfig().training(**json.load(open(os.path.join('conf', 'bad.json'))))", STOPS, "bad.json:4  gama"),
    ("tune.run_experiments(load('conf/jobs.yaml'))", STOPS, "jobs.yaml:4  output"),
    ("for job in load('conf/jobs.yaml').values():\n  tune.run(job['run'], config=job['config'])", STOPS, "output"),
    ("config = {'env': 'a'}\nconfig.update(load('conf/bad.yaml'))\nppo.PPO(config)", STOPS, "hiddens"),
    ("config = {}\nfor k, v in load(cli.file)['base'].items():\n  config[k] = v\nppo.PPO(config)", RUNS, "  lr"),
    ("ppo.PPO(load('conf/none.yaml'))", CANNOT_TELL, "conf/none.yaml, which is not there"),
    ("ppo.PPO(load(cli.needed)['config'])", CANNOT_TELL, "YAML file that is chosen at run time"),
    ("tune.run(**load(cli.unset))", CANNOT_TELL, "YAML file that is chosen at run time"),
    ("ppo.PPO(load('conf/broken.yaml'))", CANNOT_TELL, "cannot be read as YAML"),
    ("ppo.PPO({**pickle.loads(b''), 'lr': 1})", CANNOT_TELL, "pickle.loads"),
    ("ppo.PPO({**pickle.loads(b''), 'gama': 1})", STOPS, "gama"),
    ("tune.run(cli.needed, config={'env': 'a'})", CANNOT_TELL, "the algorithm"),
    ("tune.run(print, config=load(cli.needed))", RUNS, ""),
    ("tune.run('PPO', config={'lr': load(cli.needed)['lr'], 'env_config': vars(cli)})", RUNS, ""),
    ("def go(config, **more):\n  tune.run('PPO', config=config, **more)\ngo({'lr': 1}, stop={})", RUNS, "run(stop=)"),
    ("def train(config):\n  ppo.PPO(config)\ntune.run(train, config={'gama': 1})", STOPS, "gama"),
    ("ppo.PPO(tune.run('PPO').get_best_config())", RUNS, ""),
    ("def go(c, cls=None):\n  tune.Tuner(cls or c.algo_class, param_space=c)\ngo(ppo.PPOConfig())", RUNS, ""),
    ("names = ['PPO']\nnames = sorted(names)\nnames = list(names)\nfor n in names:\n  tune.run(n)", RUNS, "PPO"),
    ("def search():\n  tune.run('PPO')", CANNOT_TELL, "Nothing in the file calls"),
    ("def search():\n  es.ES()", CANNOT_TELL, "only a run shows whether it is reached"),
    ("def unused():\n  es.ES()\nppo.PPO()", RUNS, "only imported or named"),
    ("from no_such_project import go\ngo(ppo.PPOConfig())", CANNOT_TELL, "no_such_project"),
    (LISTED + "CLASSES['ppo']()", RUNS, "only imported or named"),
    (LISTED + "CLASSES[cli.algorithm]()", RUNS, "default arguments do not reach it"),
    (LISTED + "CLASSES[cli.needed]()", CANNOT_TELL, "es.ES"),
    (LISTED + "CLASSES['es']()", STOPS, "es.ES"),
    (LISTED + "for cls in CLASSES.values():\n  cls()", STOPS, "es.ES"),
    ("METHODS = {'a': ppo.PPO.merge_trainer_configs}\nppo.PPO()", STOPS, "Ray's has it"),
    ("class M(TFModelV2): pass\nModelCatalog.register_custom_model('m', M)\nppo.PPO()", RUNS, ""),
    (
        "class M(TFModelV2): pass\nModelCatalog.register_custom_model('m', M)\n"
        "ppo.PPO({'model': {'custom_model': 'm'}})",
        STOPS,
        "TFModelV2",
    ),
    ("class Mine(tune.Trainable):\n  def step(self): self.export_model()\ntune.run(Mine)", STOPS, "export_model"),
    ("ppo.PPO().workers.local_worker().apply_gradients()", STOPS, "RolloutWorker.apply_gradients"),
    ("print(ppo.DEFAULT_CONFIG['model']['hiddens'])", STOPS, "no such key"),
    ("print(ppo.DEFAULT_CONFIG['model']['fcnet_hiddens'], ppo.PPOConfig()['num_env_runners'])", RUNS, ""),
    (BUILT + "ppo.PPO()", RUNS, "only imported or named"),
    (BUILT + "Mine()", STOPS, "build_trainer"),
    (BUILT + "tune.run(Changed)", STOPS, "PPO.with_updates"),
    (BUILT + "tune.register_trainable('mine', Mine)\ntune.run('mine')", STOPS, "build_trainer"),
    (BUILT + "Other = Mine.with_updates(default_config=es.ES())\nppo.PPO()", STOPS, "es.ES"),
    (PAIR + "spare, count = make()\nppo.PPO({'lr': count})", RUNS, ""),
    (PAIR + "options, count = make()\nregister(options)\nppo.PPO()", STOPS, "output"),
    (PAIR + "both = make()\nregister(both)\nppo.PPO()", STOPS, "output"),
    (PAIR + "spare, count = make()\nregister(make)\nppo.PPO()", STOPS, "output"),
    ("for name in ('json', 'pickle'):\n  __import__(name)\nppo.PPO()", RUNS, ""),
    ("for name in ('json', 'conf.own'):\n  __import__(name)\nppo.PPO()", CANNOT_TELL, "imported by name"),
    ("other = False\n" + BRANCH, RUNS, "only imported or named"),
    ("other = True\n" + BRANCH, STOPS, "es.ES"),
    ("other = 0\nother += 1\n" + BRANCH, STOPS, "es.ES"),
    ("other = []\nother.append(1)\n" + BRANCH, STOPS, "es.ES"),
    ("other = False\ndef switch():\n  global other\n  other = True\nswitch()\n" + BRANCH, STOPS, "es.ES"),
    ("KIND = 'ppo'\nes.ES() if KIND in ('es', 'ars') else ppo.PPO()", RUNS, ""),
    ("KIND, seen = 'es', []\nseen.append(KIND)\nes.ES() if KIND in seen else ppo.PPO()", STOPS, "es.ES"),
    (WITH_LOSS + "tune.run('PPO', config={'model': {'custom_model': 'm'}})", RUNS, ""),
    (WITH_LOSS + "tune.run('DQN', config={'model': {'custom_model': 'm'}})", STOPS, "M.custom_loss"),
    (WITH_LOSS + "c = {'model': {}}\nc['model']['custom_model'] = M\ntune.run('TD3', config=c)", STOPS, "custom_loss"),
    (WITH_LOSS + "tune.run('DQN', config={'model': {'custom_model': 'other'}})", RUNS, ""),
    ("ppo.PPOConfig().training(model=dict(custom_model='m', use_attention=True))", STOPS, "around a custom_model"),
    ("ppo.PPO({'model': {'custom_model': None, 'use_attention': True}})", RUNS, ""),
    ("ppo.PPO({'model': {'custom_model': 'm'} if cli.needed else {'use_attention': True}})", RUNS, ""),
]


@pytest.mark.parametrize(("source", "status", "words"), CASES, ids=range(len(CASES)))
def test_each_script_gets_its_verdict_with_the_reason(source, status, words):
    for name, text in FILES.items():
        write(name, text)
    output = invoke("scan", write("a.py", START + source), code=status)
    assert words in output
    assert {RUNS: "Runs:", STOPS: "Stops:", CANNOT_TELL: "Cannot tell:"}[status] in output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("library", ["yaml.safe_load", "json.load"])
def test_a_file_that_windows_saved_reads_the_same(encoding, library):
    Path("options").write_bytes('{"lr": 0.1,\r\n "gama": 1}\r\n'.encode(encoding))
    source = f"{START}ppo.PPO({library}(open('options', 'rb')))"
    assert "options:2  gama" in invoke("scan", write("a.py", source), code=STOPS)


@pytest.mark.system
@pytest.mark.thorough
def test_what_is_only_listed_does_not_stop_a_real_run():
    source = f"""{START}{LISTED}
class Twin(TFModelV2): pass
ModelCatalog.register_custom_model("twin", Twin)
DEFAULTS = [es.DEFAULT_CONFIG, ppo.DEFAULT_CONFIG]
print(es.ES, CLASSES["ppo"] == es.ES)
config = {{"env": "CartPole-v1", "num_workers": 0, "train_batch_size": 128}}
print("steps", CLASSES[cli.algorithm](config).train()["timesteps_total"])
"""
    invoke("scan", write("a.py", source), code=RUNS)
    assert "steps 128" in str(command("run", "a.py", "x"))


@pytest.mark.system
@pytest.mark.thorough
def test_unused_classes_and_patches_of_an_earlier_ray_core_do_not_stop_a_real_run():
    source = f"""{START}{BUILT}
import ray
ray.services.get_node_ip_address = lambda: "127.0.0.1"
ray.init(temp_dir="elsewhere", lru_evict=True)
print("steps", ppo.PPO({{"env": "CartPole-v1", "num_workers": 0, "train_batch_size": 128}}).train()["timesteps_total"])
"""
    invoke("scan", write("a.py", source), code=RUNS)
    output = str(command("run", "a.py", "x"))
    assert "steps 128" in output
    assert "temp_dir" in output
