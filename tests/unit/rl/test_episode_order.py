"""Which row of a table follows which: the clean table's returns, or an error that names the doubt."""

from pathlib import Path

import numpy as np
import pandas
import pytest
from data_sets import built, steps_of
from gymnasium import spaces

from covey import ConfigError
from covey.rl.offline import files

ROW = np.arange(48)
LOG = pandas.DataFrame(
    {"obs": ROW, "action": ROW % 2, "reward": ROW % 5, "episode": ROW // 4, "t": ROW % 4, "done": ROW % 4 == 3}
)
RETURNS = [sum(0.5 ** (later - row) * (later % 5) for later in range(row, row // 4 * 4 + 4)) for row in ROW]
CLOCK = pandas.Series(pandas.date_range("2024-01-30 23:30", periods=len(ROW), freq="6h"))
SHUFFLED = np.random.default_rng(0).permutation(ROW)
OPERATORS = np.array(["Ann", "Bob"])[ROW % 2]


def returns(*tables, observed=None, **schema):
    Path("logs").mkdir(exist_ok=True)
    for number, table in enumerate(tables, 9):  # as text, day10 comes before day9
        table.to_csv(f"logs/day{number}.csv", index=False)
    algorithm = built("logs", observed or spaces.Box(0, 50, (1,)), spaces.Discrete(2), input_read_schema=schema)
    steps = steps_of(algorithm)
    return steps[np.argsort(steps[:, 0], kind="stable"), -2].tolist()


def without(*columns):
    return LOG.drop(columns=list(columns))


SAME = {
    "newest first": [LOG[::-1]],
    "shuffled": [LOG.iloc[SHUFFLED]],
    "shuffled, without flags": [without("done").iloc[SHUFFLED]],
    "shuffled, in tenths": [LOG.assign(t=LOG.t / 10).iloc[SHUFFLED]],
    "shuffled, by dates": [LOG.assign(t=CLOCK).iloc[SHUFFLED]],
    "shuffled, by dates with points": [LOG.assign(t=CLOCK.dt.strftime("%d.%m.%Y %H:%M")).iloc[SHUFFLED]],
    "shuffled, the month first": [LOG.assign(t=CLOCK.dt.strftime("%m/%d/%Y %I:%M %p")).iloc[SHUFFLED]],
    "shuffled, the day first": [LOG.assign(t=CLOCK.dt.strftime("%d/%m/%Y %H:%M")).iloc[SHUFFLED]],
    "shuffled, with months by name": [LOG.assign(t=CLOCK.dt.strftime("%d %b %Y %H:%M")).iloc[SHUFFLED]],
    "shuffled over files": [LOG.iloc[SHUFFLED[:20]], LOG.iloc[SHUFFLED[20:]]],
    "split in an episode": [LOG[:6], LOG[6:]],
    "split in an episode, without t": [without("t")[:6], without("t")[6:7], without("t")[7:]],
    "ids that start again in each file": [LOG[:24], LOG[24:].assign(episode=LOG.episode - 6)],
    "one id in every file": [without("t", "done")[at : at + 4].assign(episode=1) for at in range(0, 48, 4)],
    "one id, used again": [LOG.assign(episode=1)],
    "steps alone": [without("episode", "done")],
    "a clock that rises": [without("t").assign(Zeit=CLOCK.dt.strftime("%d/%m/%Y %H:%M"))],
    "an operator for each episode": [LOG.assign(Agent=np.array(["Ann", "Bob"])[LOG.episode % 2])],
    "two agents in each step": [LOG.assign(episode=LOG.episode // 2, agent=LOG.episode % 2).sort_values("t")],
}


@pytest.mark.parametrize("form", SAME)
def test_the_returns_are_those_of_the_clean_table(form):
    assert returns(*SAME[form]) == RETURNS


def test_a_shuffled_table_trains_as_the_sorted_one_does(monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 64)
    results = []
    for table in (LOG, LOG.iloc[SHUFFLED]):
        table.to_parquet("log.parquet")
        algorithm = built("log.parquet", spaces.Box(0, 50, (1,)), spaces.Discrete(2), seed=0)
        results.append((steps_of(algorithm).tolist(), algorithm.train()["log_likelihood"]))
    assert results[0] == results[1]


DOUBTFUL = {
    "newest first, with t": (without("episode")[::-1], "Sort the rows oldest first, or add a column 'episode'"),
    "sorted by t": (without("episode").sort_values("t"), "unclear where episodes begin"),
    "newest first, with flags": (without("episode", "t")[::-1], "as if the newest came first"),
    "newest first, with ids": (without("t")[::-1], "as if the newest came first"),
    "newest first, by a clock": (without("t", "done").assign(Zeit=CLOCK)[::-1], "'Zeit', the rows are not oldest"),
    "newest first, in seconds": (without("t", "done").assign(time=ROW * 0.1)[::-1], "'time', the rows are not oldest"),
    "a row twice": (LOG.iloc[[0, 1, 1, 2]], "row 4, column 't': step 1 comes after step 1"),
    "day or month": (LOG.assign(t=CLOCK.dt.strftime("%m/%d/%Y %H:%M"))[8:], "may begin with the day or the month"),
    "operators": (LOG.assign(Agent=OPERATORS), "'Agent' changes within episodes"),
    "operators, with flags alone": (without("episode", "t").assign(Agent=OPERATORS), "'Agent' changes within"),
    "a temperature, with ids": (without("t").assign(T=20 + SHUFFLED * 0.3), "'T'.*does not count steps"),
    "a temperature, with flags": (without("episode", "t").assign(T=20 + ROW % 3), "'T'.*does not count steps"),
}


@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubt_is_named(form):
    table, message = DOUBTFUL[form]
    with pytest.raises(ConfigError, match=message):
        returns(table)


def test_the_schema_takes_a_role_from_a_column():
    assert returns(LOG.assign(Agent=OPERATORS), agent_id=None) == RETURNS
    assert returns(without("t").assign(T=20 + ROW % 3), t=None) == RETURNS


def test_a_part_of_the_observation_has_no_other_role():
    table = without("episode", "t").assign(T=ROW % 3)
    assert returns(table, observed=spaces.Box(0, 50, (2,)), obs=["obs", "T"]) == RETURNS
    observed = spaces.Dict({"a": spaces.Box(0, 50, (1,)), "t": spaces.Box(0, 50, (1,))})
    assert returns(table.rename(columns={"obs": "a"}), observed=observed) == RETURNS
