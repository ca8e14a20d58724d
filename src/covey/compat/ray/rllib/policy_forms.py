"""Every way to write `policies`, as plain data that can be stored, compared and searched over."""

from collections.abc import Iterable, Mapping
from typing import Any

from covey.common.errors import EnvError, OptionError
from covey.common.nested import Config
from covey.common.wording import brief, listed, suggestion
from covey.envs.spaces import space_data
from covey.search.spaces import Domain, is_grid
from covey.store.values import Code

SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")


def _is_searched(value: Any) -> bool:
    return is_grid(value) or isinstance(value, Domain)


def in_plain_form(group: Any) -> Any:
    """Of a dict that may hold `policies` and `policies_to_train`. Policies' ids become text."""
    if not isinstance(group, Mapping) or is_grid(group):
        return group
    plain, policies, trained = dict(group), group.get("policies"), group.get("policies_to_train")
    if policies is not None and not _is_searched(policies):
        specs = policies if isinstance(policies, Mapping) else dict.fromkeys(_names("policies", policies))
        plain["policies"] = {str(name): plain_spec(str(name), spec) for name, spec in specs.items()}
    if trained is not None and not (callable(trained) or _is_searched(trained) or isinstance(trained, Code)):
        plain["policies_to_train"] = _names("policies_to_train", trained)
    return plain


def _names(option: str, given: Any) -> list[str]:
    if isinstance(given, str):
        return [given]
    if not isinstance(given, Iterable):
        raise OptionError(f"{option} must hold policies' ids, as in ['main', 'rival']; got {brief(given)}.", option)
    return sorted(map(str, given)) if isinstance(given, set | frozenset) else list(map(str, given))


def plain_spec(name: str, spec: Any) -> Any:
    """A dict of the fields that are set."""
    if _is_searched(spec):
        return spec
    fields: Config
    if isinstance(spec, tuple | list):
        if len(spec) != len(SPEC_FIELDS):
            raise OptionError(f"The policy {name!r} must be ({', '.join(SPEC_FIELDS)}); got {brief(spec)}.", "policies")
        fields = dict(zip(SPEC_FIELDS, spec, strict=True))
    elif isinstance(spec, Mapping):
        fields = dict(spec)
    else:
        is_spec = type(spec).__name__ == "PolicySpec"
        fields = {field: getattr(spec, field) for field in SPEC_FIELDS} if is_spec else {"policy_class": spec}
    for field in fields.keys() - set(SPEC_FIELDS):
        hint = suggestion(field, SPEC_FIELDS) or " Its own options go under config."
        raise OptionError(f"The policy {name!r} has {listed(SPEC_FIELDS)}, but no {field!r}.{hint}", str(field))
    for role in ("observation_space", "action_space"):
        fields[role] = plain_space(fields.get(role), f"{role} of the policy {name!r}")
    given = fields.get("policy_class")
    if isinstance(given, type) and given.__module__.startswith(("covey.rllib.policy", "covey.rllib.algorithms")):
        fields["policy_class"] = "random" if given.__name__ == "RandomPolicy" else getattr(given, "algorithm", None)
    config: Any = fields.get("config")
    if hasattr(config, "algo_class"):
        fields["config"] = config._table.chosen_options(config.to_dict())
    return {field: fields[field] for field in SPEC_FIELDS if fields.get(field) is not None and fields[field] != {}}


def plain_space(space: Any, role: str) -> Any:
    if space is None or (type(space) is dict and "kind" in space):
        return space
    try:
        if type(space) is dict:  # by agent
            return {"kind": "Dict", "keys": list(space), "parts": [space_data(part, role) for part in space.values()]}
        return space_data(space, role)
    except EnvError:
        raise OptionError(
            f"The {role} must be a Gymnasium space, or None for the env's; got {brief(space)}.", "policies"
        ) from None
