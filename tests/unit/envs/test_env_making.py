"""The env that is made is the one that was asked for. For an id, `gymnasium.make` says what that is."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import ClipReward, RescaleAction
from hypothesis import given, settings
from hypothesis import strategies as st
from support import script, tiny, trained
from toy_envs import OldGym, Toy

import covey
from covey.envs.provenance import of_env
from covey.envs.source import EnvContext, find_env

# Those of the JAX envs need a framework that covey's tests do not install.
BUILT_IN = sorted(
    name
    for name, spec in gym.registry.items()
    if str(spec.entry_point).startswith(("gymnasium.envs.classic", "gymnasium.envs.toy", "gymnasium.envs.box2d"))
)


def made(env, config=None, horizon=None, **options):
    source = find_env(env, config, horizon, **options)
    return source.make(EnvContext(source.config))


@pytest.fixture
def register(monkeypatch):
    def add(entry_point, **options):
        monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", entry_point, **options))
        return "Mine-v0"

    return add


def assert_made_as_by_gymnasium(name, config, steps=30):
    ours, theirs = made(name, config), gym.make(name, **config)
    assert (ours.env.observation_space, ours.env.action_space) == (theirs.observation_space, theirs.action_space)
    assert type(ours.env.unwrapped) is type(theirs.unwrapped)
    assert ours.env.spec.kwargs == theirs.spec.kwargs
    assert ours.env.spec.max_episode_steps == ours.time_limit == theirs.spec.max_episode_steps
    assert data_equivalence(ours.env.reset(seed=1), theirs.reset(seed=1))
    theirs.action_space.seed(0)
    for step in range(1, steps + 1):
        action = theirs.action_space.sample()
        got, expected = ours.env.step(action), theirs.step(action)
        assert data_equivalence(got[:3], expected[:3])
        assert (got[3] or step == ours.time_limit) == expected[3]
        if expected[2] or expected[3]:
            break
    return ours.env.unwrapped, theirs.unwrapped


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_id_builds_what_gymnasium_builds(name):
    assert_made_as_by_gymnasium(name, {}, steps=3 if name.startswith("CarRacing") else 30)


NAMES = ["size", "use_context", "context_length", "config_path", "n_options", "params", "settings", "context", "args"]
VALUES = st.integers(0, 9) | st.booleans() | st.sampled_from(["text", 0.5])


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(NAMES), VALUES, min_size=1, max_size=4), st.data())
def test_any_registered_id_builds_what_gymnasium_builds(defaults, data):
    parameters = ", ".join(f"{name}={value!r}" for name, value in defaults.items())
    more = data.draw(st.sampled_from(["", ", **more", ", render_mode=None"]))
    namespace = {}
    exec(
        f"def __init__(self, {parameters}{more}): self.given = dict(locals(), self=0); self.t = self.resets = 0",
        namespace,
    )
    cls = type("Mine", (Toy,), {"__init__": namespace["__init__"], "config": {"length": 9}, "reward": lambda *_: 10.0})
    some = st.dictionaries(st.sampled_from(list(defaults)), VALUES)
    gym.registry["Mine-v0"] = EnvSpec(
        "Mine-v0",
        cls,
        kwargs=data.draw(some),
        max_episode_steps=data.draw(st.none() | st.integers(1, 12)),
        additional_wrappers=data.draw(st.sampled_from([(), (ClipReward.wrapper_spec(min_reward=0, max_reward=1),)])),
    )
    limit = data.draw(st.sampled_from([{}, *({"max_episode_steps": steps} for steps in (None, -1, 3))]))
    try:
        ours, theirs = assert_made_as_by_gymnasium("Mine-v0", data.draw(some) | limit)
    finally:
        del gym.registry["Mine-v0"]
    assert ours.given == theirs.given


class Contextual(Toy):
    def __init__(self, use_context=True, size=3):
        super().__init__()
        self.given = use_context, size

    def reward(self, action):
        return 10.0


def test_a_name_that_only_contains_context_is_a_keyword(register):
    for env in (register(Contextual), Contextual):
        assert made(env, {"size": 9}).env.unwrapped.given == (True, 9)


def test_registered_keywords_and_wrappers_reach_training(register):
    name = register(
        Contextual, kwargs={"size": 4}, additional_wrappers=(ClipReward.wrapper_spec(min_reward=0, max_reward=1),)
    )
    assert made(name).env.unwrapped.given == (True, 4)
    assert trained(tiny(name), 1)[1][0]["episode_reward_mean"] == 5


def test_a_wrapper_that_changes_the_action_space_is_followed(register):
    wrapper = RescaleAction.wrapper_spec(min_action=np.float32(0), max_action=np.float32(5))
    assert_made_as_by_gymnasium(register(gym.spec("Pendulum-v1").entry_point, additional_wrappers=(wrapper,)), {})


def test_an_id_whose_class_takes_one_config_or_the_old_api_still_works(register):
    name = register(Toy, kwargs={"truncates": True}, max_episode_steps=9)
    assert made(name, {"length": 3}).env.unwrapped.config == {"truncates": True, "length": 3}
    assert trained(tiny(name, env_config={"length": 3}), 1)[1][0]["episode_len_mean"] == 3
    assert trained(tiny(register(OldGym, max_episode_steps=2)), 1)[1][0]["episode_len_mean"] == 2


@pytest.mark.parametrize(
    ("steps", "horizon", "length"), [(None, None, 200), (-1, 50, 50), (30, None, 30), (30, 20, 20), (250, None, 250)]
)
def test_max_episode_steps_means_what_it_does_to_gymnasium(steps, horizon, length, local_mode):
    config = tiny("Pendulum-v1", env_config={"max_episode_steps": steps}, horizon=horizon, train_batch_size=512)
    assert trained(config, 1)[1][0]["episode_len_mean"] == length


def test_an_old_env_is_not_made_without_the_wrappers_that_it_was_registered_with(register):
    name = register(OldGym, additional_wrappers=(ClipReward.wrapper_spec(min_reward=0, max_reward=1),))
    with pytest.raises(covey.EnvError, match="cannot apply the wrappers that it was registered with"):
        made(name)


class OwnLimit(Toy):
    def __init__(self, max_episode_steps=5):
        super().__init__({"length": 2 * max_episode_steps})


def test_max_episode_steps_goes_to_a_class_that_is_not_registered():
    assert trained(tiny(OwnLimit, env_config={"max_episode_steps": 3}), 1)[1][0]["episode_len_mean"] == 6


class Table(Toy):
    def reward(self, action):
        return float(self.config["data"]["first_row"] + self.config["data"]["rows"])


def test_the_env_config_for_evaluation_is_merged_at_any_depth():
    config = tiny(Table, env_config={"length": 1, "data": {"first_row": 10, "rows": 100}}, evaluation_interval=1)
    (result,) = trained(config.evaluation(evaluation_config={"env_config": {"data": {"first_row": 50}}}), 1)[1]
    assert (result["episode_reward_mean"], result["evaluation"]["episode_reward_mean"]) == (110, 150)


@pytest.mark.system
def test_envs_of_one_name_are_each_probed():
    output = script("""
        from support import tiny, trained
        from toy_envs import ModuleState, Toy

        for env in (lambda config: ModuleState(), lambda config: Toy()):
            (result,) = trained(tiny(env), 1)[1]
            print("got", result["num_sampler_processes"], result["episode_len_mean"])
        """)
    assert [line for line in output.splitlines() if line.startswith("got")] == ["got 2 7.0", "got 1 5.0"]


@pytest.mark.system
@pytest.mark.thorough
def test_workers_are_isolated_also_if_another_env_is_evaluated_first():
    output = script("""
        import covey
        from support import tiny
        from toy_envs import ModuleState, Toy

        saved = tiny(Toy, evaluation_config={"env": Toy}).build().save()
        algorithm = covey.PPO.from_checkpoint(saved, env=ModuleState)
        print("got", algorithm.evaluate()["evaluation"]["episode_len_mean"], algorithm.train()["episode_len_mean"])
        """)
    assert "got 5.0 7.0" in output


class Narrow(Toy):
    action_space = gym.spaces.Discrete(3, dtype=np.int32)

    def reset(self, *, seed, options):
        return super().reset(seed=seed, options=options)

    def reward(self, action):
        return float(self.action_space.contains(action))


def test_a_discrete_spaces_dtype_is_kept_and_reset_needs_no_defaults():
    algorithm = tiny(Narrow).build()
    assert algorithm.train()["episode_reward_mean"] == 5
    assert Narrow.action_space.contains(covey.load_policy(algorithm.save()).act([0, 0]))


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v4", "ale_py:PongNoFrameskip-v4"])
def test_atari_ids_of_every_generation_are_preprocessed_unless_that_is_switched_off(name):
    env = made(name).env
    env.reset(seed=0)
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    assert env.step(0)[0].shape == (84, 84)
    assert env.unwrapped.ale.getEpisodeFrameNumber() - before == 4
    assert made(name, atari_preprocessing=False).env.observation_space.shape == (210, 160, 3)


def test_a_scripts_env_has_the_same_source_in_whichever_order_its_methods_arrive():
    def reset(self):
        return 0

    def step(self):
        return 1

    methods = [("__module__", "__main__"), ("step", step), ("reset", reset)]
    here, in_worker = (of_env(type("Own", (), dict(order))())["source"] for order in (methods, sorted(methods)))
    assert here == in_worker != {}
