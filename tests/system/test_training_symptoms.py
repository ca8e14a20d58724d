import html
import json
import re
import shutil
from pathlib import Path

import pytest
from in_process import invoke
from support import script, write
from toy_symptoms import Corridor, Follow, Market

import covey
from covey import nn, search, tune
from covey.algorithms import PPO
from covey.diagnosis.symptom import Symptom
from covey.evaluation import examining
from covey.evaluation.diagnosing import diagnose_winner
from covey.report.symptoms import FILE, symptom_lines
from covey.store.experiment import StoredExperiment

STEPS = 10_000
JUMP = [(0, 0.01), (6000, 0.01), (6500, 3.0)]  # a learning rate that wrecks what it has built


def fit(env, env_config=None, settings=None, **arguments):
    ppo = PPO(**{"network": nn.MLP(16), "batch_steps": 512, "epochs": 2, "learning_rate": 0.01} | (settings or {}))
    return covey.fit(ppo, env, env_config=env_config, **{"steps": STEPS, "seed": 1, "verbose": 0} | arguments)


def names(holder):
    return [symptom.name for symptom in holder.symptoms]


@pytest.fixture
def no_examination(monkeypatch):
    monkeypatch.setattr(examining, "examined", lambda *arguments: pytest.fail("The env was made again."))


@pytest.mark.parametrize(
    ("env", "env_config", "steps"),
    [
        (Market, {}, STEPS),
        (Follow, {"is_bang_bang": True}, STEPS),  # at its bounds, rightly
        (Corridor, {}, STEPS),  # one action is the way, and equal returns leave the critic nothing to explain
        (Follow, {"is_deaf": True}, 2000),  # too short to be judged
    ],
)
@pytest.mark.usefixtures("local_mode", "no_examination")
def test_a_healthy_or_tiny_run_has_no_symptom_and_makes_no_further_env(env, env_config, steps):
    run = fit(env, env_config, steps=steps)
    assert not run.symptoms and not (run.path / FILE).exists()
    assert not run.evaluate(episodes=10).symptoms


def test_a_policy_that_learns_to_do_nothing_is_named_although_its_return_rose(local_mode):
    run = fit(Market, {"fee": 2})
    assert run.history[-1].mean_return > run.history[0].mean_return + 10
    assert names(run) == names(run.evaluate(episodes=2)) == ["one action"]
    assert "it chose 0 in all of" in run.symptoms[0].evidence
    assert not covey.evaluate(run.path, episodes=2, explore=True).symptoms


def test_a_critic_that_drowns_in_luck_is_named(local_mode):
    assert names(fit(Follow, {"luck": 100})) == ["useless critic"]


def test_a_collapse_reaches_the_summary_the_report_and_eval_once_each(local_mode, capsys):
    run = fit(Follow, settings={"learning_rate": JUMP}, verbose=1)
    assert names(run) == names(covey.load_run(run.path)) == ["collapse", "at bounds"]
    steps, peak = re.search(r"step (\S+) had a mean return of (\S+),", run.symptoms[0].evidence).groups()
    assert float(peak) >= max(one.mean_return for one in run.history) and 5000 < int(steps.replace(",", "")) < 7500
    assert abs(run.policy.act([0.3])[0]) == 1

    summary = capsys.readouterr().out
    assert "Symptom  The policy sits at its bounds" in invoke("eval", run.path, "--baseline", "random", "--episodes", 3)
    page = html.unescape(run.report().read_text())
    for text in summary, page:
        assert text.count("collapsed after a peak") == text.count("sits at its bounds") == 1
        assert text.index(run.symptoms[0].advice) < text.index(run.symptoms[1].evidence)


def test_greedy_play_that_loops_is_named_in_training_and_in_an_evaluation(local_mode):
    run = fit(Corridor, {"is_twisted": True}, evaluate_every=STEPS, evaluation_episodes=5)
    for found in run, run.evaluate(episodes=5):
        assert "its mean return is -60 over 5 episodes" in found.symptoms[names(found).index("greedy gap")].evidence
    assert "greedy gap" not in names(covey.evaluate(run.path, episodes=5, explore=True))


def test_evaluation_data_that_training_never_saw_is_named_by_its_field(local_mode):
    run = fit(Market, eval_env_config={"level": 14}, evaluate_every=STEPS, evaluation_episodes=5)
    assert names(run) == ["unfamiliar data"]  # and neither the greedy actions nor their sameness is blamed
    assert re.search(r"\['price'\]\[0\] is around 1[34].* a mean of (9\.9|10).* of 0\.58", run.symptoms[0].evidence)
    assert "noise" not in run.symptoms[0].evidence
    assert not run.evaluate(episodes=3, env_config={"level": 10.3}).symptoms
    (symptom,) = run.evaluate(episodes=3, env_config={"level": 10, "season": 2}).symptoms
    assert "observation['season'] has a value that it never had in training, such as 2" in symptom.evidence


@pytest.mark.thorough
def test_an_env_that_ignores_its_actions_is_named_by_a_search_in_other_processes():
    rates = {"learning_rate": search.grid([0.01, 0.001])}
    assert names(fit(Follow, {"is_deaf": True}, rates)) == ["actions change nothing"]


@pytest.mark.thorough
def test_a_network_from_the_users_script_is_played_in_the_other_process():
    output = script("""
        import covey
        from covey import array, nn
        from toy_symptoms import Follow

        class Net(nn.Module):
            def __init__(self, inputs):
                self.layer = nn.Dense(inputs, 16)

            def __call__(self, x):
                return array.tanh(self.layer(x))

        covey.fit(covey.algorithms.PPO(network=Net, learning_rate=1.0), Follow, steps=10_000, seed=1)
    """)
    assert "sits at its bounds" in output and "could not be examined" not in output


def test_tune_and_its_command_name_symptoms(local_mode, capsys):
    config = {"env": Follow, "env_config": {"is_deaf": True}, "num_workers": 0, "num_envs_per_worker": 8, "seed": 1}
    config |= {"num_sgd_iter": 1, "model": {"fcnet_hiddens": [8]}}
    tune.run("PPO", config=config, stop={"timesteps_total": STEPS})
    experiment = {"algorithm": "PPO", "env": "toy_symptoms:Follow", "env_config": {"is_deaf": True}, "steps": STEPS}
    for output in capsys.readouterr().out, invoke("tune", write("deaf.yaml", json.dumps(experiment))):
        assert "Symptom  Played again from the same seeds with other actions" in output


class Scarce(Follow):
    """It cannot be made once training has saved its weights."""

    def __init__(self):
        if any(Path("results").rglob("checkpoint_*")):
            raise RuntimeError("<no licence is left>")
        super().__init__(is_deaf=True)


def test_a_failure_in_the_examination_is_told_and_does_not_fail_the_run(local_mode, capsys):
    run = fit(Scarce, verbose=1)
    assert re.search("Note +The env could not be examined for symptoms.*no licence", capsys.readouterr().out)
    assert run.policy.act([0.0]).shape == (1,)


def test_symptoms_do_not_outlast_further_training(local_mode):
    settings = {"learning_rate": [(0, 0.0), (11_000, 0.0), (11_001, 0.01)], "decay": False}
    (habit, *_) = fit(Follow, settings=settings, name="late").symptoms
    assert habit.name == "one action" and "raise the learning rate" in habit.advice
    assert not names(fit(Follow, settings=settings, name="late", resume=True, steps=16_000))


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, ["hidden state"]), ({"frames": 2, "normalize_observations": False}, ["field out of scale"])],
)
def test_a_winner_is_diagnosed_from_what_is_known_already(local_mode, no_examination, settings, kept, monkeypatch):
    monkeypatch.setattr("covey.evaluation.diagnoser.Diagnoser.on_end", lambda self: None)
    run = fit(Follow, settings=settings | {"learning_rate": JUMP})
    evaluation = covey.evaluate(shutil.copytree(run.checkpoint, "copy"), episodes=3)
    assert "at bounds" not in names(evaluation)  # without its history, that may be bang-bang control
    (trial,) = StoredExperiment(run.path).trials.values()
    given = [Symptom(name, f"Of {name}.", "Mend it.") for name in ("field out of scale", "hidden state")]
    found = diagnose_winner(run.path, list(trial.history()), evaluation, given)
    assert found == run.symptoms == evaluation.symptoms
    assert names(run) == [*kept, "collapse", "at bounds"]
    assert symptom_lines(found)[:2] == [("Symptom", f"Of {kept[0]}."), ("Next", "Mend it.")]
