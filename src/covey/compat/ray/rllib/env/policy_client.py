"""RLlib's `PolicyClient`, as a client of the JSON protocol of docs/http.md."""

import dataclasses
import importlib.util
import json
import os
import time
import uuid
from typing import Any

import numpy as np

from covey.common.errors import ConfigError, CoveyError, EnvError
from covey.common.notices import notify
from covey.compat.ray import ray_names
from covey.envs.http.address import TOKEN_VARIABLE
from covey.store.values import plain

PATIENCE_SECONDS, PAUSE_SECONDS = 60.0, 0.2  # for a server that is starting or restarting


@dataclasses.dataclass
class _Episode:
    name: str | None = None  # the server's, from the first action on
    step: int = 0
    reward: float = 0.0  # since the last action
    info: dict[str, Any] = dataclasses.field(default_factory=dict)


class PolicyClient:
    """Asks a covey server for each action. It sends the token in `COVEY_HTTP_TOKEN`, if there is one."""

    def __init__(
        self, address: str, inference_mode: str = "local", update_interval: float | None = 10.0, session: Any = None
    ) -> None:
        if importlib.util.find_spec("urllib3") is None:
            raise ConfigError("PolicyClient needs urllib3. Run: pip install 'covey[http]'")
        import urllib3

        if inference_mode not in ("local", "remote"):
            raise ConfigError(f"inference_mode must be 'local' or 'remote'; got {inference_mode!r}.")
        if session is not None:
            raise ConfigError("PolicyClient's session is not supported. It keeps its connections open by itself.")
        if inference_mode == "local":
            notify("inference_mode='local' and update_interval have no effect: the server's policy takes each action.")
        self.address, self._episodes = address.rstrip("/"), dict[str, _Episode]()
        headers = {"Content-Type": "application/json"}
        if token := os.environ.get(TOKEN_VARIABLE):
            headers["Authorization"] = f"Bearer {token}"
        self._pool = urllib3.PoolManager(headers=headers, retries=False, maxsize=32)

    def start_episode(self, episode_id: str | None = None, training_enabled: bool = True) -> str:
        if not training_enabled and self._request("GET", "/")["mode"] == "training":
            raise ConfigError(
                "training_enabled=False is not supported by a server that trains. Run `covey serve` on a checkpoint, "
                "and send such episodes there."
            )
        episode_id = uuid.uuid4().hex if episode_id is None else episode_id
        if episode_id in self._episodes:
            raise ConfigError(f"The episode {episode_id!r} has already been started.")
        self._episodes[episode_id] = _Episode()
        return episode_id

    def get_action(self, episode_id: str, observation: Any) -> Any:
        episode = self._find(episode_id)
        if episode.name is None:
            answer = self._request("POST", "/start", {"observation": observation})
            episode.name = answer["episode"]
        else:
            answer = self._step(episode, observation, terminated=False)
        if answer["done"]:
            raise EnvError("The server's horizon has ended this episode. End episodes in the client, or raise horizon.")
        return _as_action(answer["action"])

    def log_returns(
        self, episode_id: str, reward: float, info: Any = None, multiagent_done_dict: dict[Any, Any] | None = None
    ) -> None:
        if multiagent_done_dict is not None or isinstance(reward, dict):
            raise ConfigError("PolicyClient does not support several agents. Give each an episode of its own.")
        episode = self._find(episode_id)
        episode.reward += float(reward)
        episode.info |= {key: value for key, value in plain(info or {}).items() if value is not None}

    def end_episode(self, episode_id: str, observation: Any) -> None:
        """As in RLlib, it counts as terminated."""
        episode = self._find(episode_id)
        del self._episodes[episode_id]
        if episode.name is not None:
            self._step(episode, observation, terminated=True)

    def log_action(self, episode_id: str, observation: Any, action: Any) -> None:
        raise ConfigError(
            "log_action is not supported, since the server takes every action. To learn from another controller's "
            "actions, give its logs as warm_start, or to BC or MARWIL."
        )

    def update_policy_weights(self) -> None:
        """There is nothing to fetch, since each action comes from the server's newest weights."""

    def _find(self, episode_id: str) -> _Episode:
        if episode_id not in self._episodes:
            raise ConfigError(f"The episode {episode_id!r} is not open. Call start_episode first.")
        return self._episodes[episode_id]

    def _step(self, episode: _Episode, observation: Any, terminated: bool) -> dict[str, Any]:
        outcome = {"observation": observation, "reward": episode.reward, "terminated": terminated, "info": episode.info}
        answer = self._request("POST", "/step", {"episode": episode.name, "step": episode.step + 1, **outcome})
        episode.step, episode.reward, episode.info = episode.step + 1, 0.0, {}
        return answer

    def _request(self, method: str, path: str, content: dict[str, Any] | None = None) -> dict[str, Any]:
        from urllib3.exceptions import NewConnectionError, ProtocolError

        body = content and json.dumps(content, default=lambda array: array.tolist())
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                response = self._pool.request(method, self.address + path, body=body)
                break
            except (NewConnectionError, ProtocolError) as error:
                if time.monotonic() > deadline:
                    raise CoveyError(f"{self.address} has not answered for {PATIENCE_SECONDS:g} s: {error}") from None
                time.sleep(PAUSE_SECONDS)
        answer: dict[str, Any] = response.json()
        if "error" in answer:
            raise CoveyError(f"{self.address} answers {answer['error']}: {answer['message']}")
        return answer


def _as_action(value: Any) -> Any:
    """Lists of numbers become arrays, as an env expects. A Tuple's parts can be indexed either way."""
    if isinstance(value, dict):
        return {key: _as_action(part) for key, part in value.items()}
    if not isinstance(value, list):
        return value
    parts = [_as_action(part) for part in value]
    kinds = {(part.shape, part.dtype) if isinstance(part, np.ndarray) else type(part) for part in parts}
    if len(kinds) > 1 or kinds & {dict, tuple}:
        return tuple(parts)
    array = np.array(parts)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


__getattr__ = ray_names.fallback(__name__)
