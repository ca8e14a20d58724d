"""Convolutions, memory and users' modules."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from in_process import invoke
from support import TINY, same_bits, script, tiny, trained, weights
from tiers import thorough
from torch.nn import functional
from toy_envs import AnySpaces, Recall, Sign, Spot, SpotAndSwitch
from toy_models import Forgetful, Gated, Looking, Small

import covey
from covey import ConfigError, EnvError, tune
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.policy_gradient import minibatches
from covey.rl.policy_gradient.learner import GradientLearner
from covey.rllib.core.rl_module.rl_module import RLModule

torch.set_num_threads(1)
QUICK = {"num_workers": 0, "num_envs_per_worker": 16, "train_batch_size": 512, "num_sgd_iter": 4, "lr": 3e-3}
LSTM = {"use_lstm": True, "lstm_cell_size": 16}
EVERYTHING = LSTM | {"lstm_use_prev_action": True, "lstm_use_prev_reward": True, "framestack": 3, "max_seq_len": 4}


def greedy_score(policy, env, episodes=200):
    total = 0.0
    for seed in range(episodes):
        (observation, _), reward, is_over = env.reset(seed=seed), 0.0, False
        policy.reset()
        while not is_over:
            observation, reward, is_over, _, _ = env.step(policy.act(observation, reward=reward))
            total += reward
    return total / episodes


def learned_score(env, iterations, **options):
    algorithm = tiny(env, **QUICK | options).build()
    for _ in range(iterations):
        algorithm.train()
    return greedy_score(covey.load_policy(algorithm.save("saved")), env())


def seeing(space, **options):
    return tiny(
        AnySpaces,
        env_config={"observes": space},
        num_workers=0,
        num_envs_per_worker=8,
        isolate_workers=False,
        **options,
    )


def test_the_cnn_learns_from_pixels():
    assert learned_score(Spot, 6, lr=1e-3) > 0.95


def test_a_picture_and_a_number_are_used_together():
    assert (
        learned_score(
            SpotAndSwitch, 16, model={"conv_filters": [[8, 4, 4]], "post_fcnet_hiddens": [64], "vf_share_layers": True}
        )
        > 0.9
    )


@pytest.mark.parametrize(
    "model", [LSTM, {"framestack": 5}, thorough({"custom_model": Gated})], ids=["lstm", "frames", "gru"]
)
def test_memory_solves_what_an_mlp_cannot(model):
    assert learned_score(Recall, 15, model=model, lr=1e-2) == 1


def test_an_mlp_stays_at_chance_on_that_task():
    assert 0.4 < learned_score(Recall, 15, lr=1e-2) < 0.6


@pytest.mark.parametrize(
    ("shape", "dtype", "to_channels_first"),
    [
        ((21, 19), np.uint8, lambda x: x[None]),
        ((21, 19, 3), np.uint8, lambda x: x.transpose(2, 0, 1)),
        ((4, 21, 19), np.uint8, lambda x: x),
        ((2, 21, 19, 3), np.uint8, lambda x: x.transpose(0, 3, 1, 2).reshape(6, 21, 19)),
        ((21, 19, 2), np.float32, lambda x: x.transpose(2, 0, 1)),
    ],
)
def test_every_layout_of_an_image_gives_what_plain_convolutions_do(shape, dtype, to_channels_first):
    space = spaces.Box(0, 255 if dtype is np.uint8 else 1, shape, dtype, seed=0)
    algorithm = seeing(space, model={"conv_filters": [[5, [4, 3], 2], [6, 3, 2]]}).build()
    algorithm.train()
    w, picture = {name: torch.tensor(array) for name, array in weights(algorithm).items()}, space.sample()
    x = torch.tensor(to_channels_first(picture) / space.high.max()).float()
    x = functional.pad(x, (1, 1, 1, 2))  # to 11x10 after a stride of 2
    for depth in range(2):
        x = functional.conv2d(x, w[f"value.image0.conv{depth}.weight"], w[f"value.image0.conv{depth}.bias"], 2).relu()
    expected = functional.linear(x.flatten(), w["value.head.weight"], w["value.head.bias"]).item()
    assert covey.load_policy(algorithm.save("saved")).value(picture) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "kernels"),
    [((84, 84, 4), [(8, 8), (4, 4), (11, 11)]), ((42, 42, 1), [(4, 4), (4, 4), (11, 11)]), ((3, 16, 200), None)],
)
def test_default_filters_are_rllibs_and_fit_any_size(shape, kernels):
    named, _ = trained(seeing(spaces.Box(0, 255, shape, np.uint8), train_batch_size=64, num_sgd_iter=1), 1)
    found = [array.shape[2:] for name, array in named.items() if name.startswith("policy") and array.ndim == 4]
    assert found == kernels or (kernels is None and len(found) > 3)
    assert named["policy.head.weight"].shape == (2, 256)


@pytest.mark.parametrize("space", [spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Box(-1, 1, (30, 40))])
def test_small_grids_and_tables_are_convolved_only_on_request(space):
    assert "policy.hidden0.weight" in trained(seeing(space), 1)[0]
    assert "policy.image0.conv0.weight" in trained(seeing(space, model={"conv_filters": [[4, 3, 1]]}), 1)[0]


def test_filters_that_cannot_work_are_refused_before_launch():
    with pytest.raises(ConfigError, match=r"Layer 2 of conv_filters has a kernel of 11x11, but only 6x6 is left"):
        tune.run("PPO", config={"env": Spot, "model": {"conv_filters": [[16, 8, 4], [32, 11, 1]]}})
    with pytest.raises(ConfigError, match=r"conv_filters must be a list of \[channels, kernel, stride\]"):
        tiny(model={"conv_filters": [16, 8, 4]}).validate()
    with pytest.raises(ConfigError, match="the env shows no image"):
        tiny(model={"conv_filters": [[16, 8, 4]]}).build()


@pytest.mark.parametrize(
    ("dtype", "value", "message"), [(np.uint8, 0.5, "is 0.5, but .* declares uint8"), (np.float32, np.nan, "is nan")]
)
def test_a_bad_pixel_is_named(dtype, value, message):
    space, picture = spaces.Box(0, 255, (16, 16, 1), dtype), np.zeros((16, 16, 1))
    policy = covey.load_policy(seeing(space).build().save("saved"))
    assert policy.value(picture) == policy.value(picture.astype(dtype))
    picture[3, 4] = value
    with pytest.raises(EnvError, match=rf"observation\[3, 4, 0\] {message}"):
        policy.act(picture)


def test_sequences_end_at_endings_and_cover_each_row_once():
    endings = np.full(30, CONTINUES, np.uint8)
    endings[[0, 9, 13, 29]] = TERMINATED, TRUNCATED, CUT, CUT
    lengths = minibatches.sequence_lengths(endings, 5)
    assert {int(at): int(lengths[at]) for at in np.flatnonzero(lengths)} == {
        0: 1,
        1: 5,
        6: 4,
        10: 4,
        14: 5,
        19: 5,
        24: 5,
        29: 1,
    }
    parts = minibatches.of_sequences(np.random.default_rng(0).permutation(30), 10, lengths)
    assert len(parts) == 3
    side_by_side = [minibatches.side_by_side(starts, lengths, may_pad=True) for starts in parts]
    for laid_out in (side_by_side, [minibatches.packed(starts, lengths, 2) for starts in parts]):
        columns = [column[column >= 0] for rows in laid_out for column in rows.T]
        assert sorted(np.concatenate(columns)) == list(range(30))
        for column in columns:
            starts = column[lengths[column] > 0]
            assert column.tolist() == [row for start in starts for row in range(start, start + lengths[start])]


@pytest.mark.parametrize("model", [EVERYTHING, {"custom_model": Gated, "max_seq_len": 7}], ids=["lstm", "gru"])
def test_unrolled_sequences_give_the_policy_that_sampled_them(model):
    """With no learning, any wrong cut, state or padding would show as a change of policy."""
    config = tiny(
        "Pendulum-v1", horizon=23, lr=0, num_envs_per_worker=2, model=model, observation_filter="MeanStdFilter"
    )
    algorithm = config.build()
    algorithm.set_weights({name: w * (50 if "policy.head" in name else 1) for name, w in weights(algorithm).items()})
    for _ in range(2):
        statistics = algorithm.train()["info"]["learner"]["default_policy"]["learner_stats"]
        assert abs(statistics["kl"]) < 1e-6
        assert statistics["clipped_share"] == 0


def test_a_loaded_policy_remembers_what_the_sampler_did_across_resets_fragments_and_time_limits(monkeypatch):
    class Recording(gymnasium.Wrapper):
        def reset(self, **options):
            observation, info = super().reset(**options)
            episodes.append([(observation, None)])
            return observation, info

        def step(self, action):
            returned = super().step(action)
            episodes[-1].append(returned[:2])
            actions.append(action)
            return returned

    episodes, actions, of_steps, of_ends = [], [], [], []
    values, both = GradientLearner.values, GradientLearner.outputs_and_values
    monkeypatch.setattr(GradientLearner, "values", lambda *given: of_ends.append(values(*given)) or of_ends[-1])
    monkeypatch.setattr(
        GradientLearner, "outputs_and_values", lambda *given: of_steps.append(both(*given)) or of_steps[-1]
    )
    options = {"num_workers": 0, "isolate_workers": False, "horizon": 50, "lr": 0, "explore": False}
    algorithm = tiny(lambda: Recording(gymnasium.make("Pendulum-v1")), model=EVERYTHING, **options).build()
    algorithm.train(), algorithm.train()
    policy, replayed, estimates, last_estimates = algorithm.get_policy(), [], [], []
    for episode in episodes:
        state = policy.get_initial_state()
        for observation, reward in episode:
            action, state, extras = algorithm.compute_single_action(observation, state, prev_reward=reward)
            replayed.append(action)
            estimates.append(extras["vf_preds"])
        replayed.pop()
        last_estimates.append(estimates.pop())
    np.testing.assert_allclose(replayed, actions, atol=1e-6)
    np.testing.assert_allclose(estimates, np.concatenate([found for _, found in of_steps]), atol=1e-6)
    np.testing.assert_allclose(last_estimates, np.delete(np.concatenate(of_ends), 2), atol=1e-6)

    kept = covey.load_policy(algorithm.save("saved"))
    for observation, reward in episodes[0][:9]:
        kept.act_batch([observation] * 2, rewards=[reward] * 2)
    kept.reset(1)
    both = kept.act_batch([episodes[0][9][0], episodes[1][0][0]], rewards=[episodes[0][9][1], 7.0])
    np.testing.assert_allclose(both, [actions[9], actions[50]], atol=1e-6)


def test_memory_is_never_left_out_in_silence():
    algorithm, observation = tiny(Recall, model=EVERYTHING).build(), [1, 0]
    with pytest.raises(ConfigError, match="needs a state: get_policy"):
        algorithm.compute_single_action(observation)
    assert len(algorithm.compute_single_action(observation, [np.zeros(16), np.zeros(16)])) == 3
    policy = covey.load_policy(algorithm.save("saved"))
    policy.act(observation)
    with pytest.raises(ConfigError, match="give it each observation's reward"):
        policy.act(observation)
    with pytest.raises(ConfigError, match="remembers 1 episodes, and got 2"):
        policy.act_batch([observation] * 2)


@pytest.mark.parametrize(
    ("env", "model"),
    [(SpotAndSwitch, EVERYTHING), (Sign, {"custom_model": Small, "custom_model_config": {"dropout": 0.3}})],
    ids=["images and memory", "dropout"],
)
def test_resume_is_exact_in_mid_episode(env, model):
    covey.init(num_cpus=1)
    config = tiny(env, env_config={"length": 7}, model=model, observation_filter="MeanStdFilter", num_envs_per_worker=4)
    algorithm = config.build()
    algorithm.train()
    resumed = covey.PPO.from_checkpoint(algorithm.save("saved"))
    algorithm.train(), resumed.train()
    assert same_bits(weights(algorithm), weights(resumed))
    with pytest.raises(ConfigError, match=r"The checkpoint's (network|model) is"):
        tiny(env).build().restore("saved")


def test_workers_in_other_processes_sample_and_evaluate_the_same():
    covey.init(num_cpus=1)
    config = tiny(SpotAndSwitch, env_config={"length": 7}, model=LSTM, num_workers=1, evaluation_interval=1)
    here, there = (trained(config.copy().rollouts(isolate_workers=isolate), 2) for isolate in (False, True))
    assert same_bits(here[0], there[0])
    assert here[1][1]["evaluation"]["hist_stats"] == there[1][1]["evaluation"]["hist_stats"]


def test_a_users_module_trains_through_the_tuner_and_reloads():
    source = """
        import sys

        import torch
        from toy_envs import Sign

        import covey
        from covey import tune

        class Net(torch.nn.Module):
            def __init__(self, observation_space, num_outputs, width):
                super().__init__()
                self.hidden, self.out = torch.nn.Linear(2, width), torch.nn.Linear(width, num_outputs + 1)

            def forward(self, observation):
                out = self.out(self.hidden(observation).tanh())
                return out[:, :-1], out[:, -1]

        if __name__ == "__main__":
            model = {"custom_model": Net, "custom_model_config": {"width": tune.grid_search([16])}}
            config = {"env": Sign, "model": model, "lr": 0.01, "train_batch_size": 500, "num_sgd_iter": 4, "gamma": 0}
            run = tune.RunConfig(name="own", stop={"training_iteration": 8})
            best = tune.Tuner("PPO", param_space=config, run_config=run).fit().get_best_result()
            assert best.metrics["episode_reward_mean"] > 4.3, best.metrics
            assert covey.load_policy(best.checkpoint).act_batch([[-0.5, 0], [0.5, 0]]) == [0, 1]
            assert covey.PPO.from_checkpoint(best.checkpoint).train()["episode_reward_mean"] > 4.3
            print(best.path)
    """
    trial = script(source).splitlines()[-1]
    with pytest.raises(ConfigError, match="never loaded on a stored file's word"):
        covey.load_policy(trial)
    assert "Return   mean " in invoke("eval", trial, "--import", "script.py", "--import", "toy_envs")


def test_a_users_module_gets_the_observations_structure_with_images_from_0_to_1():
    algorithm = tiny(SpotAndSwitch, model={"custom_model": Looking}).build()
    algorithm.train()
    policy, (observation, _) = covey.load_policy(algorithm.save("saved")), SpotAndSwitch().reset(seed=0)
    module = RLModule.from_checkpoint("saved")["default_policy"]
    module.forward_inference({"obs": {key: np.array([part]) for key, part in observation.items()}})
    seen = module.network.custom.last_seen
    np.testing.assert_allclose(seen["picture"], [observation["picture"] / 255], rtol=1e-6)
    assert seen["switch"].tolist() == [np.eye(2)[observation["switch"]].tolist()]
    assert policy.weights["custom.eye.1.num_batches_tracked"] == 4


def test_a_class_can_be_given_again_under_another_name():
    model = {"custom_model": type("Local", (Small,), {}), "custom_model_config": {"activation": torch.nn.ReLU}}
    algorithm = tiny("Pendulum-v1", model=model | {"free_log_std": True}).build()
    policy = covey.load_policy(algorithm.save("saved"), custom_model=Small)
    assert policy.act([1, 0, 0]) == algorithm.compute_single_action([1, 0, 0], explore=False)
    with pytest.raises(ConfigError, match=r"These weights are for another network: custom.body.0.bias"):
        covey.load_policy("saved", custom_model=Small, custom_model_config={"width": 3})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"custom_model": "my_model"}, "nor the path of a class"),
        ({"custom_model": "subprocess.Popen"}, "not a torch module class"),
        ({"custom_model": Small(spaces.Box(0, 1, (2,)), 2)}, "not a torch module class"),
        ({"custom_model": Small, "custom_model_config": {"widht": 3}}, "unexpected keyword argument 'widht'"),
        ({"custom_model": Forgetful}, r"returned \(1, 2\), but the shapes must be \[\(1, 2\), \(1,\)\]"),
    ],
)
def test_a_module_that_breaks_the_contract_is_pointed_to_it(model, message):
    with pytest.raises(ConfigError, match=f"(?s){message}.*docs/networks.md"):
        trained(tiny(Sign, model=model), 1)


@pytest.mark.parametrize("base", ["TorchModelV2", "RLModule"])
def test_a_class_of_the_real_rllibs_is_pointed_to_covey_run(base):
    with pytest.raises(ConfigError, match=f"RLlib's {base}.*covey run"):
        trained(tiny(Sign, model={"custom_model": type("Net", (type(base, (), {}), Small), {})}), 1)


def standard_pong(config):
    env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)


@pytest.mark.parametrize("env", ["ALE/Pong-v5", standard_pong])
def test_pong_runs_by_its_id_and_with_the_standard_wrappers(env, local_mode):
    config = TINY | {"env": env, "model": {}, "num_workers": 0, "num_sgd_iter": 1, "train_batch_size": 64}
    analysis = tune.run("PPO", config=config, stop={"training_iteration": 1})
    policy = covey.load_policy(analysis.trials[0].checkpoint)
    assert policy.weights["policy.image0.conv0.weight"].shape == (16, 4, 8, 8)
    assert policy.act(policy.observation_space.sample()) in spaces.Discrete(6)
