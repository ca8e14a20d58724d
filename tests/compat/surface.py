"""The public surface of the covey that is imported, as plain data."""

import dataclasses
import importlib
import inspect
import re
import typing

import stored_scripts

import covey
from covey import tune
from covey.common.nested import flatten

# Users get these from covey, and docs/api.md calls their constructors internal.
HANDED_OUT = ("Policy", "Result", "Trial", "ResultGrid", "Confirmation", "BaseEnv", "RolloutWorker")
HANDED_OUT += ("Episode", "MultiAgentEpisode", "SingleAgentEpisode")
INTERNAL_METHODS = ("judge", "explain", "rungs", "arguments", "add_step", "extras", "around")
SPECIAL_METHODS = ("__call__", "__getitem__", "__setitem__", "__iter__", "__len__", "__contains__", "__fspath__")


def listed_names(api_page):
    rows = re.findall(r"^\| `(covey[\w.]*)` \| (.*) \|$", api_page, re.MULTILINE)
    return [f"{module}:{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)]


def parameters(function):
    """[name, kind, default], where the default is None if there is none."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a cached property, or an exception class
        return None
    return [
        [p.name, p.kind.name, None if p.default is p.empty else re.sub(r" at 0x\w+", "", repr(p.default))]
        for p in found
        if p.name != "self"
    ]


def members(cls):
    inherited = {name for base in cls.__mro__ if base.__module__ == "builtins" for name in vars(base)}
    names = [name for name in dir(cls) if not name.startswith("_") or name in SPECIAL_METHODS]
    names = [name for name in names if hasattr(cls, name)]  # dir also lists those of Ray's that are refused
    names += [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return {
        name: parameters(getattr(cls, name)) if inspect.isroutine(getattr(cls, name, None)) else None
        for name in sorted(set(names) - inherited - set(INTERNAL_METHODS))
    }


def api(names):
    """The parameters of each name and of each of its members, or None for what is not called."""
    found = {}
    for name in names:
        module, _, attribute = name.partition(":")
        value = getattr(importlib.import_module(module), attribute)
        found[name] = parameters(value) if callable(value) and attribute not in HANDED_OUT else None
        if inspect.isclass(value):
            found |= {f"{name}.{member}": signature for member, signature in members(value).items()}
    return found


def commands():
    """For each command, its arguments in order and its flags, with what they take."""
    import typer.main

    from covey.cli.main import app

    group, found = typer.main.get_command(app), {}
    for name, command in {"": group, **group.commands}.items():
        found[name] = {"arguments": [], "flags": {}}
        for p in command.params:
            facts = {"required": p.required, "repeats": p.multiple, "default": repr(p.default)}
            if p.param_type_name == "argument":
                found[name]["arguments"].append(facts)
            else:
                found[name]["flags"] |= dict.fromkeys(p.opts, facts | {"takes_value": not p.is_flag})
    return found


def options():
    """Every name that a config or an experiment file takes. For a config, with its default."""
    from covey.cli.experiment_file import KEYS
    from covey.rllib.algorithms.ppo import OPTIONS
    from covey.rllib.options import OF_AGENTS, OF_HARNESS, OF_MODELS

    config = covey.PPOConfig()
    names = [*OPTIONS.keys, *OPTIONS.all_inert, *OPTIONS.all_refused, *OF_AGENTS, *OF_HARNESS, *OF_MODELS]
    defaults = {name: repr(config[name]) for name in names if OPTIONS.keys.get(name) != "model"}
    return defaults | {f"model/{k}": repr(v) for k, v in config.model.items()} | {f"file/{key}": "" for key in KEYS}


def defaults():
    """Of each algorithm, by slash path."""
    from covey.rllib.names import ALGORITHMS, config_class

    return {name: {k: repr(v) for k, v in flatten(config_class(name)().to_dict()).items()} for name in ALGORITHMS}


def handed_out(storage):
    """The keys of a result, and the attributes of the objects that a run gives back."""
    config = stored_scripts.ppo(evaluation_interval=1, evaluation_duration=1, lr=tune.grid_search([0.1, 0.2]))["config"]
    tuner = tune.Tuner(
        "PPO", param_space=config, run_config=tune.RunConfig(storage_path=storage, stop={"training_iteration": 1})
    )
    results = tuner.fit()
    confirmation = results.confirm(1, 2, verbose=0)
    objects = {
        "Confirmation": confirmation,
        "Leader": confirmation.best,
        "Estimate": confirmation.best.score,
        "Policy": covey.load_policy(results[0].checkpoint),
        "Checkpoint": results[0].checkpoint,
        "ExperimentAnalysis": tune.ExperimentAnalysis(results.experiment_path),
        "workers": config.update_from_dict({"lr": 0.1}).build().workers,
    }
    names = [f"result/{key}" for key in flatten(results[0].metrics, skip="config")]
    names += [f"{kind}.{name}" for kind, value in objects.items() for name in dir(value) if not name.startswith("_")]
    names += [f"Plan.{n}" for n in ("trials", "at_once", "total_steps", "folder") if hasattr(tuner.plan(), n)]
    return sorted(names + [f"AutoResult.{field.name}" for field in dataclasses.fields(_auto_result())])


def _auto_result():
    annotation = inspect.signature(covey.auto).return_annotation
    return (typing.get_args(annotation) or [annotation])[0]  # that for an env
