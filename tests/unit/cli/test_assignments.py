"""Flags of the form KEY=VALUE."""

import pytest

from covey import ConfigError
from covey.cli.options import assignments


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[30,1500]", [30, 1500]),
        ("[[1, 2.5], [a, '007'], []]", [[1, 2.5], ["a", "007"], []]),
        ("{size: 5, hard: True, map: None}", {"size": 5, "hard": True, "map": None}),
        ('{"size":5}', {"size": 5}),
        ("'01234'", "01234"),
        (r'"C:\new\data"', r"C:\new\data"),
        ("1e3", 1000.0),
        ("False", False),
        ("http://host/a?b=1&c=2", "http://host/a?b=1&c=2"),
        ("a #1: b", "a #1: b"),
    ],
)
def test_a_value_is_read_as_in_a_file(text, value):
    assert repr(assignments("--env-config", [f"key={text}"])) == repr({"key": value})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["bounds=[30,"], "bounds: .*brackets"),
        (["bounds=(30,1500)"], "looks like a list"),
        (["bounds=30,1500"], "has a comma.*a list in brackets"),
        (["shape={size:5}"], "size:5 has no value"),
        (["zip=01234"], "may be text or a number.*A shell removes"),
        (["countries=[SE, NO]"], "NO may be text"),
        (["size=5,hard=true"], "also seems to set hard"),
        (["size=5", "size=6"], "sets size twice"),
        (["size"], "takes KEY=VALUE"),
    ],
)
def test_a_value_that_could_mean_two_things_is_refused(given, message):
    with pytest.raises(ConfigError, match=f"^--env-config .*{message}"):
        assignments("--env-config", given)


def test_a_stop_rule_that_counts_takes_no_point_for_thousands():
    assert assignments("--stop", ["timesteps_total=2e5", "score=1.125"]) == {"timesteps_total": 2e5, "score": 1.125}
    with pytest.raises(ConfigError, match=r"200\.000 may mean 200 or 200000"):
        assignments("--stop", ["timesteps_total=200.000"])
