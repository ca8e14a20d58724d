"""Ignored files on a real cluster."""

import re
from pathlib import Path

import pytest
from ray_cluster import on_a_cluster
from support import write

import covey
from covey import tune

pytestmark = on_a_cluster


@pytest.mark.thorough
def test_a_trial_that_misses_an_ignored_file_hears_why_and_the_fix_works(three_nodes, capsys):
    def read(config):
        return {"price": float(Path("prices.csv").read_text()), "has_notes": Path("notes.txt").exists()}

    for name, text in {".gitignore": "*.csv", "prices.csv": "7", "notes.txt": "private"}.items():
        write(name, text)
    covey.init(three_nodes.address, runtime_env={"excludes": ["notes.txt"]})
    (result,) = tune.Tuner(read).fit()
    assert "prices.csv was not sent to the nodes" in str(result.error)
    assert "add the line '!/prices.csv'" in str(result.error)
    # The checkout's own ignored folders, such as a built site, may be listed after these.
    assert re.search("ignored: notes.txt(,| and) prices.csv", " ".join(capsys.readouterr().out.split()))
    write(".rayignore", "!/prices.csv")
    (result,) = tune.Tuner(read).fit()
    assert (result.metrics["price"], result.metrics["has_notes"]) == (7, False)
