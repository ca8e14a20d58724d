"""The lists in an observation, whose rows are things of one kind, and the choices that pick a row."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covey.common import limits
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import counted, listed
from covey.envs.actions import action_shape, discrete_options
from covey.envs.fields import WHOLE, all_fields, field_name, find_field, is_within
from covey.envs.spaces import SEQUENCE, FieldPath, SpaceData, leaf_shape, leaves, parts_of, space_text, value_count

MASK_SUFFIX = "_mask"  # the mask of "jobs" is "jobs_mask", unless another is named


@dataclass(frozen=True)
class RowList:
    """A Sequence, or padded rows: a Box with a row for each thing, or a Dict of such arrays."""

    path: FieldPath
    rows: int  # that there is room for
    is_sequence: bool
    mask: FieldPath | None = None  # of the field that is 0 for padding. Without one, padded rows are all there

    @property
    def name(self) -> str:
        return field_name(self.path)


@dataclass(frozen=True)
class Pointer:
    """A choice whose options are the rows of a list, with some fixed options before and after them."""

    choice: int  # its position among the action's
    list_index: int
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class ListOptions:
    """What the user has said about the lists. `nn.Sets` explains each."""

    longest: int | Mapping[str, int] | None
    masks: Mapping[str, str | None]
    picks: Sequence[str | None]
    options_before: int
    options_after: int


def space_at(space: SpaceData, path: FieldPath) -> SpaceData:
    for key in path:
        space = parts_of(space)[key]
    return space


def item_space(space: SpaceData, row_list: RowList) -> SpaceData:
    """The space of one row."""
    whole = space_at(space, row_list.path)
    if row_list.is_sequence:
        item: SpaceData = whole["item"]
        return item
    return _one_row(whole)


def _one_row(space: SpaceData) -> SpaceData:
    """Its bounds and options are the widest of any row."""
    if "parts" in space:
        return space | {"parts": [_one_row(part) for part in space["parts"]]}
    if "n" in space:
        start = np.min(space["start"], axis=0)
        return space | {"n": (np.add(space["start"], space["n"]).max(axis=0) - start).tolist(), "start": start.tolist()}
    row = space | {"shape": space["shape"][1:]}
    if space["kind"] == "Box":
        row["low"] = np.broadcast_to(space["low"], space["shape"]).min(axis=0).tolist()
        row["high"] = np.broadcast_to(space["high"], space["shape"]).max(axis=0).tolist()
    return row


def with_rows(space: SpaceData, rows: int) -> SpaceData:
    """The space of padded rows, for another number of them."""
    if "parts" in space:
        return space | {"parts": [with_rows(part, rows) for part in space["parts"]]}
    row = _one_row(space)
    if "n" in row:
        return row | {"n": [row["n"]] * rows, "start": [row["start"]] * rows}
    return row | {"shape": [rows, *row["shape"]]}


def require_no_sequence(space: SpaceData, actions: SpaceData) -> None:
    """For a network that takes a fixed number of inputs."""
    names = [field_name(path) for path, leaf in leaves(space) if leaf["kind"] == SEQUENCE]
    if not names:
        return
    what = "The observation" if "parts" not in space else f"The observation's field {listed(map(repr, names))}"
    advice = "Set network=nn.Sets(longest=N), where N is the most rows that a list can have."
    if action_shape(actions).choices:
        longest = ", longest=N" if len(names) > 1 else ""
        advice += (
            f" If the action picks a row, set network=nn.Sets(picks={names[0]!r}{longest}) instead, with "
            "options_before=1 if action 0 is a fixed option such as waiting."
        )
    raise ConfigError(f"{what} is a Sequence, which needs a network for sets. {advice}")


def named_lists(space: SpaceData, masks: Mapping[str, str | None], mask_key: str | None) -> list[FieldPath]:
    return [_find(space, name, "masks", mask_key) for name in masks]


def _find(space: SpaceData, name: str, option: str, mask_key: str | None) -> FieldPath:
    if name == WHOLE and "parts" not in space:
        return ()
    return find_field(space, name, f"nn.Sets' {option}", mask_key)


def find_lists(
    space: SpaceData, actions: SpaceData, options: ListOptions, mask_key: str | None, images: Sequence[FieldPath]
) -> tuple[tuple[RowList, ...], tuple[Pointer, ...]]:
    """Every Sequence is a list. So are the fields that `masks` names, and all other Boxes of two dimensions."""
    lists = _padded_lists(space, options.masks, mask_key, images)
    lists += [RowList(path, 0, True) for path, leaf in leaves(space) if leaf["kind"] == SEQUENCE]
    if not lists:
        raise ConfigError(
            f"nn.Sets needs a list in the observation: a Sequence, or a Box with a row for each thing. The policy "
            f"sees {space_text(space)}. Use nn.MLP, or name a Dict of columns in masks."
        )
    pointers = _pointers(space, actions, lists, options, mask_key)
    lists = _with_lengths(space, actions, lists, pointers, options, mask_key)
    for row_list in lists:
        item = item_space(space, row_list)
        if any(leaf["kind"] == SEQUENCE for _, leaf in leaves(item)):
            raise ConfigError(f"The rows of {row_list.name!r} hold a Sequence of their own. Drop it, or pad it.")
        limits.require_within(f"The number of rows of {row_list.name!r}", row_list.rows, limits.LIST_ROWS)
        limits.require_within(f"The size of {row_list.name!r}", row_list.rows * value_count(item), limits.SPACE_VALUES)
    choices = action_shape(actions).choices
    for pointer in pointers:
        _require_matching_options(pointer, lists[pointer.list_index], choices[pointer.choice])
    if not pointers:
        _point_out_likely_pointer(lists, choices)
    return tuple(lists), pointers


def require_masks_kept(lists: Sequence[RowList], whole: SpaceData, masks: Mapping[str, str | None]) -> None:
    """`whole` is the env's space, from which some fields were left out."""
    paths = dict(leaves(whole))
    for own in lists:
        is_bare = own.path and not (own.mask or own.is_sequence or own.name in masks)
        if is_bare and (mask := _usual_mask(own.path)) in paths:
            raise ConfigError(f"{field_name(mask)!r} is the mask of {own.name!r}, and must be kept along with it.")


def _usual_mask(path: FieldPath) -> FieldPath:
    return *path[:-1], f"{path[-1]}{MASK_SUFFIX}"


def _padded_lists(
    space: SpaceData, masks: Mapping[str, str | None], mask_key: str | None, images: Sequence[FieldPath]
) -> list[RowList]:
    by_path, fields = dict(leaves(space)), dict(all_fields(space))
    named = dict(zip(named_lists(space, masks, mask_key), masks.values(), strict=True))
    lists = [
        _padded(space, path, _find(space, mask, "masks", mask_key) if mask else None) for path, mask in named.items()
    ]
    for path, part in [((), space), *fields.items()]:
        is_taken = path in images or path[:1] == (mask_key,) or any(is_within(path, own.path) for own in lists)
        is_field = any(is_within(leaf, path) for leaf in by_path)  # and not a part of a Sequence's items
        if is_taken or not is_field or part["kind"] == SEQUENCE:
            continue
        mask = _usual_mask(path) if path else None
        if mask in by_path and mask != (mask_key,):
            lists.append(_padded(space, path, mask))
        elif part["kind"] == "Box" and len(part["shape"]) == 2:
            lists.append(_padded(space, path, None))
    for row_list in lists:
        if row_list.mask is None and row_list.path not in named:
            _require_no_likely_mask(row_list, lists, by_path, mask_key)
    return lists


def _padded(space: SpaceData, path: FieldPath, mask: FieldPath | None) -> RowList:
    name, by_path = field_name(path), dict(leaves(space))
    parts = [leaf for own, leaf in by_path.items() if is_within(own, path)]
    if not parts or any(leaf["kind"] == SEQUENCE for leaf in parts):
        raise ConfigError(f"{name!r} is or lies in a Sequence, which has no padding. Leave it out of masks.")
    lengths = {leaf_shape(leaf)[:1] for leaf in parts}
    if len(lengths) > 1 or lengths & {(), (0,)}:
        shapes = listed(leaf_shape(leaf) for leaf in parts)
        raise ConfigError(f"{name!r} is no list: its arrays need a row for each thing, and have the shapes {shapes}.")
    ((rows,),) = lengths
    if mask is not None:
        leaf = by_path.get(mask)
        if not leaf or leaf["kind"] == SEQUENCE or leaf_shape(leaf) != (rows,):
            found = space_text(dict(all_fields(space))[mask])
            raise ConfigError(
                f"The mask {field_name(mask)!r} needs one entry for each of the {rows:,} rows of {name!r}, and is "
                f"{found}."
            )
    return RowList(path, rows, False, mask)


def _require_no_likely_mask(
    row_list: RowList, lists: Sequence[RowList], by_path: Mapping[FieldPath, SpaceData], mask_key: str | None
) -> None:
    """A mask under another name would be taken for plain numbers, and padding for things."""
    for path, leaf in by_path.items():
        is_binary = leaf["kind"] == "MultiBinary" or (leaf.get("low"), leaf.get("high")) == (0, 1)
        is_taken = path[:1] == (mask_key,) or any(path == own.mask or is_within(path, own.path) for own in lists)
        if is_binary and not is_taken and leaf_shape(leaf) == (row_list.rows,):
            name, other = row_list.name, field_name(path)
            raise ConfigError(
                f"{other!r} may be the mask of {name!r}. If it is 0 for padding, give nn.Sets "
                f"masks={{{name!r}: {other!r}}}. If all rows are always there, give masks={{{name!r}: None}}."
            )


def _index_of(space: SpaceData, lists: Sequence[RowList], name: str, option: str, mask_key: str | None) -> int:
    path, paths = _find(space, name, option, mask_key), [own.path for own in lists]
    if path not in paths:
        known = listed(repr(own.name) for own in lists)
        raise ConfigError(f"nn.Sets' {option} names {name!r}, which is no list. The observation's lists are {known}.")
    return paths.index(path)


def _pointers(
    space: SpaceData, actions: SpaceData, lists: Sequence[RowList], options: ListOptions, mask_key: str | None
) -> tuple[Pointer, ...]:
    if not any(options.picks):
        if options.options_before or options.options_after:
            raise ConfigError(
                "nn.Sets' options_before and options_after need picks, the list that an action picks from."
            )
        return ()
    may_point = []  # for each choice
    for _, leaf in leaves(actions):
        if found := discrete_options(leaf):
            may_point += ["n" in leaf] * found[0].size
    if len(options.picks) != len(may_point):
        raise ConfigError(
            f"nn.Sets' picks has {counted(len(options.picks), 'entry', 'entries')}, and the action "
            f"{space_text(actions)} makes {counted(len(may_point), 'choice')}. Give a list's name, or None, for each."
        )
    pointers = []
    for choice, name in enumerate(options.picks):
        if name and not may_point[choice]:
            raise ConfigError(f"The choice that picks from {name!r} must be a Discrete, or a part of a MultiDiscrete.")
        if name:
            index = _index_of(space, lists, name, "picks", mask_key)
            pointers.append(Pointer(choice, index, options.options_before, options.options_after))
    return tuple(pointers)


def _with_lengths(
    space: SpaceData,
    actions: SpaceData,
    lists: Sequence[RowList],
    pointers: Sequence[Pointer],
    options: ListOptions,
    mask_key: str | None,
) -> list[RowList]:
    """A Sequence that is picked from has as many rows as the action can pick. `longest` is for the others."""
    choices, longest = action_shape(actions).choices, options.longest
    lengths = {pointer.list_index: choices[pointer.choice] - pointer.before - pointer.after for pointer in pointers}
    sequences = [index for index, own in enumerate(lists) if own.is_sequence]
    if isinstance(longest, Mapping):
        given = {_index_of(space, lists, name, "longest", mask_key): rows for name, rows in longest.items()}
    else:
        given = dict.fromkeys([index for index in sequences if index not in lengths] or sequences, longest or 0)
    if longest and not (given and given.keys() <= set(sequences)):
        raise ConfigError("nn.Sets' longest is only for a Sequence. Padded rows have the length of their space.")
    found = list(lists)
    for index in sequences:
        if not (given.get(index) or index in lengths):
            raise ConfigError(
                f"nn.Sets needs to know how many rows the Sequence {lists[index].name!r} can have. Give longest=N, or "
                f"picks={lists[index].name!r} if the action picks one of them."
            )
        found[index] = dataclasses.replace(lists[index], rows=given.get(index) or max(1, lengths[index]))
    return found


def _require_matching_options(pointer: Pointer, row_list: RowList, options: int) -> None:
    if options != pointer.before + row_list.rows + pointer.after:
        raise ConfigError(
            f"The choice that picks from {row_list.name!r} has {counted(options, 'option')}, but that list has "
            f"{counted(row_list.rows, 'row')}, with options_before={pointer.before} and options_after={pointer.after}. "
            "Those say how many fixed options, such as waiting, come before and after the rows."
        )


def _point_out_likely_pointer(lists: Sequence[RowList], choices: Sequence[int]) -> None:
    for row_list in lists:
        if {row_list.rows, row_list.rows + 1} & set(choices):
            notify(
                f"The network does not see the order of the rows of {row_list.name!r}. If the action picks one of "
                f"them, it can learn that only with nn.Sets(picks={row_list.name!r})."
            )
