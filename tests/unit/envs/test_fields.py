"""Choosing an observation's fields, texts, and grids of categories."""

import numpy as np
import pytest
from gymnasium import spaces
from toy_lists import ITEM, Errand

from covey.common.errors import ConfigError, EnvError
from covey.envs.fields import all_fields, chosen_fields, field_name
from covey.envs.images import category_grids
from covey.envs.observations import BadValueError, ConstantTexts, ObservationEncoder
from covey.envs.spaces import gymnasium_space, observation_data, space_data

BOX = spaces.Box(-9, 9, (1,))
NESTED = spaces.Dict(
    action_mask=spaces.MultiBinary(2),
    jobs=spaces.Sequence(ITEM),
    note=spaces.Text(5),
    pair=spaces.Tuple([BOX, BOX, BOX]),
)


def chosen(space, keep=None, drop=()):
    return chosen_fields(observation_data(space, "space"), keep, drop, "action_mask")


@pytest.mark.parametrize(
    ("keep", "drop", "left", "texts"),
    [
        (None, (), "action_mask jobs.kind jobs.size pair.0 pair.1 pair.2", [("note",)]),
        (None, ("note", "jobs.kind", "pair.1"), "action_mask jobs.size pair.0 pair.2", []),
        (["pair"], ["pair.0"], "action_mask pair.1 pair.2", []),
        (["jobs.size", "note"], (), "action_mask jobs.size", [("note",)]),
    ],
)
def test_fields_are_kept_or_dropped_by_name(keep, drop, left, texts):
    found = chosen(NESTED, keep, drop)
    names = [field_name(path) for path, part in all_fields(found.space) if not {"parts", "item"} & part.keys()]
    assert (names, list(found.texts)) == (left.split(), texts)


def test_the_parts_of_a_tuple_keep_their_places():
    space = chosen(spaces.Tuple([BOX, BOX, BOX]), drop=["1"]).space
    assert ObservationEncoder(space).encode(([1], "never read", [3])).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("space", "keep", "drop", "message"),
    [
        (NESTED, None, ["jbos"], "drop_fields names 'jbos'.* You probably mean 'jobs'. Its fields are 'action_mask'"),
        (BOX, ["speed"], (), "keep_fields names 'speed'.* It is one Box"),
        (NESTED, None, ["action_mask"], "which is the action mask"),
        (NESTED, ["note"], (), "keep_fields leaves no number"),
        (Errand(has_graph=True).observation_space, None, (), r"'graph' is a Graph.* add \['graph'\] to drop_fields"),
        (spaces.Sequence(spaces.Dict(id=spaces.Text(3), x=BOX)), None, (), "'id' is text in each row of a list"),
    ],
)
def test_a_bad_choice_is_named(space, keep, drop, message):
    with pytest.raises((ConfigError, EnvError), match=message):
        chosen(space, keep, drop)


def test_an_action_holds_only_numbers():
    with pytest.raises(EnvError, match=r"action_space\['jobs'\] is a Sequence"):
        space_data(NESTED, "action_space")


def test_a_sequence_is_stored_as_it_was():
    for stack in (False, True):
        space = spaces.Sequence(ITEM, stack=stack)
        found = gymnasium_space(observation_data(space, "space"))
        assert (found.feature_space, found.stack) == (ITEM, stack)


def test_a_text_that_changes_is_refused_also_in_a_batch():
    space, texts = chosen(spaces.Dict(note=spaces.Text(5), x=BOX))
    encoder, rows = ObservationEncoder(space, texts=ConstantTexts(texts)), np.zeros((2, 1), np.float32)
    assert encoder.encode({"note": "a", "x": [2]}).tolist() == [2]
    assert encoder.write_rows({"note": ("a", "a"), "x": np.ones((2, 1))}, rows)
    assert not encoder.write_rows({"note": ("a", "b"), "x": np.ones((2, 1))}, rows)
    with pytest.raises(BadValueError, match=r"\['note'\] is a text that changes, from 'a' to 'b'.*=\['note'\]"):
        encoder.encode({"note": "b", "x": [2]})


@pytest.mark.parametrize(
    ("box", "found"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), (256, (7, 7), 3)),
        (spaces.Box(-1, 1, (6, 7), np.int8), (3, (6, 7), 1)),
        (spaces.Box(0, 1, (8, 8, 111), bool), (2, (8, 8), 111)),
        (spaces.Box(0, 1, (4, 10, 10), np.int8), (2, (10, 10), 4)),
        (spaces.Box(0, 1, (3, 3, 2), np.int8), None),
        (spaces.Box(0, 100, (6, 6), np.int64), None),
        (spaces.Box(0, 1, (7, 7, 3), np.float32), None),
        (spaces.Box(0, 255, (16, 16, 3), np.uint8), None),
    ],
)
def test_which_boxes_are_grids_of_categories(box, found):
    grids = category_grids(space_data(box, "space"), None)
    assert [(grid.categories, grid.size, grid.channels) for grid in grids] == ([found] if found else [])


@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 4), (np.int64, -1), (np.int64, 1.5)])
def test_a_cell_that_is_no_category_is_named(dtype, value):
    space = space_data(spaces.Box(0, 3, (5, 5), dtype), "space")
    encoder, grid = ObservationEncoder(space, images=category_grids(space, None)), np.zeros((5, 5))
    grid[1, 2] = value
    with pytest.raises(BadValueError, match=rf"observation\[1, 2\] is {value}, .* from 0 to 3"):
        encoder.encode(grid)
    batch = grid[None].astype(np.uint8) if dtype == np.uint8 else grid[None]
    assert not encoder.write_rows(batch, np.zeros((1, encoder.width), np.float32))
