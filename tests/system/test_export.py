"""Exported models under onnxruntime, against `load_policy`."""

import functools
import operator
import sys

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from in_process import invoke
from support import script, tiny, weights
from tiers import thorough
from toy_envs import AnySpaces, Masked, Sign, Spot, SpotAndSwitch
from toy_models import Branching, Gated, Looking

import covey

pytestmark = pytest.mark.usefixtures("local_mode")

NESTED = {
    "observes": spaces.Dict(
        {
            "table": spaces.Box(-5, 50, (2, 3), np.float64),
            "parts": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(3)]),
        }
    ),
    "acts": spaces.Dict(
        {
            "push": spaces.Box(np.array([0, -np.inf, -3]), np.array([10, np.inf, -2]), dtype=np.float64),
            "more": spaces.Tuple(
                [spaces.Discrete(4, start=2), spaces.MultiBinary(2), spaces.Box(-2, 2, (2,), np.int32)]
            ),
        }
    ),
}
FILTERED = {"observation_filter": "MeanStdFilter", "observation_clip": 1.5}


def exported(env, **options):
    """With weights that are large enough for actions to vary, and to reach their bounds."""
    algorithm, rng = tiny(env, **options).build(), np.random.default_rng(0)
    algorithm.train()
    heads = {name: w for name, w in weights(algorithm).items() if "head." in name}
    algorithm.set_weights(
        weights(algorithm) | {name: rng.normal(0, w.ndim - 1, w.shape).astype("f4") for name, w in heads.items()}
    )
    policy = covey.load_policy(algorithm.save("saved"))
    policy.export("policy.onnx")
    return policy, onnxruntime.InferenceSession("policy.onnx")


def part(value, name):
    return functools.reduce(operator.getitem, [int(k) if k.isdigit() else k for k in name.split(".")[1:]], value)


def run(session, observations, **others):
    types = {"float": "f4", "double": "f8"}
    feed = {
        found.name: np.array(
            [part(one, found.name) for one in observations], types.get(found.type[7:-1], found.type[7:-1])
        )
        for found in session.get_inputs()
        if found.name.startswith("observation")
    }
    return dict(zip([found.name for found in session.get_outputs()], session.run(None, feed | others), strict=True))


def assert_same_actions(outputs, actions):
    for name in (name for name in outputs if name.startswith("action")):
        expected = np.array([part(action, name) for action in actions])
        assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(outputs[name], expected, atol=1e-4, err_msg=name)
        assert len(np.unique(expected)) > 1


def observations_of(env, count=1000):
    env.observation_space.seed(0)
    return [env.reset(seed=seed)[0] for seed in range(count)]


@pytest.mark.parametrize("learner", ["native", "torch"])
@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Sign, {"model": {"fcnet_activation": "relu", "vf_share_layers": True}}),
        (Masked, FILTERED),
        (AnySpaces, {"env_config": NESTED} | FILTERED),
        (
            AnySpaces,
            {"env_config": NESTED, "normalize_actions": False, "clip_actions": True, "model": {"free_log_std": True}},
        ),
    ],
)
def test_an_mlp_gives_the_same_actions(env, options, learner):
    policy, session = exported(env, learner=learner, **options)
    observations = observations_of(env(options.get("env_config")))
    assert_same_actions(run(session, observations), policy.act_batch(observations))


@pytest.mark.parametrize(("env", "model"), [thorough(Spot, {}), (SpotAndSwitch, {"custom_model": Looking})])
def test_images_give_the_same_actions(env, model):
    policy, session = exported(env, model=model)
    observations = observations_of(env())
    assert_same_actions(run(session, observations), policy.act_batch(observations))
    assert run(session, observations[:1])["action"].shape == (1,)


@pytest.mark.parametrize(
    ("env", "env_config", "model"),
    [
        (AnySpaces, NESTED, {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}),
        (Sign, {}, {"custom_model": Gated}),
    ],
)
def test_a_state_that_is_fed_back_gives_the_same_actions(env, env_config, model):
    policy, session = exported(env, env_config=env_config, model=model, **FILTERED)
    observations, inputs = observations_of(env(env_config)), session.get_inputs()
    others = {one.name: np.zeros((100, *one.shape[1:]), "f4") for one in inputs if "observation" not in one.name}
    for step in range(10):
        batch, rewards = observations[step::10], np.linspace(0, step, 100, dtype="f4")
        outputs = run(session, batch, **others | ({"reward": rewards} if "reward" in others else {}))
        assert_same_actions(outputs, policy.act_batch(batch, rewards=rewards))
        others |= {name.removeprefix("next_"): value for name, value in outputs.items() if "state" in name}


def test_stacked_frames_are_given_oldest_first():
    policy, session = exported(SpotAndSwitch, model={"framestack": 2}, **FILTERED)
    observations = observations_of(SpotAndSwitch(), 400)
    earlier, later = observations[::2], observations[1::2]
    policy.act_batch(earlier)
    stacks = [{key: [a[key], b[key]] for key in a} for a, b in zip(earlier, later, strict=True)]
    assert_same_actions(run(session, stacks), policy.act_batch(later))


def test_the_command_says_what_the_model_takes_and_needs_no_torch_for_an_mlp():
    checkpoint = tiny("Pendulum-v1", learner="torch").build().save("saved")
    source = "import sys; sys.modules['torch'] = None; from covey.cli.main import main; main()"
    output = script(source, "export", checkpoint, "out/policy.onnx")
    assert "observation: float32 (batch, 3)" in output
    assert "action: float32 (batch, 1)" in output
    assert "must end in .onnx" in invoke("export", checkpoint, "policy.pt", code=1)


def test_what_cannot_be_exported_says_why_and_leaves_no_file(monkeypatch, tmp_path):
    with pytest.raises(covey.ConfigError, match=r"(?s)torch cannot export this model.*must not branch"):
        exported(Sign, model={"custom_model": Branching})
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(covey.ConfigError, match="pip install onnx"):
        covey.load_policy("saved").export("policy.onnx")
    assert not list(tmp_path.glob("*.onnx*"))
