"""Every example in the README and the docs runs, and the guides' examples show what their pages say."""

import dataclasses
import inspect
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from in_process import execute, invoke
from support import ROOT, script, write
from tiers import thorough

from covey.algorithms import DQN, PPO, SAC, TD3
from covey.cli.experiment_file import Flags, read_launches

# The Python blocks of each of these pages make one script.
GUIDES = TUTORIAL, FIT, OWN_MATHEMATICS = [ROOT / f"docs/{name}.md" for name in ("tutorial", "fit", "own-mathematics")]
README, DOCS = [ROOT / "README.md"], sorted(set(ROOT.glob("docs/*.md")) - set(GUIDES))
PUMP = ROOT / "examples/pump_station.py"
TOWER, PQN = ROOT / "examples/water_tower.py", ROOT / "examples/own_algorithm.py"


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def blocks(language, pages, marks=()):
    return [
        pytest.param(block, id=f"{page.name}-{number}", marks=marks)
        for page in pages
        for number, block in enumerate(blocks_of(page, language))
    ]


def outputs_of(guide, run=execute):
    """A function that gives what a block has printed, from a piece of that block's code."""
    shutil.copy(TOWER, ".")
    sys.modules.pop(TOWER.stem, None)  # another page's example may have imported the original
    sources = blocks_of(guide, "python")
    outputs = run("\nprint('<end of block>')\n".join(sources)).split("<end of block>\n")
    assert "ERROR" not in "".join(outputs)

    def printed_by(piece):
        (output,) = [output for source, output in zip(sources, outputs, strict=True) if piece in source]
        return output.strip()

    return printed_by


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)]


@pytest.mark.parametrize("source", blocks("python", DOCS))
def test_a_python_example_runs(source, local_mode, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    output = execute(source)
    assert output.strip()
    assert "ERROR" not in output


@pytest.mark.parametrize("source", blocks("python", README) + blocks("python", DOCS, pytest.mark.thorough))
def test_a_python_example_runs_in_a_new_process(source):
    for example in (TOWER, PUMP):
        shutil.copy(example, ".")
    output = script(source)
    assert output.strip()
    assert "ERROR" not in output


@pytest.mark.parametrize("source", blocks("yaml", README + DOCS + GUIDES))
def test_a_yaml_example_plans(source, local_mode):
    assert read_launches(Path(write("example.yaml", source)), Flags())[0].plan.total_steps


def with_a_short_search(source):
    """The tutorial's search and confirmation take most of its time. Barely trained, no trial would meet its limit."""
    assert "steps=20_000" in source and "<= 0.5" in source
    return execute(source.replace("steps=20_000", "steps=1_000").replace("<= 0.5", "<= 168"))


@pytest.mark.parametrize("run", [with_a_short_search, thorough(script)])
def test_the_tutorial_shows_what_it_says(run, local_mode):
    printed_by, pasted = outputs_of(TUTORIAL, run), "".join(blocks_of(TUTORIAL, "text"))
    checked = invoke(*shlex.split(blocks_of(TUTORIAL, "sh")[0])[1:])
    whole = checked + printed_by("steps=50_000") + printed_by("measures=")
    labels = set(re.findall(r"^  [A-Z]\w+ ", pasted, re.MULTILINE))
    assert len(labels) > 10
    assert not [label for label in labels if label not in whole], "Run docs/pictures/make.py."

    first, *_, last = map(numbers, printed_by("run.history[::3]").splitlines())
    assert last[1] > first[1] + 50
    assert "It beats float_switch" in printed_by("measures=") and "sum(cost)" in printed_by("measures=")
    days = printed_by("range(72)").split()
    assert all(day[:6].count("#") >= 4 and day[16:21].count("#") <= 1 for day in days)  # at night, not in the evening
    assert printed_by("tower-search").count("learning_rate=") == 6
    assert "float_switch" in printed_by("tuned.confirm") and Path(printed_by("tuned.report")).is_file()
    assert numbers(printed_by("resume=True"))[1] >= 70_000
    assert numbers(printed_by("load_policy")) == numbers(printed_by("onnxruntime")) == [1, 0]


def test_the_guide_to_fit_shows_what_it_says(local_mode):
    printed_by = outputs_of(FIT)
    assert all(text in printed_by("constraints=") for text in ("sum(cost)", "sum(dry)", "float_switch"))
    assert "MLP(" in printed_by("asha").splitlines()[-1]
    assert numbers(printed_by("good_enough"))[0] < 50_000
    assert printed_by("policy_named").endswith("Discrete(9)")
    assert "lean" in printed_by("warm_start")
    steps = numbers(printed_by("resume=True"))
    assert steps == sorted(set(steps)) and steps[-1] >= 4000
    assert printed_by("q_values").endswith("(3, 2)")


def test_the_guide_to_ones_own_mathematics_shows_what_it_says(local_mode):
    printed_by = outputs_of(OWN_MATHEMATICS)
    assert printed_by("class Gated") == "(16, 3)"
    before, after = numbers(printed_by("class PredictCost"))
    assert after < before / 2
    assert numbers(printed_by("keep_a_reserve"))[0] < 0


@pytest.mark.thorough
@pytest.mark.parametrize("guide", [FIT, OWN_MATHEMATICS], ids=lambda page: page.name)
def test_a_guide_runs_in_a_new_process(guide):
    outputs_of(guide, script)


def test_the_code_that_pages_quote_is_that_of_the_examples():
    assert blocks_of(TUTORIAL, "python")[0] == TOWER.read_text("utf-8")
    excerpts, source = blocks_of(OWN_MATHEMATICS, "py"), PQN.read_text("utf-8")  # "py" marks what cannot run alone
    assert excerpts
    for excerpt in excerpts:
        assert excerpt in source or textwrap.indent(excerpt, "    ") in source


@pytest.mark.thorough
def test_the_example_of_a_whole_algorithm_learns():
    assert float(re.search(r"It beats .*mean return is ([\d.]+)", script(PQN.read_text("utf-8")))[1]) > 400


@pytest.mark.thorough
def test_the_settings_that_are_paired_with_sb3s_exist_on_both_sides():
    import stable_baselines3

    classes = PPO, DQN, SAC, TD3
    ours = {field.name for kind in classes for field in dataclasses.fields(kind)}
    theirs = {
        name for kind in classes for name in inspect.signature(getattr(stable_baselines3, kind.__name__)).parameters
    }
    settings = (ROOT / "docs/from-sb3.md").read_text("utf-8").split("\n## Settings\n")[1].split("\n## ")[0]
    pairs = re.findall(r"^\| `(\w+)`.*\| `(\w+)`", settings, re.MULTILINE)
    assert len(pairs) > 15 and all(their in theirs and our in ours for their, our in pairs)
