"""Verdicts on algorithms and their options, from the same tables that a run checks them by."""

import ast
import functools
import inspect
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
from covey.compat.ray.scan import models
from covey.compat.ray.scan import unseen as not_seen
from covey.compat.ray.scan.dropped import is_dropped
from covey.compat.ray.scan.findings import Finding, Verdict, differs, missing, unseen
from covey.compat.ray.scan.objects import Objects, has_member
from covey.compat.ray.scan.origins import UNKNOWN
from covey.compat.ray.tune.tune import INERT_ARGUMENTS

Entries = Iterable[tuple[str, ast.expr]]
_MODELS = "model", "policy_model_config", "q_model_config"
_TYPED_GROUPS = "exploration_config", "replay_buffer_config"
_OF_SERVER = "input", "input_", "observation_space", "action_space"  # a PolicyServerInput needs these
_OPTIONS = "the algorithm's options"
_OWN_SETUP = "__init__", "setup", "get_default_config"
_OF_EXPERIMENT = {*inspect.signature(tune.run).parameters, *INERT_ARGUMENTS, "run", "env", "repeat", "trial_resources"}
# Two of these make a dict one of RLlib's configs, wherever it goes.
_TELLING = frozenset(
    ("env_config", "framework", "multiagent", "train_batch_size", "sgd_minibatch_size", "num_sgd_iter", "batch_mode")
) | {"rollout_fragment_length", "num_envs_per_worker", "observation_filter"}


class Options:
    """`algorithms` are those that a config may belong to. With none known, what any of them takes will do."""

    def __init__(self, objects: Objects) -> None:
        self._objects, self._origins = objects, objects.origins
        self._has_own_module = any(name.endswith("RLModule") for name in objects.origins.imports.values())
        self._has_own_filter = any(name.endswith(".Filter") for name in objects.origins.imports.values())
        self._has_server = any(name.endswith("PolicyServerInput") for name in objects.origins.imports.values())
        # The dicts that are known to reach an algorithm, and where each is handed over.
        self._configs: dict[Any, dict[ast.expr, Sequence[str]]] = {}
        self.launches: list[ast.Call] = []  # the calls that start training, or load what was trained

    def in_call(self, call: ast.Call) -> Iterator[Finding]:
        keywords, called = dict(self._origins.keywords(call)), self._objects.of(call.func)
        if isinstance(call.func, ast.Attribute):
            yield from self._in_method(call, call.func)
        for one in [*called, *self._bases(call.func)]:
            if _is_algorithm(one) or one in (tune.run, tune.Tuner, tune.run_experiments):
                self.launches.append(call)
            if one is tune.run_experiments:
                for experiments in call.args[:1] or _picked(keywords, "experiments"):
                    yield from self._experiments(experiments)
            elif one in (tune.run, tune.Tuner):
                yield from self._launch(call.args[:1] or _picked(keywords, "run_or_experiment", "trainable"), keywords)
            elif one is tune.Experiment:
                yield from self._launch(call.args[1:2] or _picked(keywords, "run"), keywords)
            elif one in (tune.registry.get_trainable_cls, tune.registry.get_algorithm_class, tune.with_resources):
                yield from self._launch(call.args[:1], {}, is_algorithm=one is not tune.with_resources)
            elif one is DefaultModelConfig:
                yield from self._model(keywords.items())
            elif _is_algorithm(one):
                for config in call.args[:1] or _picked(keywords, "config"):
                    yield from self._config(config, _algorithms([one]))

    def _bases(self, node: ast.expr) -> list[type]:
        """The algorithms above a class of the project's, unless it takes its config in its own way."""
        classes = [one for one in self._origins.of(node) if isinstance(one, ast.ClassDef)]
        plain = [one for one in classes if not any(getattr(part, "name", "") in _OWN_SETUP for part in one.body)]
        return [base for one in plain for base in self._objects.bases(one) if _is_algorithm(base)]

    def _experiments(self, experiments: ast.expr) -> Iterator[Finding]:
        yield from not_seen.in_options(self._objects, experiments, "the experiments")
        for _, experiment in self._origins.items(experiments):
            yield from not_seen.in_options(self._objects, experiment, "the experiments")
            entries = dict(self._origins.items(experiment))
            yield from self._launch(_picked(entries, "run"), entries)
            for name in entries.keys() - _OF_EXPERIMENT:
                yield missing(entries[name], name, "An experiment has no such key. Options go in its config.")

    def _in_method(self, call: ast.Call, method: ast.Attribute) -> Iterator[Finding]:
        if method.attr in ("build", "build_algo", "from_checkpoint", "restore") and self._objects.of(method):
            self.launches.append(call)
        configs = self._objects.instances(call, AlgorithmConfig)
        if method.attr == "callbacks" and configs:
            for name, value in self._origins.keywords(call):
                if name not in (*HOOKS, "callbacks_class"):
                    yield missing(value, name, no_such_hook(name))
        elif method.attr in ("from_dict", "update_from_dict") and configs:
            for config in call.args[:1] or [keyword.value for keyword in call.keywords]:
                yield from self._config(config, _algorithms(configs))
        elif configs and method.attr != "copy" and hasattr(AlgorithmConfig, method.attr):
            yield from self._keywords(call, _algorithms(configs))
            yield from self._disagreements(call, next(iter(_tables(_algorithms(configs)))))

    def _keywords(self, call: ast.Call, algorithms: Sequence[str]) -> Iterator[Finding]:
        yield from self._entries(self._origins.keywords(call), algorithms)
        for keyword in call.keywords:
            yield from () if keyword.arg else not_seen.in_options(self._objects, keyword.value, _OPTIONS)

    def in_update(self, call: ast.Call) -> Iterator[Finding]:
        """Call it after `in_call` has seen every call."""
        match call.func:
            case ast.Attribute(ast.Subscript(holder, ast.Constant("model")), "update"):
                if (algorithms := self._owners(holder)) is not None and call.args:
                    yield from self._model_dict(call.args[0])
                    yield from models.conflicts(self._origins, self._origins.items(call.args[0]), _tables(algorithms))
            case ast.Attribute(holder, "update") if (algorithms := self._owners(holder)) is not None:
                yield from self._keywords(call, algorithms)
                for given in call.args[:1]:
                    yield from self._options(given, algorithms)

    def in_lookup(self, node: ast.Subscript) -> Iterator[Finding]:
        """A key that is read from a config, or from a dict of defaults, and that the script does not put there."""
        key = self._origins.literal(node.slice)
        holders = self._objects.of(node.value)
        if not isinstance(key, str) or key in self._written_keys or not isinstance(node.ctx, ast.Load):
            return
        if configs := self._objects.instances(node.value, AlgorithmConfig):
            tables = _tables(_algorithms(configs))
            if not any(table.knows(key) for table in tables):
                yield missing(node, key, tables[0].no_such_option(key))
        elif holders and all(isinstance(one, dict) and not _answers(one, key) for one in holders):
            yield missing(node, key, "covey's defaults have no such key. docs/from-ray.md lists the options.")

    @functools.cached_property
    def _written_keys(self) -> set[Any]:
        keys = [key for node in self._origins.project.parents if isinstance(node, ast.Dict) for key in node.keys]
        named = {node.arg for node in self._origins.nodes if isinstance(node, ast.keyword)}
        return {key.value for key in keys if isinstance(key, ast.Constant)} | named | self._origins.stores.keys()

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
            if self.launches and is_dropped(self._origins, node):
                return
            known = [(name, value) for name, value in entries.items() if any(t.knows(name) for t in _tables(()))]
            yield from self._entries(known, ())

    def in_assignment(self, target: ast.expr, value: ast.expr) -> Iterator[Finding]:
        """Call it after `in_call` has seen every call."""
        match target:
            case ast.Attribute(holder, name) if configs := self._objects.instances(holder, AlgorithmConfig):
                yield from self._entries([(name, value)], _algorithms(configs))
            case ast.Subscript(ast.Subscript(holder, ast.Constant("model")), key) if self._owners(holder) is not None:
                entries = [(name, value) for name in self._origins.texts(key)]
                yield from self._model(entries)
                yield from models.conflicts(self._origins, entries, _tables(self._owners(holder) or ()))
            case ast.Subscript(holder, key) if (algorithms := self._owners(holder)) is not None:
                yield from self._entries(self._paired(key, value), algorithms)
                if not self._origins.is_written_out(key):
                    yield unseen(target, _OPTIONS, "Some of their names are computed at run time.")

    def _paired(self, key: ast.expr, value: ast.expr) -> Entries:
        """In a loop over a dict's items, each name goes with its own value."""
        for name in self._origins.of(key):
            if isinstance(name, ast.Constant) and isinstance(name.value, str):
                own = self._origins.project.parents.get(name)
                is_item = isinstance(own, ast.expr) and {*self._origins.of(own)} <= {*self._origins.of(value)}
                yield name.value, own if is_item and isinstance(own, ast.expr) else value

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

    def _launch(
        self, trainables: Sequence[ast.expr], keywords: dict[str, ast.expr], is_algorithm: bool = False
    ) -> Iterator[Finding]:
        algorithms, configs = [], _picked(keywords, "config", "param_space")
        is_algorithm = is_algorithm or "env" in keywords or any(map(self._is_for_algorithm, configs))
        for trainable in trainables:
            algorithms += _algorithms([*filter(_is_algorithm, self._objects.of(trainable)), *self._bases(trainable)])
            for origin in self._origins.values(trainable):
                if isinstance(origin, ast.Constant) and isinstance(text := origin.value, str):
                    if known := names.known_name(text):
                        algorithms.append(known)
                        yield Finding(trainable, text)
                    elif absent.is_other_algorithm(text):
                        yield Finding(trainable, text, Verdict.MISSING, absent.other_algorithm(text), (origin,))
                elif self._is_unknown_algorithm(origin, is_algorithm):
                    algorithms += names.ALGORITHMS
                    from_file = not_seen.unread_file(self._origins, origin)
                    yield unseen(trainable, "the algorithm", from_file or "It is chosen at run time.")
        for config in configs if algorithms else ():
            yield from self._config(config, algorithms)

    def _is_for_algorithm(self, config: ast.expr) -> bool:
        return bool(self._objects.instances(config, AlgorithmConfig)) or "env" in dict(self._origins.items(config))

    def _is_unknown_algorithm(self, origin: object, is_algorithm: bool) -> bool:
        """A trainable that is not known matters only if it may be an algorithm, since any function can be trained."""
        is_default = self._origins.command_line.is_default(origin)
        if not isinstance(origin, ast.expr | ast.arg) or isinstance(origin, ast.Lambda):
            return False
        if self._objects.of(origin) or (isinstance(origin, ast.Constant) and not is_default):
            return False
        if isinstance(origin, ast.Attribute) and origin.attr == "algo_class":
            return False  # it is that of a config, which is judged by itself
        if isinstance(origin, ast.Call) and (origin.args or self._objects.of(origin.func)):
            return bool(not_seen.unread_file(self._origins, origin))  # else it wraps a trainable
        is_a_name = self._origins.is_required(origin) or is_default
        return is_algorithm or is_a_name or bool(not_seen.unread_file(self._origins, origin))

    def _config(self, config: ast.expr, algorithms: Sequence[str]) -> Iterator[Finding]:
        for origin in self._origins.of(config):
            self._configs.setdefault(origin, {})[config] = algorithms
        return self._options(config, algorithms)

    def _options(self, config: ast.expr, algorithms: Sequence[str]) -> Iterator[Finding]:
        yield from self._entries(self._origins.items(config), algorithms)
        yield from not_seen.in_options(self._objects, config, _OPTIONS)

    def _model_dict(self, model: ast.expr) -> Iterator[Finding]:
        yield from self._model(entry for entry in self._origins.items(model) if entry[0] != "grid_search")
        yield from not_seen.in_options(self._objects, model, "the model's options")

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
            yield from self._model_dict(value)
            yield from models.conflicts(self._origins, self._origins.items(value), [table])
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
        elif key == "observation_filter" and not self._origins.is_written_out(value) and self._has_own_filter:
            yield unseen(value, name, "A Filter of your own is refused if it keeps statistics, which only a run shows.")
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
            not isinstance(one, ast.expr | ast.arg) or isinstance(one, ast.Lambda)
            for one in self._origins.values(value)
        )
        if written is UNKNOWN and not is_code:
            return unseen(
                value,
                name,
                f"Its value is computed. Anything but {group.defaults[name]!r} stops the run: {group.reason}.",
            )
        return missing(value, name, f"It is not supported: {group.reason}.")


def _is_algorithm(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Algorithm)


def _answers(defaults: dict[str, Any], key: str) -> bool:
    """It may do so for a key that it does not hold."""
    try:
        defaults[key]
    except KeyError:
        return False
    return True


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
