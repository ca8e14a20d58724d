"""Experiment files as people, editors and Windows write them."""

import json
import math
import re
import socket
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT
from tiers import thorough_except

from covey import ConfigError, EnvError, ResourceError, StorageError, tune
from covey.cli.experiment_file import KEYS, Flags, read_launches
from covey.envs.http.address import Address
from covey.rllib.algorithms.ppo import OPTIONS
from covey.rllib.names import ALGORITHMS, options_of
from covey.rllib.option_table import MODEL_KEYS

CLEAN = """\
sweep:
  run: PPO
  env: CartPole-v1
  stop:
    timesteps_total: 1000000
  checkpoint_freq: 5
  config:
    seed: 1
    lr:
      grid_search: [0.00001, 0.0002]
    gamma: 0.99
    train_batch_size: 1000
    use_gae: true
    model:
      fcnet_hiddens: [64, 64]
"""
AS_JSON = {
    "sweep": {
        "run": "PPO",
        "env": "CartPole-v1",
        "stop": {"timesteps_total": 1e6},
        "checkpoint_config": {"checkpoint_frequency": 5},
        "config": {
            "seed": 1,
            "lr": {"grid_search": [1e-5, 2e-4]},
            "gamma": 0.99,
            "train_batch_size": 1000,
            "use_gae": True,
            "model": {"fcnet_hiddens": [64, 64]},
        },
    }
}


def read(content, name="sweep.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_launches(Path(name), Flags())


def meaning(content, name="sweep.yaml"):
    (launch,) = read(content, name)
    return [row for row in launch.plan.rows if row[0] != "Machine"], [launch.spec.variant(n) for n in range(2)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        ("# Größe\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("1000000", "1e6").replace("0.00001", "1e-5").replace(": 1000\n", ": 1e3\n"),
        CLEAN.replace("1000000", "1_000_000").replace("0.0002", "2E-4").replace("0.99", ".99"),
        re.sub(r"(?<=[ \[])([\d.]+)(?=[,\]\n])", r'"\1"', CLEAN),
        CLEAN.replace("true", "True"),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("true", "'TRUE'"),
        CLEAN.replace("[64, 64]", "[64,64]"),
        CLEAN.replace("[64, 64]", "[&width 64, *width]").replace(
            "    gamma: 0.99\n", "    <<: {gamma: 0.99, seed: 7}\n"
        ),
        "# Überschrift\n---\n" + CLEAN + "...\n",
        "".join(line[2:] for line in CLEAN.splitlines(keepends=True)[1:]),
        json.dumps(AS_JSON),
        json.dumps(AS_JSON, indent="\t"),
        json.dumps(AS_JSON, separators=(",", ":")),
    ],
)
def test_other_ways_of_writing_mean_the_same(content):
    assert meaning(content, "mes expériences 实验/sweep.yaml") == meaning(CLEAN)


def env_config_in(text, encoding="utf-8"):
    (launch,) = read(f"a: {{run: PPO, env: toy_envs.Toy, config: {{env_config: {text}}}}}".encode(encoding))
    return launch.spec.space["env_config"]


def test_text_stays_text_where_it_is_the_envs():
    written = "{code: '007', on: '1,5', n: 1e3, 007: yes, uniform: 'NO', e: 2.718, rows: [1,2,3], day: 2024-01-02}"
    expected = {"code": "007", "on": "1,5", "n": 1000, "007": True, "uniform": "NO", "e": 2.718, "rows": [1, 2, 3]}
    assert env_config_in(written) == expected | {"day": "2024-01-02"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_envs_text_survives_each_encoding(encoding):
    assert env_config_in("{town: Köln, unit: €}", encoding) == {"town": "Köln", "unit": "€"}


def test_quotes_keep_codes_in_the_config_of_ones_own_trainable():
    tune.register_trainable("own", lambda config: {"score": 1})
    (launch,) = read("{run: own, config: {zip: '01234', country: 'NO', lr: '1e-3'}}")
    assert launch.spec.space == {"zip": "01234", "country": "NO", "lr": 0.001}
    with pytest.raises(ConfigError, match="NO may be text or mean false"):
        read("{run: own, config: {country: NO}}")


def test_names_stay_as_typed_and_a_fraction_has_no_thousands():
    text = CLEAN.replace("sweep:", "007:\n  storage_path: 2024.10").replace("0.99", "1.000")
    (launch,) = read(text)
    assert launch.spec.name == "007"
    assert "2024.10" in str(launch.spec.storage)
    assert launch.spec.space["gamma"] == 1


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("    use_gae: true", "    gamma: 0.5", 13, "'gamma' is set twice, here and on line 11"),
        ("    gamma", "\tgamma", 11, "no tab"),
        ("    gamma", "    \tgamma", 11, "no tab"),
        ("run: PPO", "run:\xa0PPO", 2, "no-break space"),
        ("0.99", "0,99", 11, "0,99 has a comma"),
        ("0.99", "'0,99'", 11, "0,99 has a comma"),
        ("1000000", "1,000,000", 5, "has a comma"),
        ("[0.00001, 0.0002]", "[0,00001, 0.0002]", 10, "0,00001 has a comma"),
        ("[0.00001, 0.0002]", "[0,5, 0,25]", 10, "0,5 has a comma"),
        ("gamma: 0.99", "env_config: {noise: 0,5}", 11, "0,5 has a comma"),
        ("[0.00001, 0.0002]", "[0,5, 1, 2]", 10, "0,5 has a comma"),
        ("[0.00001, 0.0002]", "[1, 2, 2,5]", 10, "2,5 has a comma"),
        ("gamma: 0.99", "env_config: {levels: [0,5; 1]}", 11, "has a comma"),
        ("1000000", "200.000", 5, "200.000 may mean 200 or 200000"),
        ("1000000", "16.384", 5, "16.384 is no whole number.*write 16384"),
        ("1000000", "1.000.000", 5, "Write it as 1000000"),
        (": 1000\n", ": '4.000'\n", 12, "4.000 may mean 4 or 4000"),
        ("gamma: 0.99", "lr_schedule: [[0, 0.1], [50.000, 0]]", 11, "50.000 may mean"),
        ("gamma: 0.99", "env_config: {stock: 1.500}", 11, "1.500 may mean 1.5 or 1500"),
        ("gamma: 0.99", "env_config: {country: NO}", 11, "NO may be text or mean false"),
        ("gamma: 0.99", "env_config: {zip: {grid_search: [01234]}}", 11, "Write 1234, or '01234'"),
        ("gamma: 0.99", "env_config: {limit: -inf}", 11, r"Write -\.inf"),
        ("gamma: 0.99", "env_config: {size:5}", 11, "size:5 has no value"),
        ("gamma: 0.99", "env_config: {bounds: (30, 1500)}", 11, "looks like a list"),
        ("gamma: 0.99", "env_config: {bounds: [30 1500]}", 11, "looks like a list"),
        ("gamma: 0.99", "gama: 0.99", 11, "probably mean 'gamma'"),
        ("gamma: 0.99", "gamma: 2", 11, "gamma must be less than"),
        ("gamma: 0.99", "minibatch_size: 0", 11, "must be greater than"),
        ("gamma: 0.99", "gamma: {uniform: [1]}", 11, r"uniform takes \[lower, upper\]"),
        ("gamma: 0.99", "gamma: {sample_from: 'lambda: 1'}", 11, "holds no code"),
        ("gamma: 0.99", "gamma: !!python/object/apply:os.system ['touch ran']", 11, "never code"),
        ("gamma: 0.99", "gamma: __import__('os').system('touch ran')", 11, "gamma must be a number"),
        ("gamma: 0.99", "gamma: *nothing", 11, "refers to nothing"),
        ("gamma: 0.99", "env: Acrobot-v1", 3, "disagree"),
        ("  checkpoint_freq", "  checkpoint_frequency", 6, "probably mean 'checkpoint_freq'"),
        ("  checkpoint_freq", "  lr", 6, "belongs under config"),
        ("timesteps_total", "timestep_total", 5, "probably mean 'timesteps_total'"),
        ("  checkpoint_freq: 5", '  local_dir: "C:\\Users\\me"', 6, "single quotes"),
        ("[64, 64]", "[64, 64", 16, "brackets"),
        ("run: PPO", "run: QMIX", 1, "QMIX is not available"),
        ("  run: PPO\n", "", 1, "Add `run: PPO`"),
    ],
)
def test_mistakes_get_the_file_and_the_line(old, new, line, message):
    with pytest.raises(ConfigError, match=f"^sweep.yaml, line {line}: .*{message}"):
        read(CLEAN.replace(old, new))
    assert not Path("ran").exists()


def bomb():
    levels = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)]
    return "x:\n  a0: &a0 [1]\n" + "".join(levels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no experiment here"),
        ("- a list", "no experiment here"),
        (b"ab\x00\x01", "not a text file"),
        (CLEAN.encode() + b"\x1b", "not YAML or JSON"),
        (CLEAN + "---\n" + CLEAN, "second document"),
        ("#" * 2**18 + "\n", "over the limit of 256 KiB"),
        ("[" * 100_000, "over the limit of 40 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)), "over the limit of 40 levels"),
        ("a: &a [*a]", "over the limit of 40 levels"),
        (bomb(), "over the limit of 200,000 values"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_files_that_are_no_experiments_or_past_the_limits_are_refused(content, message):
    with pytest.raises(ConfigError, match=message):
        read(content)


def test_every_search_space_can_be_written():
    written = {
        "choice": [[1, 2]],
        "uniform": [0, 1],
        "quniform": [0, 1, 0.5],
        "loguniform": [1e-5, 1],
        "qloguniform": [1, 9, 1],
        "randint": [1, 5],
        "qrandint": [1, 9, 2],
        "lograndint": [1, 9],
        "qlograndint": [1, 9, 3],
        "randn": [0, 1],
        "qrandn": [0, 1, 0.5],
    }
    env_config = {name: {name: args[0] if name == "choice" else args} for name, args in written.items()}
    env_config["named"] = {"uniform": {"lower": "1", "upper": 2}}
    (launch,) = read(
        json.dumps({"a": {"run": "PPO", "env": "toy_envs.Toy", "config": {"env_config": env_config}}}), "a.json"
    )
    expected = {name: getattr(tune, name)(*args) for name, args in written.items()}
    assert launch.spec.space["env_config"] == expected | {"named": tune.uniform(1, 2)}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda p: p.name)
def test_the_examples_plan_without_a_note(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(Address, "listen", lambda address: socket.socket())  # an example's port may be in use here
    (launch,) = read_launches(path, Flags())
    assert launch.plan.total_steps
    assert not launch.plan.notices


PIECES = [
    *"{}[]:,-?#&*!|>'\"%@`\\\t\r\n \0\x85\xa0\ufeff\U0001f600",
    *(": ", "\n  ", "- ", "---\n", "...\n", "<<: ", "&a ", "*a", "%YAML 1.1\n", "%TAG ! x\n", "\\U7fffffff", "\\ud800"),
    *(f"!!{tag} " for tag in ("int", "float", "str", "map", "seq", "set", "binary", "merge", "python/name:os.system")),
    *("1e999", ".nan", "-1", "0", "9" * 500, "null", "true", "2001-01-01", "[]", "{}", "=", "{grid_search: []}"),
]
DATA = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 2.5, math.inf, math.nan, 10**30, "", "x", "PPO", "asha", "pbt", "optuna"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "grid_search", "choice", "uniform", "qrandint", "lr", "x"]), inner)
    ),
    max_leaves=4,
)


def read_or_refuse(content):
    """A resource or a checkpoint that this machine lacks is no fault of the file's."""
    try:
        assert read(content)
    except (ConfigError, EnvError, ResourceError, StorageError) as error:
        assert "sweep.yaml" in str(error)


@settings(max_examples=150)
@given(st.binary() | st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_config_or_an_error_that_names_the_file(content):
    read_or_refuse(content)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 8), st.sampled_from(PIECES)), max_size=3))
def test_so_does_any_slip_in_a_good_file(edits):
    text = CLEAN
    for at, removed, piece in edits:
        text = text[:at] + piece + text[at + removed :]
    read_or_refuse(text)


@settings(max_examples=100)
@given(
    st.sampled_from(
        [
            *((key,) for key in KEYS),
            *(("config", key) for key in OPTIONS.keys),
            *(("config", "model", key) for key in sorted(MODEL_KEYS)),
        ]
    ),
    DATA,
)
def test_so_does_any_value_under_any_key(path, value):
    entry = branch = json.loads(json.dumps(AS_JSON["sweep"]))
    for key in path[:-1]:
        branch = branch[key]
    branch[path[-1]] = value
    read_or_refuse(yaml.safe_dump({"sweep": entry}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("learner_connector", True),
        *(("rl_module_spec", spec) for spec in ({"modules": 1}, {"modules": {"a": 1}}, {"model_config": 1}, {"x": 1})),
    ],
)
def test_options_that_take_code_refuse_other_data(key, value):
    with pytest.raises(ConfigError, match=f"{key} must be"):
        read(yaml.safe_dump({"sweep": {"run": "PPO", "env": "CartPole-v1", "config": {key: value}}}))


@pytest.mark.parametrize("algorithm", thorough_except(["DQN", "MARWIL"], ALGORITHMS[1:]))
@settings(max_examples=40)
@given(data=st.data())
def test_so_does_any_value_under_the_keys_of_the_other_algorithms(algorithm, data):
    table = options_of(algorithm)
    own = [key for group in table.supported.values() for key in group]
    inner = [(key, name) for key in own if table.merges(key) for name in table.default_config()[key]]
    *parents, leaf = data.draw(st.sampled_from([*((key,) for key in (*own, *table.paths)), *inner]))
    config = {leaf: data.draw(DATA)}
    entry = {"run": algorithm, "env": "ALE/Pong-v5" if algorithm in ("DQN", "APEX") else "Pendulum-v1"}
    read_or_refuse(yaml.safe_dump({"sweep": entry | {"config": {parents[0]: config} if parents else config}}))
