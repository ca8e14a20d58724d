"""A table without spaces: what is inferred from it, what is refused, and the policy that takes its rows."""

import csv
import shlex
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from gymnasium import spaces

import covey
from covey import BCConfig, ConfigError, EnvError, MARWILConfig, nn
from covey.algorithms import IQL
from covey.envs.spaces import gymnasium_space
from covey.rl.kernels.layout import OWN_REWARD, PREVIOUS_ROW, PROBABILITY, TERMINATES
from covey.rl.offline import files
from covey.rl.offline.logs import _opened, read_steps
from covey.rl.offline.roles import as_flags, parse_columns
from covey.rl.offline.summary import facts_of
from covey.rllib.algorithms import Algorithm

ROW = np.arange(240)
RNG = np.random.default_rng(0)
CLOCK = pandas.Series(pandas.date_range("2024-01-02 08:30", periods=len(ROW), freq="5h"))
LOG = pandas.DataFrame(
    {
        "episode": ROW // 6,
        "Time": CLOCK,
        "Level": RNG.uniform(0, 1, len(ROW)).round(3),
        "Weather": RNG.choice(["rain", "snow", "sun"], len(ROW)),
        "action": RNG.choice(["close", "hold", "open"], len(ROW)),
        "reward": RNG.normal(size=len(ROW)).round(2),
    }
)
ALONE = LOG.drop(columns="episode")
SHUFFLED = RNG.permutation(ROW)
NOISE = RNG.normal(size=len(ROW)).round(3)
CHANCES = RNG.choice([0.125, 0.25, 0.5], len(ROW))
# The network's inputs, the action, the reward, whether it terminates, and whether it begins an episode.
EXPECTED = np.column_stack(
    [
        *(LOG.Level, *(LOG.Weather == own for own in ("rain", "snow", "sun"))),
        *(LOG.action.map({"close": 0, "hold": 1, "open": 2}), LOG.reward, ROW % 6 == 5, ROW % 6 == 0),
    ]
).astype(np.float32)


def inspect_log(data, columns=None):
    with _opened(data, columns) as data_set:
        data_set.require_outcomes()
        return data_set.inferred()


def saved(table, name="log.csv", **options):
    if name.endswith(".parquet"):
        table.to_parquet(name)
    elif name.endswith(".jsonl"):
        table.to_json(name, orient="records", lines=True, date_format="iso")
    else:
        table.to_csv(name, **{"index": False} | options)
    return name


def config_for(path, kind=MARWILConfig, **columns):
    config = kind().offline_data(input_=path, input_read_schema=columns).debugging(seed=0)
    return config.training(model={"fcnet_hiddens": [16]}, train_batch_size=64, lr=0.02)


def description_of(path, **columns):
    return config_for(path, BCConfig, **columns).build()._trainer.policies["default_policy"].description


def steps_in(path, description=None, **columns):
    steps = read_steps(description or description_of(path, **columns), path, columns)
    rows, facts = np.arange(steps.count), steps.facts
    assert np.isin(facts[:, PREVIOUS_ROW] - rows, [-1]).sum() + (facts[1:, PREVIOUS_ROW] == -1).sum() == steps.count
    parts = steps.frames(rows, 1)[:, 0], steps.actions(rows), facts[:, [OWN_REWARD, TERMINATES]]
    return np.column_stack([*parts, facts[:, PREVIOUS_ROW] == -1]).astype(np.float32)


def before_action(table=LOG, **columns):
    table = table.copy()
    for heading, values in columns.items():
        table.insert(table.columns.get_loc("action"), heading, values)
    return table


def with_cell(heading, row, value, table=LOG):
    table = table.astype({heading: object})
    table.loc[row - 2, heading] = value
    return table


def timed(spelling):
    return LOG.assign(Time=CLOCK.dt.strftime(spelling)).iloc[SHUFFLED]


def test_the_plan_shows_what_was_inferred():
    found = inspect_log(saved(before_action(CustomerID=ROW // 6 + 7).assign(next_level=NOISE, propensity=CHANCES)))
    level = spaces.Box(-np.inf, np.inf, (1,))
    assert gymnasium_space(found.log_format.observation_space) == spaces.Dict(Level=level, Weather=spaces.Discrete(3))
    assert gymnasium_space(found.log_format.action_space) == spaces.Discrete(3)
    assert facts_of(found) == {
        "Sees": f"'Level' ({LOG.Level.min():g} to {LOG.Level.max():g}) and 'Weather' (one of 'rain', 'snow' and 'sun')",
        "Decides": "'action', a choice among 'close', 'hold' and 'open'",
        "Reward": "'reward'. Each action's probability is 'propensity'",
        "Episodes": "the rows of each 'episode', in the order of 'Time'. Nothing follows an episode's last row (if "
        "they were only cut off, set input_read_schema={'ends': 'cut'})",
        "Unused": "'CustomerID' (ids); 'next_level' (later values)",
    }


SECONDS = (CLOCK - pandas.Timestamp(0)).dt.total_seconds().astype(int)
SAME = {
    "clean": LOG,
    "newest first": LOG[::-1],
    "interleaved": LOG.iloc[np.argsort(ROW % 6, kind="stable")],
    "the day first": timed("%d/%m/%Y %H:%M"),
    "the month first": timed("%m/%d/%y %I:%M %p"),
    "with points": timed("%d.%m.%Y %H:%M:%S"),
    "with weekdays": timed("%a, %d %b %Y %H:%M:%S GMT"),
    "compact": timed("%Y%m%dT%H%M%S"),
    "milliseconds since 1970": LOG.assign(Time=SECONDS * 1000).iloc[SHUFFLED],
    "a date and a time apart": timed("%H:%M").assign(Date=CLOCK.dt.strftime("%m/%d/%Y")),
    "a step counter alone": ALONE.assign(step=ROW % 6 + 1),
    "flags and a clock, newest first": ALONE.assign(done=np.where(ROW % 6 == 5, "yes", "no"))[::-1],
    "dates too coarse to sort by": LOG.assign(Time=CLOCK.dt.date),
    "letter case and spaces": LOG.assign(action=np.where(ROW % 7, LOG.action, " " + LOG.action.str.upper())),
    "full stops and wide letters": with_cell("action", 2, f"{LOG.action[0]}.").replace("sun", "\uff53un"),
    "episodes' names": before_action(Tank=[f"T{n // 6}" for n in ROW], Batch=ROW // 6 + 100, observation_date=CLOCK),
    "percentages and money": LOG.assign(Level=LOG.Level.map("{:.1%}".format), reward=LOG.reward.map("${}".format)),
    "columns that say what followed": before_action(
        level_after=NOISE, next_weather=LOG.Weather[::-1].to_numpy(), Return=NOISE, total_reward=NOISE
    ),
    "columns that say nothing": before_action(n=ROW + 1, ticket=[f"T{n}" for n in ROW], site="A", spare="", notes="x"),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_same_steps(form):
    found = steps_in(saved(SAME[form]))
    np.testing.assert_allclose(found, EXPECTED, atol=1e-6)


@pytest.mark.parametrize("name", ["log.parquet", "log.jsonl", "log.csv"])
def test_so_does_each_kind_of_file_in_small_chunks(name, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 2000)
    table = LOG.assign(Time=CLOCK.dt.strftime("%m/%d/%Y %H:%M"))  # the first chunk has no day over 12
    if name == "log.parquet":
        table = LOG.astype({"Weather": "category"}).iloc[SHUFFLED]
    np.testing.assert_array_equal(steps_in(saved(table, name)), EXPECTED)


def test_the_user_says_how_rows_are_related():
    def ends_and_starts(table, **columns):
        return [np.flatnonzero(flags).tolist() for flags in steps_in(saved(table), **columns)[:, -2:].T]

    assert ends_and_starts(ALONE, rows="independent") == [ROW.tolist()] * 2
    assert ends_and_starts(LOG, ends="cut") == [[], ROW[::6].tolist()]
    assert ends_and_starts(ALONE[::-1], rows="One run") == [[], [0]]
    assert steps_in("log.csv", rows="one_run")[:, :6].tolist() == EXPECTED[:, :6].tolist()
    own = LOG.rename(columns={"episode": "Tank", "Time": "At", "action": "Valve", "reward": "Gain"})
    found = steps_in(saved(own[::-1]), episode="tank", time="At", action="Valve", reward="Gain")
    np.testing.assert_array_equal(found, EXPECTED)
    # Next observations show one run, and where it was interrupted.
    following = ALONE.assign(next_level=LOG.Level.shift(-1), next_weather=LOG.Weather.shift(-1))
    assert ends_and_starts(following.drop(index=100)) == [[], [0, 100]]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("action_prob", CHANCES),
        ("Probability", [f"{100 * own} %" for own in CHANCES]),
        ("propensity (%)", 100 * CHANCES),
        ("log_prob", np.log(CHANCES)),
    ],
)
def test_probabilities_however_they_are_written(heading, cells):
    path = saved(with_cell(heading, 3, "", LOG.assign(**{heading: cells})))
    found = read_steps(description_of(path), path).facts[:, PROBABILITY]
    np.testing.assert_allclose(found, np.where(ROW == 1, np.nan, CHANCES))


WHOLE = LOG.assign(action=ROW * 7 % 5 * 10)
BY_EPISODE = LOG.groupby("episode").reward
DOUBTFUL = {
    "no episodes": (ALONE, "does not say where episodes end.*'independent'.*'one_run'"),
    "a step that only counts rows": (ALONE.assign(step=ROW), "does not say where episodes end"),
    "a customer": (ALONE.assign(customer_id=ROW // 6), "as in columns={'episode': 'customer_id'}"),
    "mixed customers": (ALONE.assign(user_id=ROW % 40, done=ROW >= 200), "'user_id': it seems to name episodes"),
    "mixed patients": (before_action(ALONE, Patient=ROW % 40).assign(done=ROW >= 200), "'Patient': it seems to name"),
    "no reward": (LOG.drop(columns="reward"), "has no column 'reward'"),
    "whole numbers": (WHOLE, "whole numbers from 0 to 40 may be choices or amounts"),
    "one action": (LOG.assign(action="hold"), "every row has the same action"),
    "day or month": (LOG[:48].assign(Time=CLOCK.dt.strftime("%d/%m/%Y %H:%M")), "row 2, column 'Time'.*day or the"),
    "both": (
        with_cell("Time", 200, "02/30/2024 10:00", timed("%d/%m/%Y %H:%M").sort_index()),
        "row 200, column 'Time'",
    ),
    "no date": (with_cell("Time", 9, "soon"), "row 9, column 'Time': 'soon' is not a date"),
    "a row twice": (LOG.iloc[[*SHUFFLED, 0]], "2024-01-02 08:30:00 comes after 2024-01-02 08:30:00"),
    "a time that is no clock": (LOG.assign(Time=NOISE), "'Time': by it, the rows are not oldest first"),
    "a temperature": (before_action(T=20 + NOISE), "'T': it does not look like a count of steps"),
    "a word among numbers": (with_cell("Level", 17, "n/a"), "row 17, column 'Level': 'n/a' is not a number"),
    "a mark for a gap": (with_cell("Level", 17, -9999), "row 17, column 'Level': -9999 seems to mark"),
    "an empty category": (with_cell("Weather", 5, ""), "row 5, column 'Weather': it is empty"),
    "a slip": (with_cell("action", 31, "opne"), "row 31, column 'action': 'opne' seems to be a slip for 'open'"),
    "units": (LOG.assign(Level=LOG.Level.map("{} kg".format)), "row 2, column 'Level'.*numbers with a unit"),
    "two currencies": (with_cell("reward", 4, "€2", SAME["percentages and money"]), "row 4, column 'reward'.*€"),
    "percentages": (LOG.assign(action_prob=100 * CHANCES), "row 2, column 'action_prob'.*add % to the heading"),
    "logarithms": (LOG.assign(action_prob=np.log(CHANCES)), "row 2.*{'log_probability': 'action_prob'}"),
    "no chance": (with_cell("pscore", 8, 0, LOG.assign(pscore=CHANCES)), "row 8, column 'pscore'.*no chance"),
    "a probability of something": (before_action(probability=CHANCES), "if it is the chance with which"),
    "the reward's copy": (before_action(cents=LOG.reward * 100), "'cents': the reward follows from it"),
    "the reward's parts": (before_action(sales=LOG.reward + NOISE, cost=NOISE), "sum of 'sales' and 'cost'"),
    "a total so far": (before_action(score=BY_EPISODE.cumsum()), "'score': it is a sum of rewards"),
    "a total to come": (before_action(G=LOG[::-1].groupby("episode").reward.cumsum()), "'G': it is a sum of rewards"),
    "an episode's total": (before_action(score=BY_EPISODE.transform("sum")), "'score': it is a sum of rewards"),
    "the action's copy": (before_action(mode=LOG.action.str[0]), "'mode': it says the same as the action"),
    "the next level": (before_action(L2=np.roll(LOG.Level, -1)), "'L2': it holds what 'Level' is in the next row"),
    "after the action": (LOG.assign(demand=NOISE), "'demand': it stands after the action"),
    "an end by another name": (before_action(is_finished=ROW % 6 == 5), "{'done': 'is_finished'}"),
}


@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubt_is_named(form):
    table, message = DOUBTFUL[form]
    with pytest.raises(ConfigError, match=message):
        inspect_log(saved(table))
        steps_in("log.csv")


def test_what_was_known_before_the_action_is_kept():
    balance = BY_EPISODE.cumsum() - LOG.reward
    table = before_action(balance=balance, previous_level=np.roll(LOG.Level, 1), last_reward=np.roll(LOG.reward, 1))
    headings = [column.heading for column in inspect_log(saved(table.drop(columns="last_reward"))).log_format.observed]
    assert headings == ["Level", "Weather", "balance", "previous_level"]
    assert "'last_reward' (" in facts_of(inspect_log(saved(table), {"ignore": "balance"}))["Sees"]
    found = inspect_log(saved(LOG.assign(demand=NOISE)), {"observation": ["demand"]})
    assert "'demand' (-" in facts_of(found)["Sees"]


def trained(table, **columns):
    algorithm = config_for(saved(table), BCConfig, **columns).training(dataset_num_iters_per_learner=150).build()
    algorithm.train()
    return algorithm


RULED = LOG.assign(action=np.where(LOG.Weather == "rain", "Close", np.where(LOG.Level > 0.5, "Open", "Hold")))


def test_the_policy_takes_a_row_and_answers_in_the_logs_terms(capsys):
    trained(RULED).save("saved")
    policy = covey.load_policy("saved")
    with Path("log.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if abs(float(row["Level"]) - 0.5) > 0.1]
    assert policy.act_batch(rows) == [row["action"] for row in rows]
    assert policy.act(RULED[RULED.Weather == "rain"].iloc[0]) == "Close"
    assert policy.probabilities({"level": "90%", "weather": " SUN"}).argmax() == 2
    for row, message in (
        ({"Level": 0.2}, "the row has no 'Weather'"),
        ({"Level": 0.2, "Weather": "hail"}, "'Weather', 'hail' is none of the values.*'rain', 'snow' and 'sun'"),
        ({"Level": "0,2", "Weather": "sun"}, "'Level' must be 1 number; got '0,2'"),
        ([0.2, 1], "a row is a dict of the columns 'Level' and 'Weather'"),
    ):
        with pytest.raises(EnvError, match=message):
            policy.act(row)
    policy.act({"Level": 90, "Weather": "sun"})
    assert "'Level' is 90, but the log had only" in capsys.readouterr().err


@pytest.mark.thorough
def test_choices_and_amounts_come_back_as_logged_and_so_does_the_export():
    runtime = pytest.importorskip("onnxruntime")
    table = RULED.assign(store=ROW % 2 * 5 + 10, gear=np.where(ROW % 2, 30, 5), dose=(LOG.Level * 50).round())
    columns = {"action": "action", "choice": "gear", "amount": "dose", "category": "store"}
    trained(table, observation=["Level", "Weather"], **columns).save("saved")
    policy = covey.load_policy("saved")
    action = policy.act({"Level": 0.8, "Weather": "sun", "store": 15.0})
    assert action == {"action": "Open", "gear": 30, "dose": pytest.approx(40, abs=5)}
    assert [type(value) for value in action.values()] == [str, int, int]
    policy.export("policy.onnx")
    session = runtime.InferenceSession("policy.onnx")
    inputs = {"observation.Level": [[0.8]], "observation.Weather": ["sun"], "observation.store": [15]}
    assert [output.item() for output in session.run(None, inputs)] == list(action.values())
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, inputs | {"observation.Weather": ["hail"]})


def test_a_log_of_numbers_gives_a_policy_that_plays_the_env_too():
    numbers = {f"obs_{at}": np.roll(NOISE, at) for at in (2, 0, 3, 1)}
    trained(pandas.DataFrame(numbers).assign(action=(NOISE > 0) * 1)).save("saved")
    policy = covey.load_policy("saved")
    assert [policy.act(np.array([own, 0, 0, 0])) for own in (-1, 1)] == [0, 1]
    assert policy.act({"obs_1": 0, "obs_0": 1, "obs_2": 0, "obs_3": 0}) == 1


def test_a_resume_and_a_later_log_are_read_as_the_first_was():
    algorithm = config_for(saved(LOG)).build()
    algorithm.train()
    algorithm.save("saved")
    assert Algorithm.from_checkpoint("saved").train()["log_likelihood"] == algorithm.train()["log_likelihood"]
    description, is_kept = description_of("log.csv"), (LOG.Weather != "rain") & (LOG.action != "close")
    later = saved(LOG[is_kept].iloc[:, ::-1].rename(columns={"Level": "Height"}), "later.csv")
    found = steps_in(later, description, observation=["Weather", "Height"])
    assert found[:, :6].tolist() == EXPECTED[is_kept, :6].tolist()
    anew = config_for(saved(LOG[is_kept])).build()
    anew.restore("saved")
    anew.train()
    assert anew._trainer.policies["default_policy"].description.log_format == description.log_format
    saved(with_cell("Weather", 7, "hail"))
    with pytest.raises(ConfigError, match="row 7, column 'Weather': 'hail' is none of the values that the policy"):
        Algorithm.from_checkpoint("saved").train()


def test_flags_stand_for_columns_and_back():
    flags = ["action=Valve", "observation=a, b", 'observation="c, d"', "time=", "rows=one-run"]
    columns = parse_columns(flags)
    assert columns == {"action": "Valve", "observation": ["a", "b", "c, d"], "time": None, "rows": "one-run"}
    assert parse_columns(shlex.split(as_flags(f"columns={columns}"))[1::2]) == columns
    for flag, message in {"valve": "ROLE=HEADING", "acton=a": "--column has no 'acton'.*'action'"}.items():
        with pytest.raises(ConfigError, match=message):
            parse_columns([flag])


@pytest.mark.thorough
@pytest.mark.system
def test_fit_shows_the_plan_and_resumes(capsys):
    algorithm = IQL(data=saved(LOG.rename(columns={"action": "Valve"})), columns={"action": "valve"}, network=nn.MLP(8))
    weights = []
    for name, steps in (("whole", 4096), ("parts", 2048), ("parts", 4096)):
        run = covey.fit(
            replace(algorithm, decay=False), steps=steps, seed=0, name=name, storage_path="runs", resume=True
        )
        weights.append(np.concatenate([np.ravel(own) for own in run.policy.weights.values()]))
    np.testing.assert_array_equal(weights[0], weights[2])
    assert "'Valve', a choice among 'close', 'hold' and 'open'" in capsys.readouterr().out
    assert run.policy.act(LOG.iloc[0].to_dict()) in ("close", "hold", "open")


@pytest.mark.thorough
@pytest.mark.parametrize("rows", ["independent", "one_run"])
def test_memory_stays_flat_in_the_rows(rows, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 2**16)
    peaks = []
    for copies in (1, 15, 100):
        table = pandas.concat([ALONE] * copies)
        path = saved(table.assign(Time=pandas.date_range("2024-01-01", periods=len(table), freq="min")))
        tracemalloc.start()
        assert read_steps(description_of(path, rows=rows), path).count == len(table)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
