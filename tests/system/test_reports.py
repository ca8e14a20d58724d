"""What people watch: files per trial, and the terminal."""

import contextlib
import csv
import json
import os
import re
import subprocess
import sys
import time
import types
from pathlib import Path

import pandas
import pytest
from support import rows_of, scalars, tiny, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from toy_envs import Chatty, Toy

from covey import tune
from covey.report.table import TrialTable


def test_every_file_has_each_result_as_soon_as_it_comes(local_mode):
    seen = []

    class Reader(tune.Callback):
        def on_trial_result(self, trial, **info):
            with Path(trial.path, "progress.csv").open() as file:
                seen.append(
                    (
                        len(rows_of(trial.path)),
                        len(list(csv.DictReader(file))),
                        scalars(trial.path, "episode_reward_mean"),
                    )
                )

    trial = tune.run(
        "PPO", config=tiny(Toy, lr=tune.grid_search([0.25])), stop={"training_iteration": 2}, callbacks=[Reader()]
    ).trials[0]
    assert seen == [(1, 1, [(128, 5)]), (2, 2, [(128, 5), (256, 5)])]
    assert json.loads(Path(trial.path, "params.json").read_text()) == rows_of(trial.path)[0]["config"]
    events = EventAccumulator(trial.path).Reload()
    assert events.Scalars("ray/tune/info/learner/default_policy/learner_stats/cur_lr")[0].value == 0.25
    assert "ray/tune/pid" not in events.Tags()["scalars"]
    histogram = events.Histograms("ray/tune/hist_stats/episode_lengths")[-1].histogram_value
    assert (histogram.num, histogram.sum, sum(histogram.bucket)) == (50, 250, 50)
    (content,) = events.PluginTagToContent("hparams").values()
    assert metadata.parse_session_start_info_plugin_data(content).hparams["lr"].number_value == 0.25


def test_late_columns_are_kept_and_text_stays_text_in_a_spreadsheet(local_mode):
    def objective(config):
        tune.report({"a": -1.5, "text": 'two\nlines, "quoted"'})
        tune.report({"a": float("nan"), "late": {"b": 2}, "text": "=HYPERLINK(1)", "@key": "é"})
        tune.report({"a": 1e300})

    trial = tune.run(objective).trials[0]
    with Path(trial.path, "progress.csv").open(encoding="utf-8", newline="") as file:
        rows = [(row["a"], row["late/b"], row["text"], row["'@key"]) for row in csv.DictReader(file)]
    assert rows == [
        ("-1.5", "", 'two\nlines, "quoted"', ""),
        ("nan", "2", "'=HYPERLINK(1)", "é"),
        ("1e+300", "", "", ""),
    ]
    assert scalars(trial.path, "a") == [(1, -1.5)]


def test_piped_tables_show_progress_time_left_and_what_a_trial_waits_for(capsys):
    def slow(config):
        for step in range(5):
            time.sleep(0.15)
            tune.report(loss=step)

    reporter = tune.CLIReporter(max_report_frequency=0.1)
    tune.run(slow, num_samples=3, stop={"training_iteration": 5}, progress_reporter=reporter)
    output = capsys.readouterr().out
    assert re.search(r"RUNNING .* #+\.+ +\d+%, [\d.]+ s left", output)
    assert re.search(r"PENDING +waits for 1 CPU", output)
    assert re.search(r"about [\d.]+ s left", output)
    assert "\x1b" not in output


def test_a_long_table_keeps_the_best(local_mode, capsys):
    reporter = tune.CLIReporter(max_progress_rows=3, sort_by_metric=True, parameter_columns={"x": "the x"})
    tune.run(
        lambda c: {"y": c["x"]},
        config={"x": tune.grid_search(range(30))},
        metric="y",
        mode="max",
        progress_reporter=reporter,
    )
    table = capsys.readouterr().out.split("the x")[-1].splitlines()
    assert [line.split()[2] for line in table[1:4]] == ["29", "28", "27"]
    assert table[4].strip() == "and 27 more trials"


def test_verbose_0_is_silent(local_mode, capsys):
    tune.run(lambda config: 1, verbose=0)
    assert capsys.readouterr() == ("", "")


def test_the_summary_names_the_bottleneck_and_its_load_line_runs(local_mode, capsys):
    tune.run("PPO", config=tiny("toy_envs.Slow"), stop={"training_iteration": 2})
    output = capsys.readouterr().out
    assert "The bottleneck is the env" in output
    assert eval(re.search(r"Load +(.*)", output)[1], {"covey": sys.modules["covey"], "observation": [0, 0]}) in (0, 1)


def test_a_chatty_env_is_capped_in_the_terminal_and_on_disk(capsys):
    trial = tune.run("PPO", config=tiny(Chatty, train_batch_size=2000), stop={"training_iteration": 2}).trials[0]
    output = capsys.readouterr().out
    assert len(output) < 10_000
    assert f"the rest is in {Path(trial.path, 'output.log')}" in output
    assert 500_000 < sum(path.stat().st_size for path in Path(trial.path).glob("output*.log")) < 1_100_000


def test_each_trials_output_goes_to_its_own_log():
    def talk(config):
        print("from Python", config["n"])
        os.write(2, f"from C {config['n']}".encode())

    for trial in tune.run(talk, config={"n": tune.grid_search(range(6))}).trials:
        assert Path(trial.path, "output.log").read_text() == "from Python {n}\nfrom C {n}".format(**trial.config)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_live_table_in_which_users_text_stays_text():
    import pty

    write(
        "live.py",
        """
        import time
        from covey import tune

        def objective(config):
            print("[blink]printed\\x1b]0;title\\x07")
            time.sleep(0.6)
            raise ValueError("[/oops] :smile:")

        tune.Tuner(objective, param_space={"[red]": tune.grid_search(["[/bold]"])}).fit()
        """,
    )
    ours, theirs = pty.openpty()
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    with subprocess.Popen([sys.executable, "live.py"], stdout=theirs, stderr=theirs, env=environ) as process:
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:  # Linux ends it with EIO
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0
    assert output.count(b"RUNNING") > 1
    assert b"\x1b[2K" in output, "the table is redrawn in place"
    assert b"\x1b]0;" not in output
    for text in (b"[red]", b"[/bold]", b"[blink]printed", b"[/oops] :smile:"):
        assert text in output


def test_a_notebook_gets_one_table_that_is_updated(monkeypatch, local_mode):
    shown = []
    handle = types.SimpleNamespace(update=lambda bundle, raw: shown.append(("update", bundle["text/plain"])))
    display = types.SimpleNamespace(display=lambda bundle, **_: shown.append(("new", bundle["text/plain"])) or handle)
    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell, display=display))
    tune.run(lambda config: 1)
    assert [kind for kind, _ in shown] == ["new"] + ["update"] * (len(shown) - 1)
    assert "TERMINATED" in shown[-1][1]


def test_a_table_fits_a_narrow_terminal_and_keeps_what_matters():
    headings = ["trial", "status", "lr", "iter", "time (s)", "steps", "reward", ""]
    row = ["527d8_00001", "RUNNING", "0.0001", "27", "2.004", "55,296", "151.7", "##...... 28%, 4.6 s left"]
    table = TrialTable(headings, [row], ["RUNNING"], "")
    assert table.lines()[1].split() == " ".join(row).split()
    assert table.lines(80)[1] == "  00001  RUNNING  0.0001    27  55,296   151.7  ##...... 28%, 4.6 s left"
    assert max(map(len, table.lines(40))) == 40


def test_bulky_data_in_a_config_is_not_repeated_on_every_line(local_mode):
    env_config = {"prices": list(range(20_000)), "frame": pandas.DataFrame({"a": range(9)})}
    trial = tune.run("PPO", config=tiny(Toy, env_config=env_config), stop={"training_iteration": 2}).trials[0]
    assert Path(trial.path, "result.json").stat().st_size < 20_000
    assert json.loads(Path(trial.path, "params.json").read_text())["env_config"]["prices"][-1] == 19_999
