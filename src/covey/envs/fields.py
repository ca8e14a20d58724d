"""The fields of an observation by name, and the part of it that a policy is to see.

A name is the keys of a field's Dicts and the positions in its Tuples, with dots between them, as in "robot.camera". It
goes on into the items of a Sequence.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from covey.common.errors import EnvError, OptionError
from covey.common.wording import listed, suggestion
from covey.envs.spaces import OTHER, SEQUENCE, TEXT, FieldPath, SpaceData, leaves, parts_of

BESIDE_MASK = "observation"  # the key of the rest, in a Dict that only adds an action mask to it
WHOLE = "observation"  # the name of an observation that has no fields
NOTHING: SpaceData = {"kind": "Dict", "keys": [], "parts": []}


class ChosenFields(NamedTuple):
    space: SpaceData  # of what the policy sees
    texts: tuple[FieldPath, ...]  # which it does not see, and which must therefore never change


def field_name(path: FieldPath) -> str:
    """As an option takes it."""
    return ".".join(map(str, path)) or WHOLE


def field_text(path: FieldPath, root: str = "observation") -> str:
    """As Python would write it."""
    return root + "".join(f"[{key!r}]" for key in path)


def all_fields(space: SpaceData, path: FieldPath = ()) -> Iterator[tuple[FieldPath, SpaceData]]:
    """Each field, and after it those inside it."""
    for key, part in parts_of(space.get("item", space)).items():
        yield (*path, key), part
        yield from all_fields(part, (*path, key))


def find_field(space: SpaceData, name: str | int, option: str, mask_key: str | None) -> FieldPath:
    """The path of the field that `option` names."""
    paths = {field_name(path): path for path, _ in all_fields(space)}
    if str(name) in paths:
        return paths[str(name)]
    if parts_of(space).keys() == {mask_key, BESIDE_MASK} and f"{BESIDE_MASK}.{name}" in paths:
        return paths[f"{BESIDE_MASK}.{name}"]  # covey itself adds that level where the mask comes in `info`
    known = f"Its fields are {listed(map(repr, paths), most=12)}." if paths else f"It is one {space['kind']}."
    raise OptionError(
        f"{option} names {name!r}, but the observation has no such field.{suggestion(name, paths)} {known}", option
    )


def is_within(path: FieldPath, outer: FieldPath) -> bool:
    return path[: len(outer)] == outer


def pruned(space: SpaceData, keeps: Callable[[FieldPath, SpaceData], bool], path: FieldPath = ()) -> SpaceData | None:
    """With only the innermost fields that `keeps` holds for, or None if there is none. All keep their paths."""
    if space["kind"] == SEQUENCE:
        item = pruned(space["item"], keeps, path)
        return item and space | {"item": item}
    if not space.get("parts"):
        return space if keeps(path, space) else None
    parts = {key: pruned(part, keeps, (*path, key)) for key, part in parts_of(space).items()}
    kept = {key: part for key, part in parts.items() if part}
    if len(kept) == len(parts):
        return space | {"parts": list(kept.values())}
    return {"kind": "Dict", "keys": list(kept), "parts": list(kept.values())} if kept else None


def numeric_part(space: SpaceData) -> SpaceData:
    return pruned(space, lambda path, leaf: leaf["kind"] not in (TEXT, OTHER)) or NOTHING


def chosen_fields(
    space: SpaceData, keep: Sequence[str | int] | None, drop: Sequence[str | int], mask_key: str | None
) -> ChosenFields:
    """`keep` is None for all fields. The action mask is always kept."""
    kept = [()] if keep is None else [find_field(space, name, "keep_fields", mask_key) for name in keep]
    dropped = [find_field(space, name, "drop_fields", mask_key) for name in drop]
    if (mask_key,) in dropped:
        raise OptionError(
            f"drop_fields names {mask_key!r}, which is the action mask. To play without it, remove it in a wrapper.",
            "drop_fields",
        )

    def is_chosen(path: FieldPath, leaf: SpaceData) -> bool:
        if path[:1] == (mask_key,):
            return True
        return any(is_within(path, one) for one in kept) and not any(is_within(path, one) for one in dropped)

    chosen = pruned(space, is_chosen) or NOTHING
    _require_readable(chosen)
    seen = numeric_part(chosen)
    if (keep is not None or drop) and parts_of(seen).keys() <= {mask_key} and "parts" in seen:
        option = "drop_fields" if keep is None else "keep_fields"
        raise OptionError(f"{option} leaves no number of the observation. Give the agent something to see.", option)
    return ChosenFields(seen, tuple(path for path, leaf in leaves(chosen) if leaf["kind"] == TEXT))


def unreadable_fields(space: SpaceData) -> dict[FieldPath, str]:
    """Those that must be dropped before a policy can train, with what each of them is."""
    outside_lists = dict(leaves(space))
    found = {}
    for path, part in all_fields(space):
        if part.get("item", part)["kind"] == OTHER:
            found[path] = f"a {part.get('item', part)['name']}"
        elif part["kind"] == TEXT and path not in outside_lists:
            found[path] = "text in each row of a list"
        elif part["kind"] == SEQUENCE and part["item"]["kind"] == TEXT:
            found[path] = "a list of texts"
    return found


def _require_readable(space: SpaceData) -> None:
    if found := unreadable_fields(space):
        names = [field_name(path) for path in found]
        what = listed(f"{name!r} is {kind}" for name, kind in zip(names, found.values(), strict=True))
        raise EnvError(
            f"The observation's field {what}, which a network cannot take. To train without that, add {names} to "
            "drop_fields. Or wrap the env to convert it to numbers."
        )
