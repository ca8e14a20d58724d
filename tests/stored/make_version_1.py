"""How version_1/ was made, with the release that introduced that format. For a new format, adapt a copy."""

import json
import socket
from pathlib import Path

import numpy as np

socket.gethostname = lambda: "host"

import covey  # noqa: E402
from covey import tune  # noqa: E402

HERE = Path(__file__).parent


class Interrupt(tune.Callback):
    def on_trial_start(self, trial, **info):
        self.is_last = trial.trial_id.endswith("1")

    def on_trial_result(self, **info):
        if self.is_last:
            raise InterruptedError


covey.init(local_mode=True)
config = {
    "env": "CartPole-v1",
    "seed": 0,
    "lr": tune.grid_search([0.01, 0.03]),
    "gamma": tune.uniform(0.9, 1),
    "num_workers": 1,
    "train_batch_size": 100,
    "sgd_minibatch_size": 50,
    "observation_filter": "MeanStdFilter",
    "normalize_rewards": True,
    "evaluation_interval": 1,
    "evaluation_duration": 1,
    "model": {"fcnet_hiddens": (4,)},
}
try:
    tune.run(
        "PPO",
        "version_1",
        config=config,
        storage_path=HERE,
        stop={"training_iteration": 2},
        checkpoint_freq=1,
        callbacks=[Interrupt()],
    )
except InterruptedError:
    (HERE / "version_1" / "plan.txt").unlink()  # it is for people only, and names this machine's folders

observations, expected = np.random.default_rng(0).normal(0, 0.3, (8, 4)).round(3).tolist(), []
for result in tune.Tuner.restore(HERE / "version_1").get_results():
    policy = covey.load_policy(result.checkpoint)
    expected.append(
        {
            "parameters": result.evaluated_params,
            "rewards": result.metrics_dataframe["episode_reward_mean"].tolist(),
            "checkpoints": [Path(checkpoint).name for checkpoint, _ in result.best_checkpoints],
            "observations": observations,
            "actions": list(map(int, policy.act_batch(observations))),
            "values": list(map(policy.value, observations)),
        }
    )
(HERE / "version_1.expected.json").write_text(json.dumps(expected) + "\n")
