"""An algorithm's checkpoint as it is stored. The names here are the format, whatever the classes call their fields."""

import dataclasses
import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey import nn
from covey.common import secrets
from covey.common.errors import ConfigError
from covey.common.wording import listed, suggestion
from covey.envs.correction import Correction, Rule, find_rule
from covey.envs.images import Image
from covey.envs.lists import Pointer, RowList
from covey.envs.source import is_users_code
from covey.rl.migration import migrated
from covey.rl.policy import custom_model as custom_models
from covey.rl.policy import resizing
from covey.rl.policy.body import AttentionShape, Body, Convolution, SetShape
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Exploration, Head
from covey.rl.policy.log_format import LogFormat
from covey.rl.policy.policy import Policy
from covey.rl.with_torch import require_torch
from covey.store import values
from covey.store.checkpoints import locate_checkpoint, read_manifest
from covey.store.files import DamagedError
from covey.store.secrets_file import load_secrets
from covey.store.state import ARRAYS, STATE, State, read_state

# In the state of an imported checkpoint and of those that go on from it: the settings that its weights need.
KEPT_NETWORK = "kept_network"

_AROUND = (
    *("observation_space", "action_space", "filters_observations", "observation_clip", "action_mask_key"),
    *("normalize_actions", "clip_actions"),
)
_OF_AGENTS = "state_size", "mask_in_info"
_BODY = (
    *("hidden", "activation", "conv_activation", "post_hidden", "post_activation", "frames"),
    *("sees_action", "sees_reward", "images_first", "is_custom"),
)
_HEAD = (
    "kind",
    "log_std_range",
    "free_log_std",
    "shares_body",
    "hidden",
    "is_dueling",
    "atoms",
    "value_range",
    "is_noisy",
)
_HEAD_SWITCHES = "has_value_unit", "has_value_centre", "has_state_value"  # off where they are not stored
_IMAGE = "path", "shape", "is_bytes", "highest"
_CORRECTION = "rule_name", "scale"
_SETS = "width", "attention", "heads"
_ATTENTION = "window", "layers", "heads"
_LIST = "path", "rows", "is_sequence", "mask"
_POINTER = "choice", "list_index", "before", "after"
_CONVOLUTION = "channels", "kernel", "stride", "is_padded"
_EXPLORATION = "random_share", "temperature", "noise_decay", "noise_step", "noise_gain"


@dataclass(frozen=True)
class Stored:
    folder: Path
    manifest: dict[str, Any]
    state: State  # in today's form

    def description(self, policy: str) -> PolicyDescription:
        return read_description(self.state["policies"][policy]["description"])

    @property
    def seats(self) -> dict[str, dict[str, int]]:
        """By policy: the steps that it has played for each agent. Empty for a Gymnasium env."""
        seats: dict[str, dict[str, int]] = self.state.get("seats", {})
        return seats

    def policy_name(self, wanted: Any) -> str:
        """Without one that is wanted: the exported one, the only one, or the only one that was being trained."""
        names = list(self.state["policies"])
        if wanted is None:
            wanted = self.manifest.get("exported_policy")
        if wanted is None and len(found := self.state.get("trained") or names) == 1:
            return str(found[0])
        if wanted is not None and str(wanted) in names:
            return str(wanted)
        what = f"has no policy {wanted!r}.{suggestion(wanted, names)}"
        if wanted is None:
            what = "has several policies. Choose one with policy_id=, or --policy on the command line."
        elif str(wanted) in self.state.get("scripts", ()):
            what = f"does not hold {wanted!r}, which is code."
        raise ConfigError(f"This checkpoint {what} It holds {listed(map(repr, names))}.")


def _written(thing: object, names: tuple[str, ...]) -> State:
    return {name: getattr(thing, name) for name in names}


def _read(data: State, names: tuple[str, ...]) -> State:
    return {name: _as_tuples(data[name]) for name in names}


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _written_body(body: Body) -> State:
    return _written(body, _BODY) | {
        "images": [_written(image, (*_IMAGE, "categories")) for image in body.images],
        "convolutions": [[_written(layer, _CONVOLUTION) for layer in own] for own in body.convolutions],
        "lstm_cells": body.memory_size,
        "memory_cell": body.memory_cell,
        "attention": body.attention and _written(body.attention, _ATTENTION),
        "layer_norm": body.layer_norm,
        "batch_norm": body.batch_norm,
        "sets": body.sets and _written(body.sets, _SETS),
        "network": values.encode(body.network),
        "custom": values.encode(body.custom),
        "custom_config": values.encode(body.custom_config),
    }


def _read_body(data: State) -> Body:
    """A custom model comes back as its name alone."""
    return Body(
        **_read(data, _BODY),
        images=tuple(Image(**_read(image, _IMAGE), categories=image.get("categories", 0)) for image in data["images"]),
        convolutions=tuple(tuple(Convolution(**_read(c, _CONVOLUTION)) for c in own) for own in data["convolutions"]),
        memory_size=data["lstm_cells"],
        memory_cell=data.get("memory_cell", "lstm"),
        attention=AttentionShape(**_read(data["attention"], _ATTENTION)) if data.get("attention") else None,
        layer_norm=data.get("layer_norm", False),
        batch_norm=data.get("batch_norm", False),
        sets=SetShape(**_read(data["sets"], _SETS)) if data.get("sets") else None,
        has_network=bool(data.get("network")),
        network=values.decode(data.get("network")),
        custom=values.decode(data["custom"]),
        custom_config=values.decode(data["custom_config"]),
    )


def policy_facts(description: PolicyDescription, exploration: Exploration) -> State:
    parts = {
        "body": _written_body(description.body),
        "head": _written(description.head, (*_HEAD, *_HEAD_SWITCHES, "gap_factor")),
        "critics": list(map(_written_body, description.critics)),
        "lists": [_written(own, _LIST) for own in description.lists],
        "pointers": [_written(pointer, _POINTER) for pointer in description.pointers],
        "whole_space": description.whole_space,
        "texts": description.texts,
    }
    if description.correction:
        parts["correction"] = _written(description.correction, _CORRECTION)
    if description.log_format:
        parts["log_format"] = description.log_format.stored()
    return {
        "description": _written(description, _AROUND + _OF_AGENTS) | parts,
        "exploration": _written(exploration, _EXPLORATION),
    }


def read_description(data: State) -> PolicyDescription:
    return PolicyDescription(
        **_read(data, _AROUND + _OF_AGENTS),
        body=_read_body(data["body"]),
        head=Head(
            **_read(data["head"], _HEAD),
            **{name: data["head"].get(name, False) for name in _HEAD_SWITCHES},
            gap_factor=data["head"].get("gap_factor", 1.0),
        ),
        critics=tuple(map(_read_body, data["critics"])),
        lists=tuple(RowList(**_read(own, _LIST)) for own in data.get("lists", ())),
        pointers=tuple(Pointer(**_read(pointer, _POINTER)) for pointer in data.get("pointers", ())),
        whole_space=data.get("whole_space"),
        texts=_as_tuples(data.get("texts", ())),
        correction=Correction(**_read(data["correction"], _CORRECTION)) if "correction" in data else None,
        log_format=LogFormat.from_stored(data["log_format"]) if "log_format" in data else None,
    )


def read_trainer_state(folder: Path) -> State:
    from covey.store.shapes import require_shape

    state = read_state(folder)
    try:
        state = migrated(state)
        require_shape("algorithm", state, folder / STATE)
        for policy in state["policies"].values():
            read_description(policy["description"]).new_encoder()
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedError(f"{folder / STATE} is damaged: it is not as covey writes it ({error!r}).") from None
    return state


def read_checkpoint(checkpoint: str | os.PathLike[str]) -> Stored:
    """The segments of a replay buffer are neither read nor checked."""
    folder = locate_checkpoint(checkpoint, holding=STATE)
    manifest = read_manifest(folder, skip_segments=True)
    if not manifest["sha256"].keys() >= {STATE, ARRAYS}:
        raise DamagedError(f"{folder} is damaged: its manifest has no checksums for {STATE} and {ARRAYS}.")
    load_secrets(folder)
    state = read_trainer_state(folder)
    secrets.note(values.decode(state["config"]))  # earlier versions stored them as they were
    return Stored(folder, manifest, state)


def stored_policy(
    stored: Stored,
    name: str,
    seed: Any = None,
    custom_model: Any = None,
    custom_model_config: Mapping[str, Any] | None = None,
    lengths: resizing.Lengths = (),
    rule: Any = None,
) -> Policy:
    """`lengths` are the rows that the observation's lists are to have room for, in the place of training's.

    `rule` is the one that the policy corrects, if the caller has it at hand. Else that is found by its name.
    """
    state, description = stored.state["policies"][name], stored.description(name)
    if (custom_model or custom_model_config) and not description.body.is_custom:
        raise ConfigError("This checkpoint has a built-in network. Leave custom_model and custom_model_config out.")
    description = dataclasses.replace(
        description,
        body=_with_code(state["description"]["body"], custom_model, custom_model_config),
        critics=tuple(map(_critic_with_code, state["description"]["critics"])),
        backend="torch" if stored.state["config"].get("learner") == "torch" else "auto",
    )
    if correction := description.correction:
        found = find_rule(rule) if rule else _loaded_rule(correction.rule_name)
        description = dataclasses.replace(description, correction=dataclasses.replace(correction, rule=found))
    exploration = Exploration(**_read(state["exploration"], _EXPLORATION))
    fitted = resizing.resized(description, lengths or description.lengths)
    return Policy(
        fitted,
        state["learner"]["weights"],
        resizing.resized_moments(description, fitted, state["filter"]),
        exploration,
        seed,
        len(stored.seats.get(name, ())) > 1,
    )


def _loaded_rule(rule_name: str) -> Rule:
    module_name, _, name = rule_name.partition(":")
    found = values.among_loaded(module_name, name)
    if inspect.isfunction(found) and is_users_code(found):
        return found
    raise ConfigError(
        f"The policy corrects the rule {rule_name}. That is code, which is never loaded on a stored file's word. "
        f"Import it first (on the command line, --import {'FILE.py' if module_name == '__main__' else module_name})."
    )


def _critic_with_code(data: State) -> Body:
    """Acting needs no critic, so one whose code is not at hand is left without it."""
    try:
        return _with_code(data, None, None)
    except ConfigError:
        return dataclasses.replace(_read_body(data), custom=None)


def loaded_network_code(code: values.Code) -> Any:
    """A class or function that a network's recipe names. It is looked for among the loaded modules alone."""
    module_name, _, name = code.name.partition(":")
    found = values.among_loaded(module_name, name)
    if inspect.isclass(found) and issubclass(found, nn.Module):
        return found
    if inspect.isfunction(found) and (is_users_code(found) or module_name.startswith(("covey.array.", "covey.nn."))):
        return found
    raise ConfigError(
        f"The policy's network needs {code}. That is code, which is never loaded on a stored file's word. Import it "
        f"first (on the command line, --import {'FILE.py' if module_name == '__main__' else module_name}), or use the "
        "policy's ONNX export, which needs no code."
    )


def _with_code(data: State, module_class: Any, config: Mapping[str, Any] | None) -> Body:
    body = _read_body(data)
    if body.has_network:
        return dataclasses.replace(body, network=values.decode(data["network"], loaded_network_code))
    if not body.is_custom:
        return body
    require_torch("This policy's custom model")
    if data["custom"]["$code"].startswith(custom_models.ADAPTERS):  # what is given replaces what it wraps
        adapter = custom_models.require_loaded(values.Code(data["custom"]["$code"]))
        module_class, config = adapter, adapter.arguments_with(body.custom_config, module_class, config)
    own = dict(values.decode(data["custom_config"], custom_models.require_loaded) if config is None else config)
    given = module_class or custom_models.require_loaded(values.Code(data["custom"]["$code"]))
    return dataclasses.replace(body, custom=custom_models.find(given, own), custom_config=own)
