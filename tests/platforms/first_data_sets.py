"""Learns from each kind of data set in a fresh install, after `covey record` has written `logs`."""

import json
import os
from pathlib import Path

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

from covey import MARWILConfig

os.environ["MINARI_DATASETS_PATH"] = str(Path("minari").absolute())
env = gymnasium.make("CartPole-v1")
ends = {"terminations": [False, True], "truncations": [False, False]}
episode = EpisodeBuffer(observations=np.zeros((3, 4), np.float32), actions=np.array([0, 1]), rewards=[1.0, 1.0], **ends)
minari.create_dataset_from_buffers(
    "pole-v0", [episode], observation_space=env.observation_space, action_space=env.action_space
)
Path("log.csv").write_text("episode;obs;action;reward\n1;[0 0 0 0];1;0,5\n", encoding="utf-16")
batch = {"type": "SampleBatch", "eps_id": [1], "obs": [[0, 0, 0, 0]], "actions": [1], "rewards": [1]}
Path("log.json").write_text(json.dumps(batch), encoding="utf-8")

for data in ("logs", "pole-v0", "log.csv", "log.json"):
    result = MARWILConfig().environment("CartPole-v1").offline_data(input_=data).build().train()
    assert np.isfinite(result["log_likelihood"]), data
