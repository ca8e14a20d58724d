"""Every example in the README and the docs runs."""

import re
from pathlib import Path

import pytest
from in_process import execute
from support import ROOT, script, write

from covey.cli.experiment_file import Flags, read_launches

README, DOCS = [ROOT / "README.md"], sorted(ROOT.glob("docs/*.md"))


def blocks(language, pages, marks=()):
    return [
        pytest.param(block, id=f"{page.name}-{number}", marks=marks)
        for page in pages
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    ]


@pytest.mark.parametrize("source", blocks("python", DOCS))
def test_a_python_example_runs(source, local_mode):
    output = execute(source)
    assert output.strip()
    assert "ERROR" not in output


@pytest.mark.parametrize("source", blocks("python", README) + blocks("python", DOCS, pytest.mark.thorough))
def test_a_python_example_runs_in_a_new_process(source):
    output = script(source)
    assert output.strip()
    assert "ERROR" not in output


@pytest.mark.parametrize("source", blocks("yaml", README + DOCS))
def test_a_yaml_example_plans(source, local_mode):
    assert read_launches(Path(write("example.yaml", source)), Flags())[0].plan.total_steps
