"""What add_policy and its like have changed since an algorithm was built. Checkpoints keep that beside the config."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from covey.common.nested import Config
from covey.common.spelled import spellings_of
from covey.compat.ray.rllib import closures
from covey.store import values
from covey.store.live_state import Memory
from covey.store.state import State
from covey.store.values import Code
from covey.trials.stored_code import find_loaded, require_loaded, without_code


@dataclass(frozen=True)
class PolicyChanges:
    added: Config = field(default_factory=dict)  # specs by name
    removed: tuple[str, ...] = ()
    options: Config = field(default_factory=dict)  # policy_mapping_fn and policies_to_train
    evaluation_mapping: Any = None

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.options or self.evaluation_mapping)

    def applied_to(self, config: Config) -> Config:
        if not self:
            return config
        group = dict(config.get("multiagent") or {}) | self.options
        policies = {name: spec for name, spec in (group.get("policies") or {}).items() if name not in self.removed}
        group["policies"] = policies | self.added
        for key in ("policies_to_train", "algorithm_config_overrides_per_module"):
            if isinstance(named := group.get(key), list | dict):
                kept = [name for name in named if name not in self.removed or name in self.added]
                group[key] = kept if isinstance(named, list) else {name: named[name] for name in kept}
        changed = dict(config) | {"multiagent": group}
        if self.evaluation_mapping:
            evaluation: Any = config.get("evaluation_config") or {}
            if hasattr(evaluation, "algo_class"):
                evaluation = evaluation._table.chosen_options(evaluation.to_dict())
            rest = {key: value for key, value in evaluation.items() if key != "multiagent"}
            changed["evaluation_config"] = rest | {"policy_mapping_fn": self.evaluation_mapping}
        return spellings_of(config).applied_to(changed)

    def stored(self, callbacks: Sequence[object]) -> State:
        functions = self.options | {"evaluation_mapping": self.evaluation_mapping}
        made = {name: data for name, function in functions.items() if (data := closures.as_data(function, callbacks))}
        state: State = values.encode(vars(self) | {"closures": made})
        return state

    @classmethod
    def from_stored(cls, stored: State, callbacks: Sequence[object] | None) -> tuple["PolicyChanges", dict[str, str]]:
        """Also what is lacking, by name. Without `callbacks`, names stand in for that, which is enough to act."""
        state = values.decode(stored, lambda code: find_loaded(code) or code)
        made = state.pop("closures")
        state = without_code(state) if callbacks is None else state
        if callbacks is not None:
            require_loaded(
                {
                    "added": state["added"],
                    **state["options"],
                    "evaluation": {"policy_mapping_fn": state["evaluation_mapping"]},
                },
                {},
            )
        functions = state["options"] | {"evaluation_mapping": state["evaluation_mapping"]}
        lacking = {}
        for name, function in functions.items() if callbacks is not None else ():
            if name in made:
                function = functions[name] = closures.from_data(made[name], callbacks or ()) or function
            if isinstance(function, Code):
                lacking[name] = (
                    f"The checkpoint's {name} was set to {function} during training. That is code, which is not "
                    "stored, so the config's own is used. To go on exactly, call algorithm.set_policy_mapping_fn "
                    "or set_is_policy_to_train again, as on_checkpoint_loaded may."
                )
        for name, spec in state["added"].items() if callbacks is not None else ():
            if isinstance(script := spec.get("policy_class"), Code):
                lacking[name] = (
                    f"The checkpoint had a policy {name!r}, which is {script}. That is code, which is not stored. Add "
                    "it again, as on_checkpoint_loaded may."
                )
        functions = {name: function for name, function in functions.items() if name not in lacking}
        added = {name: spec for name, spec in state["added"].items() if name not in lacking}
        evaluation_mapping = functions.pop("evaluation_mapping", None)
        return cls(added, state["removed"], functions, evaluation_mapping), lacking

    def without(self, options: Config) -> "PolicyChanges":
        return replace(self, options={key: value for key, value in self.options.items() if key not in options})


class CallbackMemory:
    """What callbacks have changed in themselves, such as a count of the opponents that they have added."""

    def __init__(self, callbacks: Sequence[object]) -> None:
        self._memories = [Memory(callback) for callback in callbacks]

    def save(self) -> list[State]:
        return [memory.save() for memory in self._memories]

    def load(self, saved: Sequence[State]) -> None:
        for memory, state in zip(self._memories, saved, strict=False):
            memory.load(state)

    @contextlib.contextmanager
    def setting_up(self, loaded: Sequence[State]) -> Iterator[None]:
        """Around on_algorithm_init, which must not undo what has been `loaded`."""
        with contextlib.ExitStack() as stack:
            for memory, state in itertools.zip_longest(self._memories, loaded[: len(self._memories)]):
                stack.enter_context(memory.setting_up(state))
            yield
