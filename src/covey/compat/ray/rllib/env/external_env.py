"""RLlib's base class for an env that drives its own episodes, from a thread of its own."""

import uuid
from typing import Any

from covey.common.errors import ConfigError, EnvError
from covey.compat.ray import ray_names
from covey.envs.thread_turns import ThreadTurns
from covey.envs.turns import Inbox, TurnEnv, TurnPlayer

__all__ = ["ExternalEnv"]


class ExternalEnv(TurnEnv):
    """Define `run`, which starts episodes for ever and asks for their actions. Any number may be open at once.

    Training answers whichever episode asks. `reset` and `step`, which evaluation uses, play them one after another.
    """

    def __init__(self, action_space: Any, observation_space: Any, max_concurrent: int | None = None) -> None:
        self.action_space, self.observation_space = action_space, observation_space
        # These are mangled, since all other names are the subclass's to use.
        self.__most_open = max_concurrent
        self.__turns = ThreadTurns(self.run, type(self).__name__)
        self.__player = TurnPlayer(self.open, type(self).__name__)

    def run(self) -> None:
        raise EnvError(f"{type(self).__name__} must define run(self).")

    def start_episode(self, episode_id: str | None = None, training_enabled: bool = True) -> str:
        if not training_enabled:
            raise ConfigError(
                "ExternalEnv's training_enabled=False is not supported: every episode is learned from. For the "
                "others, act with a policy from covey.load_policy."
            )
        if self.__most_open is not None and self.__turns.open_count >= self.__most_open:
            raise EnvError(f"{type(self).__name__} has max_concurrent={self.__most_open} episodes open. End one first.")
        episode_id = uuid.uuid4().hex if episode_id is None else episode_id
        self.__turns.begin(episode_id)
        return episode_id

    def get_action(self, episode_id: str, observation: Any) -> Any:
        return self.__turns.ask(episode_id, observation)

    def log_action(self, episode_id: str, observation: Any, action: Any) -> None:
        """For an action that the policy did not choose. Only algorithms that learn from replay take those."""
        if action is None:
            raise EnvError("log_action was given None as its action.")
        self.__turns.ask(episode_id, observation, action)

    def log_returns(self, episode_id: str, reward: float, info: dict[str, Any] | None = None) -> None:
        """Rewards add up until the episode's next observation."""
        self.__turns.pay(episode_id, reward, info or {})

    def end_episode(self, episode_id: str, observation: Any) -> None:
        self.__turns.terminate(episode_id, observation)

    def open(self) -> Inbox:
        self.__turns.start()
        return self.__turns

    def reset(self, *, seed: int | None = None) -> Any:
        """`run` decides how an episode begins, so the seed has no effect."""
        return self.__player.reset()

    def step(self, action: Any) -> Any:
        return self.__player.step(action)

    def close(self) -> None:
        self.__turns.close()


__getattr__ = ray_names.fallback(__name__)
