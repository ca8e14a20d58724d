from pathlib import Path

import av
import numpy as np
import pytest
from in_process import invoke
from support import tiny, write

PAINTER = """
import gymnasium, numpy as np

class Painter(gymnasium.Env):
    metadata = {"render_fps": 10}
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.is_blind = config.get("blind")

    def reset(self, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, self.steps == 4, False, {}

    def render(self):
        if self.render_mode == "rgb_array" and not self.is_blind:
            return np.full((33, 47, 3), (60 * self.steps, 0, 0), np.uint8)
"""


def saved(env):
    algorithm = tiny(env).build()
    try:
        return algorithm.save_to_path("saved")
    finally:
        algorithm.stop()


def frames_of(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.fixture
def painter(monkeypatch):
    monkeypatch.syspath_prepend(Path(write("painter.py", PAINTER)).absolute().parent)
    return saved("painter.Painter"), "--import", "painter", "--episodes", 2


@pytest.mark.parametrize("name", ["out/play.mp4", "play.webm", "play.gif"])
def test_the_video_has_every_frame_that_the_env_rendered(painter, name):
    assert name in invoke("eval", *painter, "--video", name)
    assert [frame[..., 0].mean() for frame in frames_of(name)] == pytest.approx([0, 60, 120, 180, 240] * 2, abs=15)


def test_a_gymnasium_id_is_made_with_rendering_on(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    invoke("eval", saved("CartPole-v1"), "--episodes", 1, "--max-steps", 5, "--video", "pole.mp4")
    assert np.shape(frames_of("pole.mp4")) == (6, 400, 600, 3)


def test_mistakes_are_named_and_leave_no_file(painter):
    assert ".mp4, .webm or .gif" in invoke("eval", *painter, "--video", "play.txt", code=1)
    assert "got None" in invoke("eval", *painter, "--env-config", "blind=true", "--video", "play.mp4", code=1)
    assert list(Path().glob("*play*")) == []
