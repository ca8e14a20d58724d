"""The docs against the code."""

import importlib
import re
from pathlib import Path

import pytest
from support import ROOT, script, write

from covey import runtime
from covey.cli.experiment_file import KEYS, Flags, read_launches
from covey.rllib import options
from covey.rllib.names import ALGORITHMS, options_of
from covey.tune import progress_reporter, tune

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def section(page, heading):
    return text_of(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if re.match(r"\| .*`", line)]


def names(text):
    return re.findall(r"`([^`]+)`", text)


def test_the_supported_options_are_listed_with_their_defaults_and_spellings():
    listed, defaults = rows(section("docs/from-ray.md", "Options")), options_of("PPO").default_config()
    model = defaults.pop("model")
    expected = [
        ([key], repr(defaults[key]) if key in defaults else "see below", list(others))
        for keys in (*options.SUPPORTED.values(), *options_of("PPO").supported.values())
        for key, others in keys.items()
    ]
    assert [(names(row[1]), row[2], names(row[3])) for row in listed if len(row) == 4] == expected
    assert [row for row in listed if len(row) == 2] == [[f"`{key}`", repr(value)] for key, value in model.items()]


@pytest.mark.parametrize("algorithm", ["DQN", "SAC", "TD3", "DDPG"])
def test_the_off_policy_options_are_listed_where_they_differ_from_those_of_ppo(algorithm):
    column, table = ALGORITHMS.index(algorithm), options_of(algorithm)
    listed = {names(row[0])[0]: row for row in rows(section("docs/off-policy.md", "Options")) if len(row) == 6}
    shared = {key for keys in options.SUPPORTED.values() for key in keys}
    defaults, of_ppo = table.default_config(), options_of("PPO").default_config()
    assert {key for key in defaults if key not in shared or defaults[key] != of_ppo[key]} - {"model"} <= listed.keys()
    for key, row in listed.items():
        assert row[column] == (repr(defaults[key]) if key in defaults else "-") or row[column] == "see below", key
    for keys in table.supported.values():
        assert {key: tuple(names(listed[key][5])) for key in keys} == keys


@pytest.mark.parametrize(
    ("page", "heading", "algorithms", "like"),
    [
        ("algorithms", "Options", ["APPO", "IMPALA", "A2C", "A3C", "PG"], "PPO"),
        ("algorithms", "Learning while sampling", ["APEX"], "DQN"),
        ("offline", "BC and MARWIL", ["BC", "MARWIL"], "PPO"),
    ],
)
def test_the_other_algorithms_defaults_are_listed(page, heading, algorithms, like):
    defaults, usual = [options_of(name).default_config() for name in algorithms], options_of(like).default_config()
    differing = {key for own in defaults for key in own if key not in usual or own[key] != usual[key]}
    assert {names(key)[0]: cells for key, *cells in rows(section(f"docs/{page}.md", heading))} == {
        key: [repr(own[key]) if key in own else "-" for own in defaults]
        for key in differing - {"model", "replay_buffer_config", "exploration_config"}
    }


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("heading", "kind", "shared"),
    [
        ("Options with no effect", "inert", options.INERT + options.MODEL_INERT),
        ("Options that are refused", "refused", options.REFUSED + options.MODEL_REFUSED),
    ],
)
def test_the_unsupported_options_are_listed_with_their_reasons(heading, kind, shared, algorithm):
    listed = [
        (names(cell), reason)
        for cell, reason in rows(section("docs/from-ray.md", heading))
        if cell.startswith("`") or algorithm in cell.partition(":")[0].split(", ")
    ]
    groups = shared + getattr(options_of(algorithm), kind)
    assert sorted(listed) == sorted((list(group.defaults), group.reason) for group in groups)


def test_the_arguments_without_effect_and_the_keys_of_files_are_listed():
    inert = [*tune.INERT_ARGUMENTS, *runtime.INERT_ARGUMENTS, *progress_reporter.INERT_ARGUMENTS]
    assert names(section("docs/from-ray.md", "Arguments with no effect")) == inert
    assert set(KEYS) <= {
        name for row in rows(section("docs/commands.md", "Experiment files")) for name in names(" ".join(row))
    }


def test_the_public_names_are_those_listed():
    listed = {names(row[0])[0]: names(row[1]) for row in rows(text_of("docs/api.md")) if row[0].startswith("`covey")}
    assert len(listed) > 30
    for name, members in listed.items():
        module = importlib.import_module(name)
        assert all(hasattr(module, member) for member in members)
        assert sorted(members) == sorted(vars(module).get("__all__", members)), name


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL))
    ]


@pytest.mark.parametrize("source", blocks("python"))
def test_every_python_example_runs(source):
    output = script(source)
    assert output.strip()
    assert "ERROR" not in output


@pytest.mark.parametrize("source", blocks("yaml"))
def test_every_yaml_example_plans(source):
    assert read_launches(Path(write("example.yaml", source)), Flags())[0].plan.total_steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", text_of(page)):
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(page.parent / target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings], target


def test_the_slurm_recipe_gives_srun_its_cpus():
    """From SLURM 22.05 to 23.11, srun does not inherit them from the job."""
    steps = re.findall(r"^srun .*", text_of("docs/cluster.md"), re.MULTILINE)
    assert steps
    assert all('--cpus-per-task="$SLURM_CPUS_PER_TASK"' in step for step in steps)
