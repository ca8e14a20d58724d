"""With vectorize=True, env_config means what it does for a single env."""

import contextlib

import pytest

import covey
from covey.envs import atari
from covey.envs.source import EnvContext, find_env


def made(env_id, config, vectorize, **options):
    source = find_env(env_id, config, vectorize=vectorize, **options)
    return contextlib.closing(source.make(EnvContext(config)))


@pytest.mark.parametrize(
    ("config", "frames"),
    [
        ({"frameskip": 1, "max_num_frames_per_episode": 0, "obs_type": "grayscale", "mode": None}, 4),
        pytest.param({}, 4, marks=pytest.mark.thorough),
        pytest.param({"frameskip": 2, "max_num_frames_per_episode": None}, 2, marks=pytest.mark.thorough),
    ],
)
@pytest.mark.parametrize("vectorize", [False, True])
def test_a_step_of_atari_takes_as_many_frames(config, frames, vectorize):
    with made("ALE/Pong-v5", config, vectorize) as env:
        env.reset(0)
        steps = [env.step(0) for _ in range(2)]
    assert steps[1][4]["episode_frame_number"] - steps[0][4]["episode_frame_number"] == frames
    assert not any(truncated for _, _, _, truncated, _ in steps)
    assert f"one in {frames}." in atari.summary(config)


def test_ales_vector_reports_the_games_own_score_also_without_preprocessing():
    assert atari.vector_keywords({}, {}, is_preprocessed=False)["reward_clipping"] is False
    assert atari.vector_keywords({}, {"reward_clipping": True}, is_preprocessed=False)["reward_clipping"] is True


@pytest.mark.parametrize(
    "config", [{"obs_type": "ram"}, {"frameskip": (2, 5)}, {"mode": 0}, {"difficulty": 1}, {"max_episode_steps": 50}]
)
def test_what_ales_vector_lacks_is_refused_before_an_env_is_made(config):
    with pytest.raises(covey.ConfigError, match=rf"does not offer .*{next(iter(config))}.*vectorize=False"):
        find_env("ALE/Pong-v5", config, vectorize=True)


@pytest.mark.parametrize(("limit", "length"), [(None, 500), (7, 7), (-1, 600)])
def test_max_episode_steps_means_what_it_does_to_gymnasium_make(limit, length):
    with made("CartPole-v1", {"max_episode_steps": limit}, vectorize=True) as env:
        observation, _ = env.reset(0)
        steps, has_ended = 0, False
        while not has_ended and steps < 600:
            observation, _, terminated, truncated, _ = env.step(int(observation @ [0.1, 0.5, 10, 2] > 0))
            steps, has_ended = steps + 1, terminated or truncated
    assert steps == length
