"""What holds for every kind of network: the built-in ones, and users' modules that are read into the graph."""

import copy
import pickle

import cloudpickle
import numpy as np
import onnxruntime
import pytest
import toy_models  # noqa: F401
import toy_ray_models  # noqa: F401 (a checkpoint opens only classes whose modules are imported)
from networks import BUILT_IN, READ, config_for
from support import comparable, policy_trainer, same_bits, script, trained, weights
from tiers import thorough_except

import covey
from covey.array.cpu import threads
from covey.rllib.algorithms import Algorithm

NETWORKS = [*BUILT_IN, *READ]
each_network = pytest.mark.parametrize("network", NETWORKS)


@pytest.mark.parametrize("network", [name for name in NETWORKS if name != "dropout"])  # torch draws its own masks
def test_the_back_ends_agree(network):
    native, with_torch = (config_for(network, learner=learner).build() for learner in ("auto", "torch"))
    assert [bool(policy_trainer(one).learner.device) for one in (native, with_torch)] == [False, True]
    start = weights(native)
    assert same_bits(start, weights(with_torch))
    ours, theirs = (one.train()["learners"]["default_policy"] for one in (native, with_torch))
    assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    for name, weight in weights(native).items():
        assert not np.array_equal(weight, start[name]) or name == "support", name
        np.testing.assert_allclose(weight, weights(with_torch)[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("network", thorough_except([*BUILT_IN, "batch norm", "gru"], NETWORKS))
def test_neither_a_resume_nor_threads_change_a_bit(network, monkeypatch):
    covey.init(num_cpus=8, local_mode=True)
    algorithm = config_for(network).build()
    algorithm.train()
    saved, expected = algorithm.save(), algorithm.train()
    monkeypatch.setattr(threads, "LEAST_FLOP", 0)
    monkeypatch.setattr(threads, "PATIENCE", 300)  # there are more threads than cores
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(threads.Threads, "count", 3)
    resumed = Algorithm.from_checkpoint(saved)
    assert policy_trainer(resumed).learner.threads.can_share
    assert comparable(resumed.train()) == comparable(expected)
    assert same_bits(weights(resumed), weights(algorithm))
    resumed.stop()


@pytest.mark.system
@pytest.mark.parametrize("network", thorough_except(["lstm", "noisy", "batch norm"], NETWORKS))
def test_placement_changes_no_bit(network):
    options = {"num_workers": 2, "num_envs_per_worker": 2}
    together, isolated = (trained(config_for(network, isolate_workers=way, **options), 2) for way in (False, True))
    assert isolated[1][0]["num_sampler_processes"] == 2
    assert same_bits(together[0], isolated[0])
    assert list(map(comparable, together[1])) == list(map(comparable, isolated[1]))


def loaded(network):
    """A policy whose actions vary, and some observations."""
    algorithm, rng = config_for(network).build(), np.random.default_rng(0)
    algorithm.train()
    found = weights(algorithm)
    biases = {name: 0 * w for name, w in found.items() if name.endswith("bias")}
    matrices = {name: rng.normal(0, 0.5, w.shape).astype("f4") for name, w in found.items() if w.ndim > 1}
    algorithm.set_weights(found | biases | matrices)
    env = algorithm.config.env(algorithm.config.env_config)
    return covey.load_policy(algorithm.save()), [env.reset(seed=seed)[0] for seed in range(21)]


@each_network
def test_a_row_gets_the_same_bits_alone_and_in_a_batch_and_its_action_from_an_export(network):
    policy, observations = loaded(network)
    rows = policy._new_memory(len(observations)).next_rows(slice(None), policy._encode(observations))
    heads, values, state = policy._inference(rows, with_values=True)
    for at in (0, 7, 20):
        own_heads, own_values, own_state = policy._inference(rows[at : at + 1], with_values=True)
        for alone, in_batch in zip([own_heads, own_values, *own_state], [heads, values, *state], strict=True):
            assert alone[0].tobytes() == in_batch[at].tobytes()

    policy.export("policy.onnx")
    session, feed = onnxruntime.InferenceSession("policy.onnx"), {}
    for given in session.get_inputs():
        kind, _, key = given.name.partition(".")
        dtype = {"tensor(float)": "f4", "tensor(uint8)": "u1", "tensor(int64)": "i8"}[given.type]
        feed[given.name] = np.zeros((len(observations), *given.shape[1:]), dtype)
        if kind == "observation":
            parts = np.array([one[key] if key else one for one in observations])
            feed[given.name][...] = parts[:, None] if network == "frames" else parts
    actions = policy.act_batch(observations)
    assert len(np.unique(actions)) > 1
    np.testing.assert_allclose(session.run(["action"], feed)[0], actions, atol=1e-5)


@pytest.mark.parametrize(("network", "learner"), [("c51", "auto"), ("layer norm", "auto"), ("layer norm", "torch")])
def test_a_copy_of_a_policy_gives_its_values(network, learner):
    policy = covey.load_policy(config_for(network, learner=learner).build().save())
    expected = policy.value([0.3, 1])
    for twin in (copy.deepcopy(policy), pickle.loads(cloudpickle.dumps(policy))):
        assert twin.value([0.3, 1]) == expected


@pytest.mark.system
def test_the_built_in_networks_train_act_and_export_without_torch():
    output = script("""
        import sys
        sys.modules["torch"] = None
        import covey
        import onnxruntime
        from networks import BUILT_IN, config_for

        for network in BUILT_IN:
            algorithm = config_for(network).build()
            algorithm.train()
            policy = covey.load_policy(algorithm.save())
            policy.export("policy.onnx")
            action = policy.act(policy.observation_space.sample(), explore=True)
            outputs = onnxruntime.InferenceSession("policy.onnx").get_outputs()
            print(network, policy.action_space.contains(action), outputs[0].name)
        """)
    assert all(f"{network} True action" in output for network in BUILT_IN)
