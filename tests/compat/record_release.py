"""Writes version_N/ with a release's own code, from that version's entry in stored_scripts.SCRIPTS.
What is there must never be written again.

git worktree add RELEASE COMMIT
PYTHONPATH=RELEASE/src python tests/compat/record_release.py
"""

import json
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path
from unittest.mock import patch

socket.gethostname = lambda: "host"

import stored_code  # noqa: E402
import stored_scripts  # noqa: E402
import surface  # noqa: E402
from safetensors.numpy import save_file  # noqa: E402

import covey  # noqa: E402
from covey import tune  # noqa: E402
from covey.store.files import FORMAT_VERSION  # noqa: E402
from covey.store.trial_logs import TrialLogs  # noqa: E402

TARGET = Path(__file__).absolute().parent / f"version_{FORMAT_VERSION}"


def ctrl_c_after(results):
    add_result, left = TrialLogs.add_result, [results]

    def counting(*arguments):
        add_result(*arguments)
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGINT)

    return patch.object(TrialLogs, "add_result", counting)


def record(name, script, storage):
    folder = read = storage / name
    if name == "confirmation":
        search, read = script.run(name, storage), folder / "confirmation"
        with ctrl_c_after(4):
            search.confirm(2, 2, verbose=0)
    else:
        with ctrl_c_after(script.stored_after):
            script.run(name, storage)
    for plan in folder.rglob("plan.txt"):  # it is for people only, and names this machine's folders
        plan.unlink()
    shutil.make_archive(TARGET / name, "zip", folder)
    trials = [trial for trial in tune.ExperimentAnalysis(read).trials if "env" in trial.config]
    env = script.arguments()["config"].get("env")
    facts = {"stored": stored_scripts.outcome(read), "play": [stored_scripts.played(t.checkpoint, env) for t in trials]}

    if name == "confirmation":
        facts["verdict"] = search.confirm(2, 2, verbose=0).verdict
    else:
        script.run(name, storage, resume=True)
    arrays = {f"{at}/{k}": v for at, trial in enumerate(stored_scripts.weights(read)) for k, v in trial.items()}
    if arrays:
        save_file(arrays, TARGET / f"{name}.safetensors")
    return facts | {"finished": stored_scripts.outcome(read)}


def record_auto(storage):
    """`auto` goes by the clock, so only what it left is compared, and not where it goes on to."""
    env, rule = stored_code.Cart, stored_code.towards_goal
    found = covey.auto(env, "20s", baseline=rule, name="auto", storage_path=storage, verbose=0)
    for unread in (found.report, storage / "auto" / "plan.txt"):
        unread.unlink()
    shutil.make_archive(TARGET / "auto", "zip", storage / "auto")
    play, score = stored_scripts.played(found.checkpoint, env), found.evaluation.means["return"].value
    return {"stored": stored_scripts.outcome(storage / "auto"), "play": play, "return": score}


def write(name, entries):
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (TARGET / name).write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    TARGET.mkdir()
    covey.init(local_mode=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["COVEY_STORAGE_PATH"] = scratch
        os.chdir(scratch)
        scripts = stored_scripts.SCRIPTS[FORMAT_VERSION]
        with patch("covey.trials.stored_code._file_or_name", str):  # or the runs would name this folder
            expected = {name: record(name, script, Path(scratch)) for name, script in scripts.items()}
            write("expected.json", expected | {"auto": record_auto(Path(scratch))})
        page = Path(covey.__file__).parents[2] / "docs" / "api.md"
        write("api.json", surface.api(surface.listed_names(page.read_text(encoding="utf-8"))))
        write("commands.json", surface.commands())
        write("options.json", surface.options())
        write("defaults.json", surface.defaults())
        write("handed_out.json", dict.fromkeys(surface.handed_out(scratch)))
