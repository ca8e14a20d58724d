"""A batch as a dict of columns, and the columns' names."""

from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.compat.ray import ray_names
from covey.compat.ray.lacking import LackingKeyError

HOW_TO_CHANGE = "To change a column, assign to it in the hook itself, as in postprocessed_batch['rewards'] = ..."


class Columns:
    OBS = CUR_OBS = "obs"
    NEXT_OBS = "new_obs"
    ACTIONS, ACTIONS_FOR_ENV, PREV_ACTIONS = "actions", "actions_for_env", "prev_actions"
    REWARDS, PREV_REWARDS, INTRINSIC_REWARDS = "rewards", "prev_rewards", "intrinsic_rewards"
    TERMINATEDS, TRUNCATEDS, DONES, INFOS = "terminateds", "truncateds", "dones", "infos"
    EPS_ID, ENV_ID, UNROLL_ID, T = "eps_id", "env_id", "unroll_id", "t"
    AGENT_ID, AGENT_INDEX, MODULE_ID = "agent_id", "agent_index", "module_id"
    SEQ_LENS, LOSS_MASK, EMBEDDINGS = "seq_lens", "loss_mask", "embeddings"
    STATE_IN, STATE_OUT, NEXT_STATE_IN, NEXT_STATE_OUT = "state_in", "state_out", "next_state_in", "next_state_out"
    ACTION_DIST, ACTION_DIST_INPUTS = "action_dist", "action_dist_inputs"
    ACTION_PROB, ACTION_LOGP = "action_prob", "action_logp"
    VF_PREDS, VALUES_BOOTSTRAPPED, VALUE_TARGETS = "vf_preds", "values_bootstrapped", "value_targets"
    ADVANTAGES, RETURNS_TO_GO = "advantages", "returns_to_go"


class SampleBatch(dict[str, Any], Columns):
    """As in RLlib, its length is that of a column."""

    is_training = False

    @property
    def count(self) -> int:
        column: Any = next(iter(self.values()), ())
        while isinstance(column, dict):
            column = next(iter(column.values()))
        return len(column)

    def __len__(self) -> int:
        return self.count

    def __bool__(self) -> bool:
        return True

    env_steps = agent_steps = __len__

    def set_training(self, training: bool = True) -> None:
        self.is_training = training

    def copy(self, shallow: bool = True) -> "SampleBatch":
        twin = SampleBatch(self)
        twin.is_training = self.is_training
        return twin

    def __missing__(self, key: str) -> Any:
        if key == "is_training":
            return self.is_training
        raise LackingKeyError(f"This batch has no {key!r}. It has {listed(map(repr, self), most=12)}.")


class ReadOnlyBatch(SampleBatch):
    """A copy for a callback that seemed only to read. A change to it would not reach training, so that is refused."""

    def __setitem__(self, key: str, value: Any) -> None:
        raise ConfigError(f"The batch's {key!r} cannot be set here. {HOW_TO_CHANGE}")


__getattr__ = ray_names.fallback(__name__)
