"""The docs against the code."""

import importlib
import re

import doc_tables
import pytest
from support import ROOT

from covey.cli.experiment_file import KEYS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TABLES = doc_tables.tables()
# These are exported for the back ends and learners, and are not public.
INTERNAL = {
    "covey.array": ["Backend", "Graph", "Input", "Program", "call_torch", "hashed_uniform", "unpack_bytes"],
    "covey.nn": ["Trace", "current_trace", "tracing"],
}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def section(page, heading):
    return text_of(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if re.match(r"\| .*`", line)]


def names(text):
    return re.findall(r"`([^`]+)`", text)


@pytest.mark.parametrize(("page", "tables"), TABLES.items(), ids=TABLES)
def test_the_tables_of_options_are_up_to_date(page, tables):
    assert text_of(page) == doc_tables.with_tables(text_of(page), tables), "Run `make docs`."


def test_a_stale_table_is_replaced_and_the_text_around_it_is_kept():
    page = "| A | B |\n|---|---|\n| keep | me |\n\n## Here\n\n| A | B |\n|---|---|\n{}\n\nThe end.\n"
    stale = page.format("| old | 1 |\n| gone | 2 |")
    assert doc_tables.with_tables(stale, [("Here", [["A", "B"], ["new", "3"]])]) == page.format("| new | 3 |")


def test_the_keys_of_files_are_listed():
    assert set(KEYS) <= {
        name for row in rows(section("docs/commands.md", "Experiment files")) for name in names(" ".join(row))
    }


def test_the_public_names_are_those_listed():
    listed = {names(row[0])[0]: names(row[1]) for row in rows(text_of("docs/api.md")) if row[0].startswith("`covey")}
    assert len(listed) > 30
    for name, members in listed.items():
        module = importlib.import_module(name)
        assert all(hasattr(module, member) for member in members)
        assert sorted(members + INTERNAL.get(name, [])) == sorted(vars(module).get("__all__", members)), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", text_of(page)):
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(page.parent / target), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
            anchors += re.findall(r"^::: (.*)", text_of(page.parent / target), re.MULTILINE)  # of the reference
            assert anchor in anchors, target


def test_the_slurm_recipe_gives_srun_its_cpus():
    """From SLURM 22.05 to 23.11, srun does not inherit them from the job."""
    steps = re.findall(r"^srun .*", text_of("docs/cluster.md"), re.MULTILINE)
    assert steps
    assert all('--cpus-per-task="$SLURM_CPUS_PER_TASK"' in step for step in steps)
