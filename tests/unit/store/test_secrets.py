"""A secret in a config reaches the env, and otherwise only one file that its owner alone can read."""

import json
import os
import shutil
from pathlib import Path

import gymnasium
import pytest
from in_process import invoke
from support import IS_WINDOWS, TINY

import covey
from covey import tune
from covey.common import secrets
from covey.store import values

KEY, PASSWORD = "sk-made-up-0123456789", "p%40ss-made-up"
ENV_CONFIG = {"api_key": KEY, "database": f"postgresql://me:{PASSWORD}@db.invalid/prices"}

pytestmark = pytest.mark.usefixtures("local_mode")


def forget():
    """As a new process would."""
    for known in (secrets._shown, secrets._fragments, secrets._short, values.secrets_by_id):
        known.clear()


@pytest.fixture(autouse=True)
def forgetful():
    yield
    forget()


class Plant(gymnasium.Wrapper):
    given = None

    def __init__(self, config):
        super().__init__(gymnasium.make("CartPole-v1"))
        Plant.given = dict(config)


def run(env_config=ENV_CONFIG, iterations=1, **options):
    config = TINY | {"env": Plant, "env_config": env_config}
    return tune.run("PPO", config=config, name="e", stop={"training_iteration": iterations}, **options)


def files_with(*texts):
    paths = [path for path in Path("results").rglob("*") if path.is_file()]
    return [path.as_posix() for path in paths if any(text.encode() in path.read_bytes() for text in texts)]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"apiKey": "abcd"}, {"apiKey": "<secret>"}),
        ({"DB_PASSWORD": 123456}, {"DB_PASSWORD": "<secret>"}),
        ({"credentials": {"user": "mine", "id": 7}}, {"credentials": {"user": "<secret>", "id": 7}}),
        ({"headers": {"X-Api-Key": "abcd"}}, {"headers": {"X-Api-Key": "<secret>"}}),
        ({"url": "redis://:a@b/c@host:6379/0"}, {"url": "redis://:<secret>@host:6379/0"}),
        ({"url": "https://host/q?city=Oslo&appkey=abcd&n=1"}, {"url": "https://host/q?city=Oslo&appkey=<secret>&n=1"}),
        ({"odbc": "Server=x;Uid=me;Pwd=abcd;"}, {"odbc": "Server=x;Uid=me;Pwd=<secret>;"}),
        ({"header": "Bearer abc.def"}, {"header": "Bearer <secret>"}),
        ({"command": ["sim", "--token", "abcd"]}, {"command": ["sim", "--token", "<secret>"]}),
    ],
    ids=str,
)
def test_what_is_masked(given, shown):
    secrets.note(given)
    assert values.plain(given) == shown
    assert values.decode(json.loads(json.dumps(values.encode(given)))) == given


def test_a_short_word_is_a_secret_only_in_its_place():
    secrets.note(given := {"env_config": {"auth": "none"}, "normalize_advantages": "none"})
    assert values.plain(given) == {"env_config": {"auth": "<secret>"}, "normalize_advantages": "none"}


def test_what_is_not():
    given = {"action_mask_key": "legal", "max_tokens": 4096, "eos_token": "</s>", "token": "X", "secret_word": "crane"}
    given |= {"url": "http://host:8080/a@b", "git": "ssh://git@host/repo", "author": "somebody", "tokenizer": "bytes"}
    secrets.note(given)
    assert values.plain(given) == given


def test_only_one_private_file_has_them(capsys):
    other = "sk-another-made-up-key"
    run(ENV_CONFIG | {"api_key": tune.grid_search([KEY, other])}).confirm(1, 2)
    forget()
    shown = capsys.readouterr().out + invoke("status", "results/e") + invoke("report", "results/e")
    shown += invoke("eval", "results/e", "--episodes", 2, "--baseline", "random")
    assert Plant.given["database"] == ENV_CONFIG["database"]
    assert "<secret>" in shown
    assert not any(secret in shown for secret in (KEY, other, PASSWORD))
    assert files_with(KEY, other, PASSWORD) == ["results/e/secrets.json"]
    assert IS_WINDOWS or not Path("results/e/secrets.json").stat().st_mode & 0o077


def test_an_error_that_quotes_one_is_masked(capsys):
    def connect(config):
        raise OSError(f"cannot reach {config['database']} as p@ss-made-up")

    with pytest.raises(covey.TuneError) as caught:
        tune.run(connect, config=ENV_CONFIG, name="e")
    said = str(caught.value) + "".join(capsys.readouterr())
    assert "me:<secret>@db.invalid/prices as <secret>" in said
    assert "made-up" not in said
    assert files_with("made-up") == ["results/e/secrets.json"]


def test_a_resume_takes_them_from_that_file_or_from_the_script():
    run(verbose=0)
    forget()
    tune.Tuner.restore("results/e", stop={"training_iteration": 2}, verbose=0).fit()
    assert Plant.given == ENV_CONFIG

    forget()
    Path("results/e/secrets.json").unlink()
    with pytest.raises(covey.ConfigError, match=r"in the place of a secret.*secrets\.json"):
        tune.Tuner.restore("results/e", stop={"training_iteration": 3}, verbose=0).fit()
    renewed = ENV_CONFIG | {"api_key": "sk-renewed-made-up-key"}
    assert run(renewed, 3, resume=True, verbose=0).best_result["training_iteration"] == 3
    assert Plant.given == renewed
    with pytest.raises(covey.ConfigError, match="differs"):
        run(renewed | {"database": f"postgresql://me:{PASSWORD}@db.invalid/other"}, 4, resume=True, verbose=0)


def test_a_checkpoint_that_is_shipped_acts_and_asks_for_them_to_train():
    shutil.copytree(run(verbose=0).best_checkpoint, "shipped")
    forget()
    assert covey.load_policy("shipped").act([0, 0, 0, 0]) in (0, 1)
    algorithm = covey.PPO.from_checkpoint("shipped")
    with pytest.raises(covey.ConfigError, match="in the place of a secret"):
        algorithm.train()
    covey.evaluate("shipped", episodes=1, env_config=ENV_CONFIG | {"api_key": "sk-of-the-recipient"})
    assert Plant.given["api_key"] == "sk-of-the-recipient"
    covey.PPO.from_checkpoint("shipped", env_config=ENV_CONFIG).train()
    assert Plant.given == ENV_CONFIG


def test_an_algorithm_outside_a_run_stores_none():
    algorithm = covey.PPO(TINY | {"env": Plant, "env_config": ENV_CONFIG})
    assert algorithm.train()["config"]["env_config"] == ENV_CONFIG
    assert os.fspath(algorithm.save()).startswith(str(Path("results").absolute()))
    assert not files_with(KEY, PASSWORD)


def test_a_masked_config_is_refused_rather_than_run():
    params = json.loads(Path(run(verbose=0).best_logdir, "params.json").read_text())
    with pytest.raises(covey.ConfigError, match="env_config/api_key is '<secret>'"):
        covey.PPO(params | {"env": Plant})
