"""Compiled envs. The same env stepped from Python says what is right."""

import copy
import importlib
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from in_process import execute, invoke
from support import ROOT, comparable, same_bits, small, trained, weights, write
from toy_compiled import PythonShop, Shop, Walk, wrapped_walk

import covey
from covey import tune
from covey.rl import env_compiler
from covey.rllib.algorithms import Algorithm
from covey.tune.schedulers import PopulationBasedTraining

FILTERED = {"observation_filter": "MeanStdFilter", "num_envs_per_worker": 3}
INFO = {"takings": "mean", "is_out": "sum", "day": "max", "episodes": "min", "sum(takings)": "sum"}


def assert_same_run(first, second, iterations=3):
    (ours, our_results), (theirs, their_results) = trained(first, iterations), trained(second, iterations)
    assert same_bits(ours, theirs)
    for pair in zip(our_results, their_results, strict=True):
        assert len({comparable(result | {"env_kind": ""}) for result in pair}) == 1
    return our_results


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PPO", FILTERED | {"evaluation_interval": 1, "horizon": 15}),
        ("PPO", {"batch_mode": "complete_episodes", "num_workers": 0}),
        ("DQN", FILTERED | {"n_step": 3, "lr_schedule": [[0, 0.01], [150, 0.001]], "target_network_update_freq": 20}),
        ("DQN", {"num_workers": 2, "prioritized_replay": False}),
        ("SAC", {"updates_per_step": 2}),
    ],
)
def test_cartpole_trains_to_the_bit_as_gymnasiums_does(name, options, local_mode):
    results = assert_same_run(*(small(name, env=env, **options) for env in ("covey/CartPole-v1", "CartPole-v1")))
    assert results[-1]["env_kind"] == "compiled"
    assert all(share > 0 for part, share in results[-1]["time_share"].items() if part != "evaluation")


@pytest.mark.parametrize(
    "options",
    [{"info_metrics": INFO, "evaluation_interval": 1}, FILTERED | {"normalize_actions": False, "clip_actions": True}],
)
def test_every_kind_of_space_and_info_metric_is_as_in_python(options, local_mode):
    results = assert_same_run(*(small("PPO", env=env, **options) for env in (Shop, PythonShop)))
    assert len(results[-1]["custom_metrics"]) == 3 * len(options.get("info_metrics", ()))


@pytest.mark.parametrize("name", ["PPO", "SAC", "TD3", "DDPG"])
def test_faults_and_stray_values_are_handled_as_in_the_plain_loop(name, local_mode, capsys):
    options = {"env_config": {"risk": 0.02}, "num_envs_per_worker": 2, "num_workers": 0, "evaluation_interval": 1}
    results = assert_same_run(small(name, env=Walk, **options), small(name, env=wrapped_walk, **options), 4)
    assert results[-1]["num_remote_worker_restarts"] > 1
    said = capsys.readouterr().err
    assert "outside its declared bounds" in said and "ValueError: it fell at 0" in said
    assert "each of its steps goes through Python, since it is wrapped" in said


@pytest.mark.parametrize(
    ("env_config", "message"),
    [
        ({"gain": np.inf}, r"step 1 of episode 1\): reward is (inf|nan)"),
        ({"spread": np.nan}, r"observation.taste is nan, or was not written"),
        ({"day_offset": 0.5}, r"step 3 of episode \d+\): observation.day is 2.5"),
        ({"day_offset": 6.0}, r"observation\['day'\] is 8, but .* from -1 to 7"),
        ({"overrun": 1.0}, r"IndexError.*failed 4 times in a row"),
    ],
)
def test_a_bad_value_is_an_error(env_config, message, local_mode):
    with pytest.raises(covey.EnvError, match=message):
        trained(small("PPO", env=Shop, env_config=env_config), 1)


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("PPO", Shop, {"info_metrics": INFO}),
        ("PPO", "covey/Pendulum-v1", {"max_replay_steps": 5}),
        ("DQN", "covey/CartPole-v1", FILTERED),
        ("DDPG", Walk, {"env_config": {"risk": 0.01}}),
        ("SAC", wrapped_walk, {}),
    ],
)
def test_a_resume_is_exact(name, env, options, local_mode, capsys):
    config = small(name, env=env, **options)
    expected, results = trained(config, 3)
    algorithm = config.build()
    for _ in range(3):
        result, folder = algorithm.train(), algorithm.save()
        algorithm.stop()
        algorithm = config.build()
        algorithm.restore(folder)
    assert same_bits(weights(algorithm), expected) and comparable(result) == comparable(results[-1])
    assert "could not be restored" not in capsys.readouterr().err


def test_nan_in_info_is_not_passed_over_by_min_and_max(local_mode):
    def reset(state, parameters, rng, observation):
        state.day = observation[0] = 0

    def step(state, action, parameters, rng, observation):
        state.day += 1
        state.level, observation[0] = np.nan if state.day == 2 else 1.0, 0
        return 0.0, state.day == 3, False

    def make(config):
        two = spaces.Discrete(2)
        return covey.CompiledEnv(reset, step, two, two, {"day": int, "level": float}, info=["level", "day"])

    (result,) = trained(small("PPO", env=make, info_metrics=["max(level)", "sum(day)", "min(day)"]), 1)[1]
    metrics = result["custom_metrics"]
    assert np.isnan(metrics["max(level)_mean"]) and (metrics["sum(day)_mean"], metrics["min(day)_mean"]) == (6, 1)


def test_new_parameters_take_effect(local_mode):
    algorithm = small("PPO", env=Shop, metrics_num_episodes_for_smoothing=1).build()
    assert algorithm.train()["episode_reward_min"] >= 0
    algorithm.workers.foreach_env(lambda env: env.set_task(-1))
    algorithm.train()
    assert algorithm.train()["episode_reward_mean"] < 0


@pytest.mark.thorough
def test_it_travels_to_other_processes_and_through_pbt():
    config = small("PPO", env="covey/CartPole-v1", num_workers=2)
    assert same_bits(trained(config.copy().rollouts(isolate_workers=True), 2)[0], trained(config, 2)[0])
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=1, hyperparam_mutations={"lr": [1e-3, 1e-2]}, synch=True
    )
    config = small("DQN", env="covey/CartPole-v1").to_dict() | {"seed": tune.grid_search([0, 1])}
    analysis = tune.run(
        "DQN",
        config=config,
        scheduler=scheduler,
        metric="episode_reward_mean",
        mode="max",
        stop={"training_iteration": 4},
    )
    assert [trial.last_result["timesteps_total"] for trial in analysis.trials] == [256, 256]
    assert Algorithm.from_checkpoint(analysis.best_checkpoint).train()["env_kind"] == "compiled"


@pytest.mark.parametrize("make", [Shop, lambda: gym.make("covey.examples:covey/Pendulum-v1").unwrapped])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_is_an_ordinary_gymnasium_env(make):
    env = make()
    if "episodes" not in env.get_state():  # the checker wants equal infos from equal seeds
        check_env(env, skip_render_check=True)
    env.reset(seed=1)
    twin, action = copy.deepcopy(env), env.action_space.sample()
    assert repr(twin.step(action)) == repr(env.step(action))
    assert env.step(action)[0] in env.observation_space


ENV = """\
import numpy as np, random
from gymnasium import spaces
import covey, rules
def reset(state, parameters, rng, observation):
    {reset}
def step(state, action, parameters, rng, observation):
    {step}
    return {returned}
class Env(covey.CompiledEnv):
    def __init__(self):
        super().__init__(reset, step, spaces.Box(-9, 9, (2,)), spaces.Discrete(2), {{"x": float, "row": (float, 2)}})
"""
RULES = "PAY = {pay}\ndef pay(row, at):\n    return PAY * {factor} + row[at]\n"


def write_env(pay=1, factor=1, **lines):
    usual = {"reset": "observation[0] = observation[1] = 0", "returned": "rules.pay(state.row, 0), True, False"}
    write("mine.py", ENV.format(**usual | {"step": usual["reset"]} | lines))
    write("rules.py", RULES.format(pay=pay, factor=factor))


def compiled_env(monkeypatch, **changes):
    write_env(**changes)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    try:
        env = importlib.import_module("mine").Env()
    finally:
        del sys.modules["mine"], sys.modules["rules"]
    env_compiler.compile_env(env)
    env.reset()
    return env


def test_it_is_cached_and_an_edit_to_a_helper_or_a_constant_takes_effect(monkeypatch, tmp_path):
    monkeypatch.setattr(env_compiler, "cache_folder", lambda: tmp_path)
    rewards = [compiled_env(monkeypatch, pay=pay, factor=by).step(0)[1] for pay, by in ((1, 1), (2, 1), (2, 3))]
    assert rewards == [1, 2, 6]
    monkeypatch.setattr(env_compiler, "_loaded", {})
    with monkeypatch.context() as patch:
        patch.setattr(env_compiler, "_compile_one", None)
        assert compiled_env(monkeypatch, pay=2).step(0)[1] == 2
    for path in tmp_path.glob("env-*"):
        path.write_bytes(path.read_bytes()[:100])
    assert compiled_env(monkeypatch).step(0)[1] == 1


@pytest.mark.parametrize(
    ("lines", "message", "line"),
    [
        ({"step": "open('log.txt')"}, r"step\(\) cannot be compiled: Untyped global name 'open'", 7),
        ({"step": "state.y = 1"}, "no field 'y'", 7),
        ({"step": "state.x = state.y"}, "no field 'y'", 7),
        ({"step": "state.x = np.random.rand()"}, "draws from a global generator", 7),
        ({"reset": "state.x = random.random()"}, "draws from a global generator", 5),
        ({"returned": "observation, 1.0, True, False, {1: 2}"}, r"must return \(reward, terminated, truncated\)", 6),
        ({"reset": "return observation"}, "must return nothing", 4),
        ({"factor": "'a'"}, r"rules\.py", 3),
    ],
)
def test_what_cannot_be_compiled_gets_a_short_error_at_its_line(lines, message, line, monkeypatch):
    with pytest.raises(covey.EnvError, match=message) as raised:
        compiled_env(monkeypatch, **lines)
    assert f'.py", line {line}\n' in str(raised.value)
    assert len(str(raised.value).splitlines()) <= 4 and len(str(raised.value)) < 700


def test_an_observation_that_is_replaced_and_not_written_is_an_error(monkeypatch):
    with pytest.raises(covey.EnvError, match=r"observation\[0\] is nan, or was not written"):
        compiled_env(monkeypatch, step="observation = state.row").step(0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": {"x": 0.0}}, r"state\['x'\] is 0.0. Give its type"),
        ({"state": {"my x": int}}, "must be a Python name"),
        ({"parameters": {"file": "a.csv"}}, "must be a number or an array"),
        ({"info": ["y"]}, "info must be a list of single numbers in state"),
        ({"step": lambda self, action: None}, "step must take"),
        ({"action_space": spaces.Tuple([spaces.Discrete(2)])}, "Use one flat Dict"),
    ],
)
def test_a_wrong_declaration_is_named(changes, message):
    functions = {"reset": lambda a, b, c, d: None, "step": lambda a, b, c, d, e: None, "state": {"x": float}}
    usual = functions | dict.fromkeys(("observation_space", "action_space"), spaces.Discrete(2))
    with pytest.raises(covey.EnvError, match=message):
        covey.CompiledEnv(**usual | changes)


def test_check_names_the_line_of_an_index_out_of_range(local_mode):
    write_env(returned="rules.pay(state.row, 2 * action), True, False")
    output = invoke("check", "mine:Env", code=1)
    assert "IndexError" in output and 'rules.py", line 3, in pay' in output


def test_check_fails_an_env_that_gives_other_rewards_when_compiled(local_mode):
    write_env(returned="1.0 * ~bool(action + 1), True, False")
    assert "reward is 0 when compiled, and -2 in Python" in invoke("check", "mine:Env", code=1)


AGAINST = "--seconds", "0.1", "--against"


def test_check_compares_an_env_with_its_original(local_mode):
    output = invoke("check", "covey/Pendulum-v1", *AGAINST, "Pendulum-v1", "--env-config", "g=3.7")
    assert "Against  Pendulum-v1: " in output and "Compiled as in Python" in output


@pytest.mark.thorough
def test_check_finds_a_slip_in_porting_the_battery_example(local_mode):
    source = (ROOT / "examples/battery.py").read_text()
    arguments = "check", "battery:Battery", *AGAINST, "battery:PlainBattery"
    write("battery.py", source)
    assert "Against  battery:PlainBattery: the same" in invoke(*arguments)
    write("battery.py", source.replace("(1.0 if grid > 0 else EXPORT_SHARE)", "1"))
    assert ", reward is " in invoke(*arguments, code=1)


def test_the_summary_says_what_compiling_could_gain(local_mode):
    output = execute("""
        from covey import tune
        from support import tiny
        tune.run("PPO", config=tiny("toy_envs:Slow"), stop={"training_iteration": 2})
    """)
    assert "The bottleneck is the env: as a covey.CompiledEnv it could train" in output
