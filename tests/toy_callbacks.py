"""Callbacks as users would write them."""

from covey.rllib.algorithms.callbacks import DefaultCallbacks


class OldStyle(DefaultCallbacks):
    def on_episode_start(self, *, worker, base_env, policies, episode, env_index, **kwargs):
        episode.user_data["times"] = []

    def on_episode_step(self, *, episode, base_env, env_index):
        assert base_env.get_sub_environments()[env_index].t == episode.length
        episode.user_data["times"].append(episode.last_info_for()["t"])

    def on_episode_end(self, *, episode, worker, **kwargs):
        episode.custom_metrics |= {"sum": sum(episode.user_data["times"]), "worker": worker.worker_index}
        episode.hist_data["times"] = episode.user_data["times"]

    def on_train_result(self, *, algorithm, result, **kwargs):
        result["doubled"] = 2 * algorithm.iteration
