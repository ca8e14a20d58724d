"""Policies that the real RLlib and Stable-Baselines3 trained, against the actions and values that those gave."""

import base64
import functools
import json
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from foreign_envs import Noise, observations
from in_process import invoke
from ray_cluster import SWITCHES
from tiers import thorough, thorough_except

import covey
from covey import algorithms, nn, tune
from covey.common.notices import collecting
from covey.compat.importing.pickles import read_pickle, read_torch_file
from covey.rl.checkpoint import read_checkpoint
from covey.rllib.algorithms.algorithm import Algorithm
from covey.rllib.env.multi_agent_env import make_multi_agent
from covey.rllib.policy.policy import Policy

PACKED = Path(__file__).with_name("imported")
REFUSED = {
    "ray-2.3/ppo-elu": "the activation elu",
    "ray-2.3/dqn-noisy": "noisy=True",
    "ray-2.3/ddpg-twice": "scale an action twice",
    "ray-2.44/new-sac": "--squash-mean",
    "ray-2.61/new-ppo-connector": "the connector PrevActionsPrevRewards",
    "sb3-2.9/ppo-elu": "the activation ELU",
    "sb3-2.9/ppo-extractor": "a features extractor of its own, write_sb3_models:Doubled",
    "sb3-2.9/sac-sde": "use_sde",
}
WITHOUT_CRITIC = {"sb3-2.9/ppo-uneven"}


@functools.cache
def files_of(release):
    with tarfile.open(PACKED / f"{release}.tar.xz") as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in PACKED.iterdir())
RECORDS = [f"{release}/{name}" for release in RELEASES for name in files_of(release) if "/" not in name]
CASES = [name[:-5] for name in RECORDS if name.endswith(".json") and name[:-5] not in REFUSED]


class Case:
    """It unpacks the files into the current folder, unless they are in `folder`."""

    def __init__(self, case, folder=None):
        release, name = case.split("/")
        if folder is None:
            folder = Path(release).absolute()
            for file, data in files_of(release).items():
                if file.startswith((f"{name}/", f"{name}.")):
                    (folder / file).parent.mkdir(parents=True, exist_ok=True)
                    (folder / file).write_bytes(data)
        self.record = json.loads((folder / f"{name}.json").read_text())
        self.env_config = self.record["env_config"]
        self.seen = self.record["observations"] or observations(Noise(self.env_config).observation_space)
        self.path, self.options = next((folder / name).glob("checkpoint_*"), folder / name), {}
        if release.startswith("sb3"):
            self.path, self.options = folder / f"{name}.zip", {"env": Noise, "env_config": self.env_config}
        if (folder / f"{name}.pkl").exists():
            self.options["vec_normalize"] = folder / f"{name}.pkl"

    def imported(self, **options):
        return covey.import_checkpoint(self.path, "imported", **self.options | options)

    def assert_same_actions(self, act, policy_id="default_policy"):
        wanted = self.record["policies"][policy_id]["actions"]
        assert len(set(map(str, wanted))) > 2
        np.testing.assert_allclose([flat(act(own)) for own in self.seen], list(map(flat, wanted)), atol=2e-5)


def flat(action):
    return np.concatenate(
        [np.ravel(action[key]) for key in sorted(action)] if isinstance(action, dict) else [np.ravel(action)]
    )


def assert_same_policy(case, folder, has_critic=True):
    for name, found in case.record["policies"].items():
        policy = covey.load_policy(folder, policy_id=name)
        case.assert_same_actions(policy.act, name)
        policy.reset()
        values = [(policy.value(own), policy.act(own))[0] for own in case.seen]
        if found.get("values") and has_critic:
            np.testing.assert_allclose(values, found["values"], atol=1e-4, rtol=1e-4)
        for number, wanted in enumerate(np.transpose(found.get("critics", []))):  # a policy asks only its first
            own = {key: weight for key, weight in policy.weights.items() if key.startswith(f"q{number}.")}
            policy._replace_weights({f"q0{key[2:]}": weight for key, weight in own.items()})
            np.testing.assert_allclose(policy.value_batch(case.seen), wanted, atol=1e-4, rtol=1e-4)


USUAL = [
    *("ray-2.3/ppo-memory", "ray-2.3/dqn-atoms", "ray-2.3/td3", "ray-2.9/ppo-agents", "ray-2.61/ppo-filter"),
    *("ray-2.61/new-ppo-filter", "ray-2.61/new-ppo-picture", "sb3-2.9/ppo-normalized", "sb3-2.9/sac"),
]


@pytest.mark.parametrize("name", thorough_except(USUAL, CASES))
def test_an_imported_policy_has_the_same_actions_and_values(name):
    case = Case(name)
    assert_same_policy(case, case.imported(), name not in WITHOUT_CRITIC)


@pytest.mark.parametrize("name", REFUSED)
def test_what_could_act_otherwise_is_refused_by_name(name):
    with pytest.raises(covey.StorageError, match=f"cannot be imported with the same actions: .*{REFUSED[name]}"):
        Case(name).imported()
    assert not Path("imported").exists()


def test_the_new_stacks_sac_gets_the_tanh_that_it_trained_with():
    assert_squashed(Case("ray-2.44/new-sac"))


def assert_squashed(case):
    policy, space = covey.load_policy(case.imported(squash_mean=True)), Noise(case.env_config).action_space
    means = np.array(case.record["policies"]["default_policy"]["means"])
    wanted = space.low + (np.tanh(means) + 1) / 2 * (space.high - space.low)
    np.testing.assert_allclose(policy.act_batch(case.seen), wanted, atol=1e-5)


def test_sb3s_files_must_fit_each_other_and_the_env():
    case = Case("sb3-2.9/ppo-normalized")
    with pytest.raises(covey.StorageError, match="trained behind a VecNormalize"):
        case.imported(vec_normalize=None)
    with pytest.raises(covey.StorageError, match="is for other observations"):
        case.imported(vec_normalize=Case("sb3-2.9/ppo-fields").options["vec_normalize"])
    with pytest.raises(covey.StorageError, match=r"it was trained on Box.*, and the env has Box\(-1.0, 1.0"):
        case.imported(env_config={"sees": "vector", "does": "unit"})
    with pytest.raises(covey.StorageError, match="trained behind a VecNormalize"):
        Case("sb3-2.9/dqn").imported(vec_normalize=None)


class Touches:
    """Unpickling it makes a folder."""

    def __reduce__(self):
        return os.mkdir, ("touched",)


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        files = {own: archive.read(own) for own in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for own, data in files.items():
            archive.writestr(own, change(data) if own == name else data)


def test_no_code_in_a_pickle_is_run():
    pickled = pickle.dumps(Touches())
    pickle.loads(pickled)
    Path("touched").rmdir()  # so it does work

    for file in ("algorithm_state.pkl", "policies/default_policy/policy_state.pkl"):
        case = Case("ray-2.61/ppo")
        (case.path / file).write_bytes(pickled)
        with pytest.raises(covey.StorageError, match="is damaged"):
            Algorithm.from_checkpoint(case.path)
    case = Case("sb3-2.9/ppo")
    entry = {"policy_class": {":serialized:": base64.b64encode(pickled).decode()}}
    rewritten(case.path, "data", lambda data: json.dumps(json.loads(data) | entry))
    with pytest.raises(covey.StorageError, match="mkdir, which is not one of"):
        case.imported()
    objects = read_pickle(pickle.dumps({"inside": np.array([Touches()], object)}), "it")
    assert not isinstance(objects["inside"], np.ndarray)
    assert not Path("touched").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_come_out_of_a_pickle_as_they_went_in(protocol):
    block = np.arange(24.0).reshape(2, 3, 4)
    arrays = [block, block.T, block[:, ::2], block.transpose(1, 0, 2), block.astype(">i2"), block > 5, block[:0]]
    found, number = read_pickle(pickle.dumps((arrays, np.float32(1.5)), protocol), "it")
    assert number == 1.5
    for array, copy in zip(arrays, found, strict=True):
        np.testing.assert_array_equal(copy, array, strict=array.dtype.isnative)


@pytest.mark.thorough
def test_tensors_come_out_of_torchs_file_as_they_went_in():
    import torch

    block = torch.arange(24.0).reshape(4, 6)
    tensors = {"whole": block, "view": block.T[1:, 2:], "counts": block.long(), "number": torch.tensor(2.0)}
    torch.save(tensors, "saved.pth")
    found = read_torch_file(Path("saved.pth").read_bytes(), "it")
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(found[name], tensor.numpy(), strict=True)


def test_damaged_and_other_files_are_named(local_mode):
    case = Case("ray-2.3/ppo")
    with pytest.raises(covey.StorageError, match=r"Give one of those in it, such as .*checkpoint_000001"):
        covey.import_checkpoint(case.path.parent, "out")
    with pytest.raises(covey.StorageError, match="convert it with covey import"):
        covey.load_policy(case.path)
    with pytest.raises(covey.ConfigError, match="convert it with covey import"):
        covey.fit(algorithms.PPO(), Noise, env_config=case.env_config, steps=9, warm_start=case.path, verbose=0)
    with pytest.raises(covey.StorageError, match="exists, and is left alone"):
        covey.import_checkpoint(case.path, case.path.parent)
    file = case.path / "policies/default_policy/policy_state.pkl"
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(covey.StorageError, match=r"policy_state\.pkl is damaged"):
        case.imported()
    file.unlink()
    with pytest.raises(covey.StorageError, match=r"policy_state\.pkl is missing"):
        case.imported()


def test_the_command_imports_one_of_several_policies():
    case = Case("ray-2.61/new-ppo-agents")
    printed = invoke("import", str(case.path), "--policy", "right")
    assert "PPO from Ray 2.61.0, after 64 steps" in printed
    case.assert_same_actions(covey.load_policy("new-ppo-agents-covey").act, "right")


def assert_trained_from(start, weights):
    """Each weight has moved, by far less than two draws of it would differ."""
    assert weights.keys() == start.keys()
    moved = [np.abs(weights[name] - start[name]).max() for name in start if name.endswith("weight")]
    assert 0 < min(moved) <= max(moved) < 0.1


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("ray-2.61/new-ppo", algorithms.PPO(learning_rate=1e-5, batch_steps=128)),
        thorough("ray-2.61/new-ppo-filter", algorithms.PPO(learning_rate=1e-5)),
        thorough("sb3-2.9/ppo-normalized", algorithms.A2C(learning_rate=1e-5)),
        thorough("ray-2.3/ppo-memory", algorithms.PPO(learning_rate=1e-5)),
        thorough("ray-2.61/new-ppo-picture", algorithms.PPO(learning_rate=1e-5)),
        thorough("ray-2.3/dqn-atoms", algorithms.DQN(learning_rate=1e-6, warmup_steps=100)),
        thorough("ray-2.61/new-dqn", algorithms.DQN(learning_rate=1e-6, warmup_steps=100)),
        thorough("sb3-2.9/sac", algorithms.SAC(learning_rate=1e-6, warmup_steps=100)),
        thorough("ray-2.3/td3", algorithms.TD3(learning_rate=1e-6, warmup_steps=100)),
    ],
)
def test_fit_goes_on_from_the_weights_themselves(name, algorithm, local_mode, no_report):
    case = Case(name)
    folder, is_on_policy = case.imported(), hasattr(algorithm, "batch_steps")
    steps = 128 if is_on_policy else 11_000  # PPO's policy waits for its critic, and still has the same actions
    run = covey.fit(algorithm, Noise, env_config=case.env_config, steps=steps, warm_start=folder, seed=1, verbose=0)
    start, weights = covey.load_policy(folder).weights, run.policy.weights
    if is_on_policy:
        assert weights.keys() == start.keys()
        assert all(np.abs(weights[key] - start[key]).max() < 0.2 for key in start if not key.startswith("value"))
        if "policy.hidden0.weight" in start:  # else the critic moves the layers that it shares
            case.assert_same_actions(run.policy.act)
        assert np.corrcoef(weights["value.head.weight"], start["value.head.weight"])[0, 1] > 0.8
    else:
        assert_trained_from(start, weights)


@pytest.mark.thorough
def test_fit_keeps_the_network_in_later_runs_unless_another_is_asked_for(local_mode, no_report):
    case = Case("ray-2.61/new-ppo")
    options = {"env_config": case.env_config, "steps": 1000, "seed": 1, "verbose": 0}
    first = covey.fit(algorithms.PPO(), Noise, warm_start=case.imported(), **options)
    second = covey.fit(algorithms.PPO(), Noise, warm_start=first.path, **options)
    case.assert_same_actions(second.policy.act)
    other = covey.fit(algorithms.PPO(network=nn.MLP(9)), Noise, warm_start="imported", **options)
    assert other.policy.weights["policy.hidden0.weight"].shape == (9, 3)


def test_restore_goes_on_with_a_checkpoint_that_ray_wrote(local_mode):
    case = Case("ray-2.61/new-ppo-shared")
    config = covey.PPOConfig().environment(Noise, env_config=case.env_config).env_runners(num_env_runners=0)
    config.training(train_batch_size=128, num_epochs=1)
    # In covey these options share the head's layer with the critic, which they do not in RLlib.
    config.rl_module(model_config={"fcnet_hiddens": [8, 6], "head_fcnet_hiddens": [5], "vf_share_layers": True})
    algorithm = config.build()
    with collecting() as notices:
        algorithm.restore(str(case.path))
    assert "The optimiser's state starts afresh" in notices[0].text
    assert "need another model" in notices[1].text
    case.assert_same_actions(lambda seen: algorithm.compute_single_action(seen, explore=False))
    start, result = algorithm.get_weights()["default_policy"], algorithm.train()
    assert (result["training_iteration"], result["timesteps_total"]) == (2, 64 + 128)
    assert_trained_from(start, algorithm.get_weights()["default_policy"])

    again = config.build()
    again.restore(algorithm.save_to_path("later"))
    np.testing.assert_equal(
        dict(again.get_weights()["default_policy"]), dict(algorithm.get_weights()["default_policy"])
    )


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in CASES if "agents" not in name])
def test_every_imported_algorithm_trains_on(name, local_mode):
    case = Case(name)
    changes = {"min_sample_timesteps_per_iteration": 200}
    if case.record["algorithm"] in ("DQN", "SAC", "TD3", "DDPG"):
        changes["num_steps_sampled_before_learning_starts"] = 100
    algorithm = Algorithm.from_checkpoint(case.imported() if case.options else case.path, **changes)
    assert type(algorithm).__name__ == case.record["algorithm"]
    start = algorithm.get_weights()["default_policy"]
    algorithm.train()
    weights = algorithm.get_weights()["default_policy"]
    assert any((weights[key] != start[key]).any() for key in start)


def test_from_checkpoint_has_rays_options_and_policies(local_mode):
    case = Case("ray-2.3/ppo")
    config = Algorithm.from_checkpoint(case.path).config
    assert (config.gamma, config.lambda_, config.train_batch_size, config.sgd_minibatch_size) == (0.9, 0.8, 64, 32)
    for policy in (
        Policy.from_checkpoint(case.path)["default_policy"],
        Policy.from_checkpoint(case.path / "policies" / "default_policy"),
    ):
        case.assert_same_actions(lambda seen, policy=policy: policy.compute_single_action(seen, explore=False)[0])


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["ray-2.3/ppo-agents", "ray-2.61/new-ppo-agents"])
def test_several_policies_train_on_once_their_mapping_is_given(name, local_mode):
    case = Case(name)
    tune.register_env("pair", lambda config: make_multi_agent(Noise)({**config, "num_agents": 2}))
    with pytest.raises(covey.ConfigError, match="policy_mapping_fn is write_ray_checkpoints:policy_for"):
        Algorithm.from_checkpoint(case.path).train()
    algorithm = Algorithm.from_checkpoint(case.path, policy_mapping_fn=lambda agent, *_, **__: ["left", "right"][agent])
    start = algorithm.get_weights()
    algorithm.train()
    for policy in ("left", "right"):
        assert_trained_from(start[policy], algorithm.get_weights()[policy])


@pytest.mark.thorough
def test_tune_and_modules_take_a_checkpoint_that_ray_wrote(local_mode, no_report):
    import torch

    from covey.rllib.core.rl_module.rl_module import RLModule

    case = Case("ray-2.61/new-ppo")
    module = RLModule.from_checkpoint(case.path / "learner_group" / "learner" / "rl_module" / "default_policy")
    case.assert_same_actions(
        lambda seen: module.forward_inference({"obs": torch.tensor([seen])})["action_dist_inputs"].argmax().item()
    )
    config = {"env": Noise, "env_config": case.env_config, "num_workers": 0, "train_batch_size": 128, "num_sgd_iter": 1}
    analysis = tune.run("PPO", config=config, restore=str(case.path), stop={"training_iteration": 2}, verbose=0)
    stored = read_checkpoint(analysis.get_last_checkpoint())
    assert stored.manifest["iteration"] == 2
    assert_trained_from(covey.load_policy(case.imported()).weights, covey.load_policy(stored.folder).weights)


@pytest.mark.system
@pytest.mark.thorough
def test_importing_needs_neither_library_nor_torch():
    paths = [str(Case(name).path) for name in ("ray-2.61/new-ppo-filter", "sb3-2.9/sac")]
    source = f"""
import sys
sys.modules.update(ray=None, torch=None, stable_baselines3=None)
import covey
for number, path in enumerate({paths}):
    covey.import_checkpoint(path, str(number))
assert "foreign_envs" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", source], check=True)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["ppo-normalized", "ppo-picture", "dqn", "sac", "td3"])
def test_the_installed_sb3_agrees(name):
    pytest.importorskip("stable_baselines3")
    import write_sb3_models

    write_sb3_models.main("live", name)
    case = Case(f"sb3/{name}", Path("live"))
    if name == "ppo-picture":
        with pytest.raises(covey.StorageError, match="channels first or last"):
            case.imported(env=None)
    assert_same_policy(case, case.imported())


@pytest.mark.system
@pytest.mark.thorough
def test_the_installed_ray_agrees():
    pytest.importorskip("tree", reason="RLlib needs the extra ray[rllib]")
    names = ["ppo-filter", "new-ppo-filter", "new-sac"]
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # short, for Ray's sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # with this, Ray asks no cloud for metadata
        variables = os.environ | SWITCHES | {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(PACKED.parent)}
        subprocess.run([sys.executable, "-m", "write_ray_checkpoints", "live", *names], env=variables, check=True)
    assert_squashed(Case("ray/new-sac", Path("live")))
    for name in names[:-1]:
        case = Case(f"ray/{name}", Path("live"))
        assert_same_policy(case, covey.import_checkpoint(case.path, name))
