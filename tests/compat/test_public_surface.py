"""Every call that a release accepted is accepted still, and means the same."""

import json
from pathlib import Path

import pytest
import surface

from covey.rl import migration

POSITIONAL, NAMED = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"), ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
CORRECTED_DEFAULTS = {
    "model/post_fcnet_activation": "'auto'",  # on an MLP, relu was not RLlib's
    "multiagent": "{}",  # still empty, and scripts fill it in place
    "vf_clip_param": "None",  # CHANGELOG.md has the reasons for these three
    "normalize_advantages": "'running'",
    "actions_in_input_normalized": "None",
}
# covey auto's budget has the default None, so that steps can stand alone. Without steps, that is still 10 minutes.

every_release = pytest.mark.parametrize("version", [1, 2])


def released(version, name):
    return json.loads(Path(__file__).with_name(f"version_{version}").joinpath(f"{name}.json").read_text())


def breaks(old, new):
    """The ways in which a call that fitted the `old` parameters may not fit the `new`."""
    by_name = {name: (at, kind, default) for at, (name, kind, default) in enumerate(new)}
    for at, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in [kind for _, kind, _ in new]:
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        else:
            new_at, new_kind, new_default = by_name[name]
            if kind in POSITIONAL and (new_kind not in POSITIONAL or new_at != at):
                yield f"{name} has moved"
            if kind in NAMED and new_kind not in NAMED:
                yield f"{name} cannot be named"
            if default not in (None, new_default):
                yield f"{name} has another default"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR_") and name not in [name for name, _, _ in old]:
            yield f"{name} is new and required"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lambda a, b=1, c=2, *, d=3: None, []),
        (lambda a, c=1: None, ["b is gone"]),
        (lambda a, *, b=1: None, ["b has moved"]),
        (lambda a, /, b=2: None, ["a cannot be named", "b has another default"]),
        (lambda a, b=1, *, c: None, ["c is new and required"]),
    ],
)
def test_what_counts_as_a_break(new, expected):
    assert list(breaks(surface.parameters(lambda a, b=1: None), surface.parameters(new))) == expected


@every_release
def test_names_methods_and_signatures(version):
    old = released(version, "api")
    new = surface.api([name for name in old if "." not in name.partition(":")[2]])
    assert not old.keys() - new.keys()
    old["covey:auto"] = [
        (name, kind, "None" if name == "budget" else default) for name, kind, default in old["covey:auto"]
    ]
    assert not {name: found for name in old if old[name] is not None and (found := [*breaks(old[name], new[name])])}


@every_release
def test_commands_and_flags(version):
    new = surface.commands()
    for name, old in released(version, "commands").items():
        arguments, flags = new[name]["arguments"], new[name]["flags"]
        if name == "auto":
            old["flags"]["--budget"]["default"] = "None"
            old["arguments"][0]["required"] = False  # --data may stand in its place
        assert arguments[: len(old["arguments"])] == old["arguments"], name
        assert {flag: flags.get(flag) for flag in old["flags"]} == old["flags"], name
        added = arguments[len(old["arguments"]) :] + [flags[flag] for flag in flags.keys() - old["flags"].keys()]
        assert not any(facts["required"] for facts in added), name


@every_release
def test_options_and_their_defaults(version):
    old, new = released(version, "options") | CORRECTED_DEFAULTS, surface.options()
    assert {name: new.get(name) for name in old} == old


def test_a_stored_run_keeps_each_default_that_has_changed_since():
    defaults = surface.defaults()
    for algorithm, old in released(2, "defaults").items():
        today = defaults[algorithm]
        kept = migration.kept_defaults(algorithm, {"rules_version": 2}, {})
        changed = {name: value for name, value in old.items() if today[name] != value}
        assert changed == {name: repr(kept.get(name)) for name in changed}, algorithm
        assert kept.keys() <= today.keys(), algorithm


def test_result_keys_and_the_attributes_of_what_a_run_returns(local_mode, tmp_path):
    today = set(surface.handed_out(tmp_path))
    for version in (1, 2):
        assert not released(version, "handed_out").keys() - today
