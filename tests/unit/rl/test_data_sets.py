"""Reading data sets: every form gives the same steps, or an error that names the row and the column."""

import base64
import dataclasses
import json
import pickle
import tracemalloc
from pathlib import Path

import lz4.frame
import numpy as np
import pandas
import pytest
from data_sets import ACTED, built, saved, steps_of
from gymnasium import spaces
from support import policy_trainer, recorded, small, write
from toy_agents import Cues, Nim
from toy_envs import AnySpaces, Copy, Masked

import covey
from covey import BCConfig, ConfigError
from covey.rl.offline import files
from covey.rllib.algorithms import Algorithm

CLEAN = """\
episode,t,obs_0,obs_1,action,reward,terminated
1,0,0.5,1200.25,2.5,1,false
1,1,-1.5,3,10,2,true
2,0,2.125,4,0,4,false
2,1,0,-5,5,8,false
"""
# Each step's observation, its action from -1 to 1, its return with a gamma of 0.5, and the discount of what follows.
EXPECTED = [[0.5, 1200.25, -0.5, 2, 0], [-1.5, 3, 1, 2, 0], [2.125, 4, -1, 8, 0.25], [0, -5, 0, 8, 0.5]]


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "with thousands": GERMAN.replace("1200", "1.200"),
    "with spaces for thousands": GERMAN.replace("1200", "1\u00a0200").replace("-", "\u2212"),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "quoted decimal commas": "\n".join(",".join(f'"{c}"' for c in line.split(";")) for line in GERMAN.splitlines()),
    "tabs, a BOM and CRLF": "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "letter case and spaces": CLEAN.upper().replace(",", " , ").replace("OBS_0", "Obs[0]").replace("OBS_1", "obs 1"),
    "empty rows": CLEAN.replace("true\n", "true\n\n,,,,,,\n  \n,,\n") + "\n\n",
    "a title": "Actions of the night shift, March\n\n" + CLEAN,
    "further columns": "".join(f"note {at},{line},\n" for at, line in enumerate(CLEAN.splitlines())),
    "a last, unused cell left off": CLEAN.replace("terminated", "terminated,note").replace("true", "true,checked"),
    "separators after the last cell": CLEAN.replace("true", "true,,"),
    "a note of two lines": CLEAN.replace("terminated", "terminated,note").replace("true", 'true,"one, two\nthree"'),
    "spaces before quotes": CLEAN.replace("1200.25", ' "1,200.25"'),
    "lists": 'episode,state,action,reward,done\n1,"[0.5, 1200.25]",[2.5],1,\n1,[-1.5  3. ],[10],2,yes\n'
    '2,"(2.125, 4)",[0],4,no\n2,[0 -5e0],[5],8,0\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_same_steps(form):
    assert steps_of(built(saved(FORMS[form]))).tolist() == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_so_does_each_encoding(encoding):
    data = saved(GERMAN.replace("obs_0;obs_1", "Température;Druck (€)"), encoding=encoding)
    assert steps_of(built(data, input_read_schema={"obs": ["Température", "Druck (€)"]})).tolist() == EXPECTED


def test_so_do_parquet_several_files_interleaved_episodes_and_ones_own_names():
    table = pandas.read_csv(saved(CLEAN))
    table.to_parquet("log.parquet")
    assert steps_of(built("log.parquet")).tolist() == EXPECTED
    Path("days").mkdir()
    for day, rows in table.groupby("episode"):
        rows.drop(columns=["episode", "t"]).to_csv(f"days/{day}.csv.gz")
    for given in ("days", "days/*.gz", ["days/1.csv.gz", Path("days/2.csv.gz")]):
        assert steps_of(built(given)).tolist() == EXPECTED
    table.iloc[[0, 2, 1, 3]].to_csv("mixed.csv")
    assert steps_of(built("mixed.csv"))[[0, 2, 1, 3]].tolist() == EXPECTED
    named = saved(CLEAN.replace("obs_0,obs_1,action", "Level,Druck (°C),valve"), encoding="utf-8")
    schema = {"obs": ["level", "Druck (°C)"], "actions": "valve"}
    assert steps_of(built(named, input_read_schema=schema)).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",10,", ",10.5,"), r"log.csv, row 3, column 'action': 10.5 is not in the action_space Box\(0"),
        (
            "Log\n\n" + CLEAN.replace("true\n", "true\n\n,\n").replace(",4,0,", ",4,-1,"),
            "row 8, column 'action': -1 is",
        ),
        (CLEAN.replace(",3,", ",n/a,"), "row 3, column 'obs_1': 'n/a' is not a number"),
        (CLEAN.replace("-1.5", "(1.5)"), "row 3, column 'obs_0': .* may be a negative number or a list"),
        (CLEAN.replace(",3,", ",,"), "row 3, column 'obs_1': it is empty"),
        (CLEAN.replace(",8,", ",inf,"), "row 5, column 'reward': 'inf' is not a finite number"),
        (CLEAN.replace("true", "2"), "row 3, column 'terminated': it must be true or false"),
        (CLEAN.replace("2.125", "2,125"), "row 4: it has 8 cells, and the header 7"),
        (GERMAN.replace("-1,5", "-1.5"), "row 3, column 'obs_0': '-1.5' is not a number with a decimal comma"),
        ("obs_0;obs_1;action\n1,200;3;1\n", "row 2, column 'obs_0': '1,200' may have decimals or thousands"),
        (CLEAN.replace("2,1,", "2,0,"), "row 5, column 't': step 0 comes after step 0 of its episode"),
        (CLEAN.replace(",3,", ",-99999,"), r"row 3, column 'obs_1': -99999 is not in the observation_space Box"),
        (CLEAN.replace(",3,", ","), "row 3, column 'terminated': the row ends before it"),
        (CLEAN.replace("terminated", "terminated,note").replace("true", 'true,"3 in'), "row 3: a cell opens a quote"),
        (CLEAN + "Total,2,1,1,1,15,\n", "row 6: it begins with 'Total'"),
        (CLEAN.replace("obs_1", "speed"), "column 'obs_0': there are 1 values, but the observation_space"),
        (CLEAN.replace("obs_", "x"), "needs the columns obs_0 and obs_1, and has 'episode'.*input_read_schema"),
        (CLEAN.replace("action", "valve"), "no header that names the column 'action'"),
        (CLEAN.replace("reward", "gain"), "has no column 'reward'"),
        (CLEAN.replace(",t,", ",Reward,"), "'Reward' and 'reward', which mean the same"),
        ("obs_0,obs_1,action,reward\n1,2,3,4\n", "does not say where episodes end"),
        (CLEAN.splitlines()[0] + "\n", "holds no steps"),
    ],
)
def test_what_cannot_be_read_is_located(text, message):
    with pytest.raises(ConfigError, match=message):
        built(saved(text))


def test_what_is_no_data_set_is_explained():
    saved(CLEAN), saved("PK\3\4\0\0\1\2", "zipped.csv"), saved("", "book.xlsx"), saved("text", "bad.parquet")
    for given, message in {
        "logs.csv": "not found.*You probably mean 'log.csv'",
        "zipped.csv": "not a text file",
        "book.xlsx": "no kind that covey reads",
        "bad.parquet": "cannot be read as Parquet",
        ".": "holds files of the kinds",
        "s3://bucket/log.csv": "Copy it here",
        None: "learns from a data set",
    }.items():
        with pytest.raises(ConfigError, match=message):
            built(given)
    with pytest.raises(ConfigError, match="does not say what its spaces are"):
        BCConfig().environment(action_space=ACTED).offline_data(input_="log.csv").build()


NESTED = spaces.Dict({"level": spaces.Discrete(3, start=1), "flow": spaces.Box(-9, 9, (2,))})


def test_a_dict_is_found_by_its_keys_and_a_choice_must_be_one_of_its_options():
    text = "Level,obs.flow.0,obs.flow.1,action,reward,done\n3,0.5,1,2,1,1\n"
    assert steps_of(built(saved(text), NESTED, spaces.Discrete(3))).tolist() == [[0.5, 1, 0, 0, 1, 2, 1, 0]]
    for old, new, message in (("\n3,", "\n0,", "'Level': 0 is not in"), (",2,", ",1.5,", "'action': 1.5 is not in")):
        with pytest.raises(ConfigError, match=f"row 2, column {message}"):
            built(saved(text.replace(old, new)), NESTED, spaces.Discrete(3))
    with pytest.raises(ConfigError, match="row 2, column 'action': 0 is ruled out by the action mask"):
        masked = spaces.Dict({"action_mask": spaces.MultiBinary(2)})
        built(saved("action_mask,action,reward,done\n[0 1],0,1,1\n"), masked, spaces.Discrete(2))


@pytest.mark.thorough
def test_rllibs_own_writer_and_its_packed_columns():
    from ray.rllib.offline.json_writer import _to_json
    from ray.rllib.policy.sample_batch import SampleBatch

    columns = {"obs": np.float32([[0.5, 1, 0, 0, 1], [2, 3, 1, 0, 0]]), "actions": np.float32([[0.5], [-3]])}
    columns |= {"rewards": np.ones(2), "terminateds": np.zeros(2, bool), "eps_id": np.full(2, 7)}
    batches = [SampleBatch(columns | {"new_obs": columns["obs"], "t": np.arange(at, at + 2)}) for at in (0, 2)]
    options = {"observed": NESTED, "actions_in_input_normalized": True}
    plain = steps_of(built(write("plain.json", "\n".join(_to_json(batch, []) for batch in batches)), **options))
    assert plain[0].tolist() == [0.5, 1, 0, 0, 1, 0.5, 1.875, 0.0625]
    write("packed.json", "\n".join(_to_json(batch, ["obs", "new_obs"]) for batch in batches))
    algorithm = built("packed.json", input_allow_pickle=True, **options)
    assert (steps_of(algorithm) == plain).all()
    with pytest.raises(ConfigError, match="never loaded on a stored file's word"):
        Algorithm.from_checkpoint(algorithm.save()).train()


def test_a_pickle_is_not_loaded_without_leave():
    class Marks:
        def __reduce__(self):
            return Path.touch, (Path("loaded"),)

    packed = base64.b64encode(lz4.frame.compress(pickle.dumps(Marks()))).decode()
    write("a.json", json.dumps({"obs": packed, "actions": [1]}))
    pandas.DataFrame({"obs": [packed], "actions": [1]}).to_parquet("a.parquet")
    for name in ("a.json", "a.parquet"):
        with pytest.raises(ConfigError, match=r"'obs' is one of RLlib's packed columns.*input_allow_pickle"):
            built(name)
    assert not Path("loaded").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_a_minari_data_set_brings_its_spaces(monkeypatch, tmp_path, storage):
    import minari
    from minari.data_collector import EpisodeBuffer

    if storage == "parquet" and minari.__version__ == "0.5.0":
        pytest.skip("this Minari writes no Parquet")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    seen = {"level": np.array([3, 1, 2]), "flow": np.float32([[0.5, 1], [2, 3], [4, 5]])}
    ends = {"terminations": [False, False], "truncations": [False, True]}
    episode = EpisodeBuffer(observations=seen, actions=np.float32([[10], [5]]), rewards=[1.0, 2.0], **ends)
    options = {"observation_space": NESTED, "action_space": ACTED, "data_format": storage}
    minari.create_dataset_from_buffers("plant/night-v0", [episode] * 2, **options)
    for given in ("plant/night-v0", tmp_path / "minari/plant/night-v0", tmp_path / "minari/plant"):
        algorithm = built(given, None, None)
        assert steps_of(algorithm).tolist() == [[0.5, 1, 0, 0, 1, 1, 2, 0.25], [2, 3, 1, 0, 0, 0, 2, 0.5]] * 2
        assert policy_trainer(algorithm).data.frames_after(np.array([1]), 2)[0, :, 0].tolist() == [2, 4]
    with pytest.raises(ConfigError, match=r"observation_space of the Minari data set .* but here it is Box"):
        built("plant/night-v0", spaces.Box(-9, 9, (3,)))
    bad = dataclasses.replace(episode, rewards=[1.0, np.nan])
    minari.create_dataset_from_buffers("bad-v0", [episode, bad], **options)
    with pytest.raises(ConfigError, match="episode 1, step 2, column 'rewards': nan is not a finite number"):
        built("bad-v0", None, None)
    for file in (tmp_path / "minari/plant/night-v0/data").glob("1/part*"):
        file.write_bytes(b"damaged")
        with pytest.raises(ConfigError, match="episode 1 cannot be read"):
            built("plant/night-v0", None, None)


def test_minari_is_not_left_to_run_the_code_that_a_data_set_names():
    spec = {"id": "Own-v0", "entry_point": "os:mkdir", "kwargs": {"path": "ran"}, "additional_wrappers": []}
    Path("own/data").mkdir(parents=True)
    write("own/data/metadata.json", json.dumps({"minari_version": "0.5.3", "env_spec": json.dumps(spec)}))
    with pytest.raises(ConfigError, match="Minari would run 'os:mkdir'"):
        built("own")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["long.parquet", pytest.param("long.csv", marks=pytest.mark.thorough)])
def test_memory_holds_a_chunk_and_episodes_run_across_chunks(monkeypatch, name):
    monkeypatch.setattr(files, "CHUNK_BYTES", 2**16)
    built(saved(CLEAN))
    rows = 100_000
    table = pandas.DataFrame({"episode": np.arange(rows) // 30_000, "obs_0": 1, "obs_1": 2, "action": 5, "reward": 1})
    if name == "long.csv":
        table.to_csv(name, index=False)
    else:
        table.to_parquet(name)
    tracemalloc.start()
    algorithm = built(name)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 2_500_000  # the steps take 5 MB
    assert np.flatnonzero(steps_of(algorithm)[:, 3] == 1).tolist() == [*range(29_999, rows, 30_000), rows - 1]


def sign(observation):
    return int(observation[0] > 0)


@pytest.mark.parametrize("model", [{}, pytest.param({"framestack": 2}, marks=pytest.mark.thorough)])
def test_bc_copies_a_recording_and_needs_no_env(model):
    data = recorded(Copy, {"continuous": False}, f"{__name__}:sign", 40)
    config = small("BC", env=None, input=data, lr=0.03, timesteps_per_iteration=6400, model=model)
    algorithm = config.env_runners(observation_filter="MeanStdFilter").build()
    assert algorithm.train()["log_likelihood"] > -0.2
    policy = covey.load_policy(algorithm.save())
    assert policy.act_batch([[-0.7, 0], [0.7, 0]]) == [0, 1]
    with pytest.raises(ConfigError, match="No env is set"):
        algorithm.evaluate()


def test_a_recording_holds_any_spaces_masks_and_agents():
    image = spaces.Dict({"view": spaces.Box(0, 255, (3, 3), np.uint8), "at": spaces.MultiDiscrete([2, 3])})
    acted = spaces.Dict({"turn": spaces.Box(-2, 2, (2,)), "gear": spaces.Discrete(3, start=-1)})
    for env, env_config in ((AnySpaces, {"observation_space": image, "action_space": acted}), (Masked, {}), (Nim, {})):
        algorithm = small("MARWIL", env=None, input=recorded(env, env_config)).build()
        assert np.isfinite(algorithm.train()["log_likelihood"])
    assert covey.load_policy(algorithm.save()).act(1, info={"action_mask": [0, 1, 0]}) == 1


def test_agents_are_mapped_to_policies_or_the_data_names_those():
    text = "agent,episode,obs_0,obs_1,action,reward\nann,1,1,0,0,1\nbob,1,2,0,10,2\nann,1,3,0,5,4\n"
    for data, options in (
        (saved(text), {"policy_mapping_fn": "agent_id"}),
        (saved(text.replace("agent", "policy_id"), "b.csv"), {"policies": ["ann", "bob"]}),
    ):
        algorithm = built(data, **options)
        assert steps_of(algorithm, "ann")[:, [0, 3]].tolist() == [[1, 3], [3, 4]]
        assert steps_of(algorithm, "bob")[:, [0, 3]].tolist() == [[2, 2]]
    with pytest.raises(ConfigError, match="needs a column 'agent_id' or 'policy_id'"):
        small("BC", env=Cues, input=saved(CLEAN), policy_mapping_fn="agent_id").build()


def test_a_resume_says_that_the_data_has_changed(capsys):
    algorithm = built(saved(CLEAN))
    algorithm.train()
    path = algorithm.save()
    saved(CLEAN + "3,0,1,10000,1,1,true\n")
    Algorithm.from_checkpoint(path).train()
    said = capsys.readouterr().err
    assert "changed since the checkpoint, from 4 to 5 steps" in said
    assert "10000 is not in the observation_space" in said
