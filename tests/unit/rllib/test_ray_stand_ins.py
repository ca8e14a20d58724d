"""`use_attention` and `Curiosity`, which run on covey's own memory and novelty bonus."""

import numpy as np
import pytest
from support import same_bits, small, tiny, trained, weights
from toy_envs import Recall

from covey import ConfigError, tune
from covey import array as xp
from covey.array.numpy_backend import Evaluator
from covey.nn.window_attention import WindowAttention
from covey.rllib.algorithms import Algorithm

pytestmark = pytest.mark.usefixtures("local_mode")
ATTENTION = {"use_attention": True, "fcnet_hiddens": [16], "attention_dim": 16, "attention_memory_inference": 8}
CURIOSITY = {"type": "Curiosity", "eta": 0.5, "feature_dim": 64, "sub_exploration": {"type": "StochasticSampling"}}


def test_attention_sees_exactly_its_window_whether_in_steps_or_in_sequences():
    layer, rng = WindowAttention(3, 4, window=2, layers=1, heads=2), np.random.default_rng(0)
    given = {own: rng.normal(0, 0.5, own.shape).astype("f") for own in layer.variables().values()}

    def run(rows, state=np.zeros((1, 12), "f")):  # noqa: B008
        outputs, (after,) = layer(xp.Input(rows), [xp.Input(state)], len(rows))
        return Evaluator([outputs, after])(given)

    rows = rng.normal(size=(6, 3)).astype("f")
    whole, _ = run(rows)
    assert np.allclose(run(rows[4:], run(rows[:4])[1])[0], whole[4:], atol=1e-6)
    rows[1] += 1
    assert (run(rows)[0] != whole).any(axis=1).tolist() == [False, True, True, True, False, False]


@pytest.mark.thorough
def test_attention_recalls_beyond_a_sequence_and_takes_rllibs_state():
    options = {"lr": 0.003, "num_sgd_iter": 4, "env_config": {"length": 6}, "num_workers": 2}
    algorithm = tiny(Recall, model=ATTENTION | {"max_seq_len": 2}, **options).build()
    for _ in range(25):
        algorithm.train()
    env = Recall({"length": 6})
    for seed in range(6):
        (seen, _), matrix, own = env.reset(seed=seed), np.zeros((8, 16)), algorithm.get_policy().get_initial_state()
        for _ in range(6):
            action, (row,), extras = algorithm.compute_single_action(seen, [matrix], explore=False)
            _, own, expected = algorithm.compute_single_action(seen, own, explore=False)
            assert extras["vf_preds"] == expected["vf_preds"]
            matrix = np.vstack([matrix[1:], row])
            seen, reward, *_ = env.step(action)
        assert reward == 1


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["PPO", "IMPALA", "DQN", "SAC"])
def test_attention_resumes_exactly(name):
    model = ATTENTION | {
        "attention_num_transformer_units": 2,
        "attention_num_heads": 2,
        "attention_use_n_prev_actions": 3,
    }
    config = small(name, model=model)
    if name in ("DQN", "SAC"):
        config["store_buffer_in_checkpoints"] = True
    algorithm = config.build()
    algorithm.train()
    restored = Algorithm.from_checkpoint(algorithm.save())
    algorithm.train(), restored.train()
    assert same_bits(weights(restored), weights(algorithm))


@pytest.mark.thorough
def test_attention_is_exported():
    import onnxruntime

    algorithm = tiny(model=ATTENTION).build()
    algorithm.export_policy_model("exported", onnx=17)
    session, rng = onnxruntime.InferenceSession("exported/model.onnx"), np.random.default_rng(0)
    seen, state = rng.normal(size=(1, 4)).astype("f"), rng.normal(size=(1, 9 * 16)).astype("f")
    given = dict(zip([one.name for one in session.get_inputs()], (seen, state), strict=True))
    _, (expected,), _ = algorithm.compute_single_action(seen[0], [state[0]], explore=False)
    assert np.allclose(session.run(None, given)[-1][0], expected, atol=1e-5)


def test_curiosity_is_the_novelty_bonus():
    curious, _ = trained(tiny().exploration(exploration_config=CURIOSITY), 1)
    assert same_bits(curious, trained(tiny(novelty=0.5), 1)[0])
    assert not same_bits(curious, trained(tiny(), 1)[0])
    with pytest.raises(ConfigError, match="Only PPO takes Curiosity"):
        small("A2C", exploration_config=CURIOSITY)


@pytest.mark.thorough
def test_the_plan_says_what_stands_in(capsys):
    tune.run("PPO", config=tiny(model=ATTENTION, exploration_config=CURIOSITY), stop={"training_iteration": 1})
    shown = " ".join(" ".join(capsys.readouterr()).split())
    assert "Unlike RLlib's GTrXL" in shown and "runs as the novelty bonus" in shown and "feature_dim" in shown
