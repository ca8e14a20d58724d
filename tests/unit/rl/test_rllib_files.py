"""Every layout that RLlib writes gives the same steps. The layouts are those of RLlib 2.61's own writers."""

import base64
import json
import pickle
from pathlib import Path

import lz4.frame
import msgpack
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from data_sets import built, saved, steps_of
from gymnasium import spaces

from covey import ConfigError

OBSERVED = spaces.Dict({"z": spaces.Box(0, 9, (2,)), "a": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])})
ACTED = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 10, (1,))])
STEPS = 5  # of one episode, written as a chunk of 2 and one of 3
CHUNKS = range(2), range(2, STEPS)
EXPECTED = [
    [1 - t % 2, t % 2, 1, 0, t, 0.5, t % 3, t / 2 - 1, sum(0.5**n * (t + n) for n in range(STEPS - t)), 0]
    for t in range(STEPS)
]


def observation(t):
    return {"z": np.float32([t, 0.5]), "a": (t % 2, 0)}


def action(t):
    return t % 3, np.float32([2.5 * t])


def step(t):
    return {
        "eps_id": "9f",
        "agent_id": None,
        "module_id": None,
        "obs": observation(t),
        "actions": action(t),
        "rewards": float(t),
        "new_obs": observation(t + 1),
        "terminateds": t == STEPS - 1,
        "truncateds": False,
    }


def by_part(values):
    if isinstance(values[0], dict):
        return {key: by_part([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(by_part(part) for part in zip(*values, strict=True))
    return np.array(values)


def batch(steps):
    columns = by_part([step(t) for t in steps]) | {"eps_id": [2**62] * len(steps), "t": list(steps)}
    return {"type": "SampleBatch"} | {key: own for key, own in columns.items() if key not in ("agent_id", "module_id")}


def flattened(steps):
    seen = [[1 - t % 2, t % 2, 1, 0, t, 0.5] for t in range(STEPS + 1)]
    flat = {"obs": [seen[t] for t in steps], "new_obs": [seen[t + 1] for t in steps]}
    return batch(steps) | flat | {"actions": [[t % 3, 2.5 * t] for t in steps]}


def packed(steps):
    columns = batch(steps)
    for key in ("obs", "new_obs"):
        columns[key] = base64.b64encode(lz4.frame.compress(pickle.dumps(columns[key]))).decode()
    return columns


def of_policy(columns):
    return {"type": "MultiAgentBatch", "policy_batches": {"default_policy": columns}}


def as_json(record):
    return json.dumps(record, default=lambda array: array.tolist())


def json_lines(records):
    return saved("".join(as_json(record) + "\n" for record in records), "log.json")


def parquet_files(records):
    """A file for each, as Ray Data writes them."""
    Path("out").mkdir()
    for number, record in enumerate(records):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), f"out/run_{number:06}-0.parquet")
    return "out"


def pickled(record, *keys):
    return record | {key: pickle.dumps(record[key]) for key in keys}


def episode(steps, is_finalized=False):
    def encoded(array):
        return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}

    def buffer(value_at, last):
        lookback = min(1, steps[0])
        data = [value_at(t) for t in range(steps[0] - lookback, last + 1)]
        return {"data": by_part(data) if is_finalized else data, "lookback": lookback, "finalized": is_finalized}

    state = {"id_": "9f", "t_started": steps[0], "is_terminated": steps[-1] == STEPS - 1, "is_truncated": False}
    state |= {"observations": buffer(observation, steps[-1] + 1), "actions": buffer(action, steps[-1])}
    return {"item": msgpack.packb(state | {"rewards": buffer(float, steps[-1])}, default=encoded)}


LAYOUTS = {
    "batches by part": lambda: json_lines(map(batch, CHUNKS)),
    "flattened batches": lambda: json_lines(map(flattened, CHUNKS)),
    "packed batches": lambda: json_lines(map(packed, CHUNKS)),
    "batches by policy": lambda: json_lines(of_policy(batch(steps)) for steps in CHUNKS),
    "batches in a value": lambda: json_lines({"value": flattened(steps)} for steps in CHUNKS),
    "batches as text in a value": lambda: json_lines({"value": as_json(batch(steps))} for steps in CHUNKS),
    "an indented list": lambda: saved(json.dumps(json.loads(as_json(list(map(batch, CHUNKS)))), indent=2), "a.json"),
    "steps in JSON": lambda: json_lines(map(step, range(STEPS))),
    "steps in Parquet": lambda: parquet_files(pickled(step(t), "obs", "new_obs", "actions") for t in range(STEPS)),
    "batches in Parquet": lambda: parquet_files(json.loads(as_json(flattened(steps))) for steps in [range(STEPS)]),
    "pickled batches in Parquet": lambda: parquet_files(
        pickled(of_policy(packed(steps)), "policy_batches") for steps in CHUNKS
    ),
    "episodes": lambda: parquet_files(map(episode, CHUNKS)),
    "episodes of arrays, the later chunk first": lambda: parquet_files(episode(steps, True) for steps in CHUNKS[::-1]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_steps(layout):
    data = LAYOUTS[layout]()
    has_pickles = "pack" in layout or "pickle" in layout or layout == "steps in Parquet"
    assert steps_of(built(data, OBSERVED, ACTED, input_allow_pickle=has_pickles)).tolist() == EXPECTED
    if has_pickles:
        with pytest.raises(ConfigError, match="input_allow_pickle"):
            built(data, OBSERVED, ACTED)


def test_steps_that_the_recorder_wrote_twice_do_not_lengthen_their_episode():
    steps = [pickled(step(t), "obs", "new_obs", "actions") for t in (0, 1, *range(STEPS))]
    found = steps_of(built(parquet_files(steps), OBSERVED, ACTED, input_allow_pickle=True))
    assert found[:2, -2:].tolist() == [[0.5, 0.25], [1, 0.5]]
    assert found[2:].tolist() == EXPECTED


def test_a_samplers_actions_are_its_policys_outputs():
    columns = {"obs": [[0, 0]] * 3, "actions": [[0.5], [1], [0]], "rewards": [1] * 3, "eps_id": [1] * 3}
    sampled = columns | {"action_dist_inputs": [[0, 0]] * 3}
    assert steps_of(built(json_lines([sampled])))[:, 2].tolist() == [0.5, 1, 0]
    as_the_envs = pytest.approx([-0.9, -0.8, -1])
    assert steps_of(built(json_lines([sampled]), actions_in_input_normalized=False))[:, 2] == as_the_envs
    assert steps_of(built(json_lines([columns])))[:, 2] == as_the_envs
    with pytest.raises(ConfigError, match=r"early RLlib.*actions_in_input_normalized"):
        built(json_lines([sampled | {"dones": [False] * 3}]))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda: json_lines([flattened(range(STEPS)) | {"rewards": [1, None, 1, 1, 1], "eps_id": [7] * 5}]),
            "line 1, step 2, column 'rewards': it is empty. That is in episode 7",
        ),
        (
            lambda: json_lines([flattened(range(STEPS)) | {"actions": [[0, 1]], "eps_id": [7] * 5}]),
            "line 1: the batch, which begins in episode 7, has 5 steps, but its column 'actions'",
        ),
        (lambda: json_lines([flattened(range(2))]), "'actions' may hold a list for each step or for each part"),
        (lambda: saved(as_json(batch(range(3))) + '\n{"type": "Sam', "a.json"), "line 2 is not JSON"),
        (lambda: parquet_files([{"item": b"\x01"}]), "row 1 is not the state of one agent's episode"),
        (lambda: parquet_files([episode(range(3, 6))]), "episode '9f', step 3, column 'actions.1': 12.5 is not in"),
    ],
)
def test_a_bad_episode_is_named(write, message):
    with pytest.raises(ConfigError, match=message):
        built(write(), OBSERVED, ACTED)
