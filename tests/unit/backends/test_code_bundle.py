"""What is packed for a cluster's nodes, and what a trial hears when it misses a file there."""

import io
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from support import write

from covey.backends.cluster import code_bundle

IGNORES = {
    ".gitignore": "*.pem\n/top.txt\nbuild/\ndata/*\n!data/keep.csv\n# note\n!\nlocal_settings.py\n**/tmp/*.log\n",
    "lib/.gitignore": "out/**\n!out/keep.txt\ncache/\n!ours/\n/set/*\n!/set/a\n!**/mine/\n",
    "app/.gitignore": "credentials.json\r\n!public.pem\r\n!keys/\r\n/only_here.txt\r\n",
    "app/deep/.gitignore": "*\n!*/\n!*.py\n",
}
FILES = """
    train.py deploy.pem top.txt credentials.json build/x.py data/a.csv data/keep.csv local_settings.py private.txt
    app/top.txt app/credentials.json app/public.pem app/other.pem app/keys/id.pem app/keys/list.txt app/only_here.txt
    app/keys/only_here.txt app/build/y.py app/tmp/a.log app/tmp/a.txt app/deep/a.py app/deep/a.txt app/deep/er/b.py
    app/deep/er/b.txt app/deep/build/c.txt app/private.txt lib/out/keep.txt lib/out/a.txt lib/ours/cache/a
    lib/ours/b lib/set/a/b.txt lib/set/a/c.pem lib/set/b/c.txt lib/mine/a.pem lib/cache
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(code_bundle, "_import_folders", list)
    for name in FILES.split():
        write(name, "some")
    for name, text in IGNORES.items():
        Path(name).write_bytes(text.encode())


def sent(*arguments):
    names = zipfile.ZipFile(io.BytesIO(code_bundle.pack([], *arguments).archive)).namelist()
    return {name.removeprefix("0/") for name in names if name.startswith("0/")}


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
@pytest.mark.parametrize("folder", [".", "app"])
def test_what_git_ignores_stays_behind(folder, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    write(".git/info/exclude", "private.txt")
    monkeypatch.chdir(folder)
    by_git = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True).split()
    assert sent() == {name for name in by_git if not name.endswith(".gitignore")}


def test_a_script_inside_an_ignored_folder_is_sent_without_its_keys(monkeypatch):
    Path(".git").mkdir()
    write("build/key.pem", "some")
    monkeypatch.chdir("build")
    assert sent() == {"x.py"}


def test_rays_own_ways_to_choose(monkeypatch):
    usual = sent()
    assert usual - sent(["*.csv"]) == {"data/keep.csv"}
    write(".rayignore", "train.py\n!data/a.csv")
    assert sent() ^ usual == {"train.py", "data/a.csv"}
    monkeypatch.setenv("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
    assert sent() == set(FILES.split()) - {"train.py"}


def test_an_experiments_secrets_stay_behind_even_when_run_from_its_folder():
    for name in ("experiment.json", "secrets.json"):
        write(name, "{}")
    assert "secrets.json" not in sent()


@pytest.mark.parametrize(
    ("message", "missed"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data/a.csv'", "data/a.csv"),
        ("FileNotFoundError: data/a.csv not found.", "data/a.csv"),
        ("OSError: build/x.py not found.", "build"),
        ("ModuleNotFoundError: No module named 'local_settings'", "local_settings.py"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data/extra.csv'", None),
        ("RuntimeError: the build was not found", None),
        ("ValueError: 'top.txt' is too short", None),
    ],
)
def test_an_error_about_a_file_left_behind_gets_its_cause_and_a_fix_that_works(message, missed):
    for folder in ("app", "lib"):
        shutil.rmtree(folder)
    advice = code_bundle.missed_files(code_bundle.pack([]).left_behind, message)
    if missed is None:
        assert advice == []
        return
    (sentence,) = advice
    assert sentence.startswith(f"{Path(missed).resolve()} was not sent")
    assert str(Path(".gitignore").resolve()) in sentence
    line, _, file = sentence.partition("add the line '")[2].partition("' to ")
    Path(file.removesuffix(".")).write_text(line)
    assert any(name.startswith(missed) for name in sent())
