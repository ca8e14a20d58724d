"""Verdicts on algorithms and their options, from the same tables that a run checks them by."""

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from covey.common.errors import ConfigError
from covey.compat.ray import tune
from covey.compat.ray.rllib import absent, names, options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.callbacks.callbacks import HOOKS, no_such_hook
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from covey.compat.ray.rllib.models.options import RAYS_DEFAULTS
from covey.compat.ray.rllib.option_table import (
    MODEL_INERT,
    MODEL_KEYS,
    MODEL_REFUSED,
    OptionTable,
    disagreement,
    is_set,
)
from covey.compat.ray.rllib.options import Unsupported
from covey.compat.ray.rllib.validation import settings_from
from covey.compat.ray.scan.findings import Finding, Verdict, differs, missing
from covey.compat.ray.scan.objects import Objects, has_member
from covey.compat.ray.scan.origins import UNKNOWN

Entries = Iterable[tuple[str, ast.expr]]
_MODELS = "model", "policy_model_config", "q_model_config"
_TYPED_GROUPS = "exploration_config", "replay_buffer_config"
_OF_SERVER = "input", "input_", "observation_space", "action_space"  # a PolicyServerInput needs these
# Two of these make a dict one of RLlib's configs, wherever it goes.
_TELLING = frozenset(
    ("env_config", "framework", "multiagent", "train_batch_size", "sgd_minibatch_size", "num_sgd_iter", "batch_mode")
) | {"rollout_fragment_length", "num_envs_per_worker", "observation_filter"}


class Options:
    """`algorithms` are those that a config may belong to. With none known, what any of them takes will do."""

    def __init__(self, objects: Objects) -> None:
        self._objects, self._origins = objects, objects.origins
        self._has_own_module = any(name.endswith("RLModule") for name in objects.origins.imports.values())
        self._has_server = any(name.endswith("PolicyServerInput") for name in objects.origins.imports.values())
        # The dicts that are known to reach an algorithm, and where each is handed over.
        self._configs: dict[Any, dict[ast.expr, Sequence[str]]] = {}

    def in_call(self, call: ast.Call) -> Iterator[Finding]:
        keywords, called = dict(self._origins.keywords(call)), self._objects.of(call.func)
        if isinstance(call.func, ast.Attribute):
            yield from self._in_method(call, call.func)
        for one in called:
            if one in (tune.run, tune.Tuner):
                yield from self._launch(call.args[:1] or _picked(keywords, "run_or_experiment", "trainable"), keywords)
            elif one is tune.Experiment:
                yield from self._launch(call.args[1:2] or _picked(keywords, "run"), keywords)
            elif one in (tune.registry.get_trainable_cls, tune.registry.get_algorithm_class, tune.with_resources):
                yield from self._launch(call.args[:1], {})
            elif one is DefaultModelConfig:
                yield from self._model(keywords.items())
            elif isinstance(one, type) and issubclass(one, Algorithm):
                for config in call.args[:1] or _picked(keywords, "config"):
                    yield from self._config(config, _algorithms([one]))

    def _in_method(self, call: ast.Call, method: ast.Attribute) -> Iterator[Finding]:
        configs = self._objects.instances(call, AlgorithmConfig)
        if method.attr == "callbacks" and configs:
            for name, value in self._origins.keywords(call):
                if name not in (*HOOKS, "callbacks_class"):
                    yield missing(value, name, no_such_hook(name))
        elif method.attr in ("from_dict", "update_from_dict") and configs:
            for config in call.args[:1] or [keyword.value for keyword in call.keywords]:
                yield from self._config(config, _algorithms(configs))
        elif configs and method.attr != "copy" and hasattr(AlgorithmConfig, method.attr):
            yield from self._entries(self._origins.keywords(call), _algorithms(configs))
            yield from self._disagreements(call, next(iter(_tables(_algorithms(configs)))))

    def _disagreements(self, call: ast.Call, table: OptionTable) -> Iterator[Finding]:
        """Between this call and the earlier ones of its chain."""
        earlier: ast.expr = call
        while isinstance(earlier, ast.Call) and isinstance(earlier.func, ast.Attribute):
            for (name, value), (other, given) in itertools.product(*map(self._origins.keywords, (call, earlier))):
                if name != other and (key := table.keys.get(name)) and key == table.keys.get(other):
                    new, old = self._origins.literal(value), self._origins.literal(given)
                    if UNKNOWN not in (new, old) and new != old and not table.merges(key):
                        yield missing(value, name, str(disagreement(other, old, name, new)))
            earlier = earlier.func.value

    def in_dict(self, node: ast.Dict) -> Iterator[Finding]:
        """Call it after `in_call` has seen every call."""
        entries = dict(self._origins.items(node))
        if "run" in entries and entries.keys() & {"config", "env", "stop"}:
            yield from self._launch([entries["run"]], entries)
        elif node not in self._configs and self._objects.uses_rllib and len(_TELLING & entries.keys()) > 1:
            known = [(name, value) for name, value in entries.items() if any(t.knows(name) for t in _tables(()))]
            yield from self._entries(known, ())

    def in_assignment(self, target: ast.expr, value: ast.expr) -> Iterator[Finding]:
        """Call it after `in_call` has seen every call."""
        match target:
            case ast.Attribute(holder, name) if configs := self._objects.instances(holder, AlgorithmConfig):
                yield from self._entries([(name, value)], _algorithms(configs))
            case ast.Subscript(ast.Subscript(holder, ast.Constant("model")), key) if self._owners(holder) is not None:
                yield from self._model((name, value) for name in self._origins.texts(key))
            case ast.Subscript(holder, key) if (algorithms := self._owners(holder)) is not None:
                yield from self._entries([(name, value) for name in self._origins.texts(key)], algorithms)

    def in_attribute(self, node: ast.Attribute) -> Iterator[Finding]:
        configs = self._objects.instances(node.value, AlgorithmConfig)
        if configs and isinstance(node.ctx, ast.Load) and not has_member(AlgorithmConfig, node.attr):
            found = _best(self._entry(table, node.attr, node) for table in _tables(_algorithms(configs)))
            if not any(table.knows(node.attr) for table in _tables(_algorithms(configs))):
                yield from found

    def _owners(self, config: ast.expr) -> Sequence[str] | None:
        if configs := self._objects.instances(config, AlgorithmConfig):
            return _algorithms(configs)
        uses = next((self._configs[one] for one in self._origins.of(config) if one in self._configs), None)
        if uses is None:
            return None
        # One variable may hold another algorithm's config in each branch. Its use in the same branch counts.
        branches = self._branches(config)
        return uses[max(reversed(uses), key=lambda use: len(branches & self._branches(use)))]

    def _branches(self, node: ast.AST) -> set[tuple[ast.If, bool]]:
        """Each `if` around it, and whether it is in the `else`."""
        steps = itertools.pairwise((node, *self._origins.project.ancestors(node)))
        return {(above, below in above.orelse) for below, above in steps if isinstance(above, ast.If)}

    def _launch(self, trainables: Sequence[ast.expr], keywords: dict[str, ast.expr]) -> Iterator[Finding]:
        algorithms = []
        for trainable in trainables:
            algorithms += _algorithms(
                [one for one in self._objects.of(trainable) if isinstance(one, type) and issubclass(one, Algorithm)]
            )
            for text in self._origins.texts(trainable):
                if known := names.known_name(text):
                    algorithms.append(known)
                    yield Finding(trainable, text)
                elif absent.is_other_algorithm(text):
                    yield missing(trainable, text, absent.other_algorithm(text))
        for config in _picked(keywords, "config", "param_space") if algorithms else ():
            yield from self._config(config, algorithms)

    def _config(self, config: ast.expr, algorithms: Sequence[str]) -> Iterator[Finding]:
        for origin in self._origins.of(config):
            self._configs.setdefault(origin, {})[config] = algorithms
        return self._entries(self._origins.items(config), algorithms)

    def _entries(self, entries: Entries, algorithms: Sequence[str]) -> Iterator[Finding]:
        for name, value in entries:
            yield from _best(self._entry(table, name, value) for table in _tables(algorithms))

    def _entry(self, table: OptionTable, name: str, value: ast.expr) -> Iterator[Finding]:
        try:
            key = table.key_of(name)
        except ConfigError as error:
            yield Finding(value, name) if name in self._origins.popped_keys else missing(value, name, str(error))
            return
        if key in table.all_inert or key in table.all_refused:
            yield self._unsupported(name, value, table.all_inert.get(key), table.all_refused.get(key))
            return
        yield Finding(value, name)
        if key in _MODELS:
            yield from self._model(self._origins.items(value))
        elif key == "multiagent":
            inner = [entry for entry in self._origins.items(value) if entry[0] not in options.OF_AGENTS]
            yield from self._entries(inner, [table.spec.name])
        elif key == "evaluation_config":
            yield from self._entries(self._origins.items(value), [table.spec.name])
        elif key in _TYPED_GROUPS:
            written = {inner: self._origins.literal(item) for inner, item in self._origins.items(value)}
            try:
                known = {inner: item for inner, item in written.items() if item is not UNKNOWN}
                settings_from(
                    table, {"env": "CartPole-v1", key: known if "type" in known or "type" not in written else {}}
                )
            except ConfigError as error:
                yield missing(value, name, str(error))
        elif key == "framework" and any(text.startswith("tf") for text in self._origins.texts(value)):
            yield differs(value, name, "covey runs no TensorFlow: the built-in networks run on its own learner.")

    def _model(self, entries: Entries) -> Iterator[Finding]:
        for name, value in entries:
            if name in MODEL_INERT or name in MODEL_REFUSED:
                yield self._unsupported(name, value, MODEL_INERT.get(name), MODEL_REFUSED.get(name))
            elif name in (*MODEL_KEYS, *RAYS_DEFAULTS, *options.MODEL_SPELLINGS, "custom_options"):
                yield Finding(value, name)
            elif not self._has_own_module:  # which takes any key
                yield missing(value, name, "The model has no such option. Your own go in custom_model_config.")

    def _unsupported(
        self, name: str, value: ast.expr, inert: Unsupported | None, refused: Unsupported | None
    ) -> Finding:
        group, written = inert or refused, self._origins.literal(value)
        assert group
        if written is not UNKNOWN and not is_set(group, name, written):
            return Finding(value, name)
        if self._has_server and name in _OF_SERVER and written is UNKNOWN:
            return Finding(value, name)
        if inert:
            return differs(value, name, f"It has no effect: {group.reason}.")
        is_code = any(
            not isinstance(one, ast.expr | ast.arg) or isinstance(one, ast.Lambda) for one in self._origins.of(value)
        )
        if written is UNKNOWN and not is_code:
            return differs(value, name, f"Anything but {group.defaults[name]!r} stops the run: {group.reason}.")
        return missing(value, name, f"It is not supported: {group.reason}.")


def _picked(keywords: dict[str, ast.expr], *wanted: str) -> list[ast.expr]:
    return [keywords[name] for name in wanted if name in keywords]


def _algorithms(classes: Iterable[Any]) -> list[str]:
    each = (names.ALGORITHMS if cls in (Algorithm, AlgorithmConfig) else [cls._algorithm_name] for cls in classes)
    return [name for own in each for name in own]


def _tables(algorithms: Sequence[str]) -> list[OptionTable]:
    return [names.options_of(name) for name in dict.fromkeys(algorithms or names.ALGORITHMS)]


def _best(each: Iterable[Iterator[Finding]]) -> list[Finding]:
    """Of the findings under each algorithm, those with the mildest verdict."""
    return min(map(list, each), key=lambda own: max(list(Verdict).index(found.verdict) for found in own))
