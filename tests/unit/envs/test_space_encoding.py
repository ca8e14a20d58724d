"""Property tests of the encoders, with Gymnasium's own flattening as the reference."""

import collections
import json

import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from covey.envs.actions import action_decoder, action_shape
from covey.envs.observations import ObservationEncoder
from covey.envs.spaces import gymnasium_space, space_data

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)
starts = st.integers(-5, 5)
leaves = st.one_of(
    st.builds(
        lambda low, span, shape, dtype: spaces.Box(low, low + span, shape, dtype),
        starts,
        st.integers(1, 9),
        shapes,
        st.sampled_from([np.float32, np.float64, np.int16]),
    ),
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 6), starts),
    st.builds(lambda sizes, start: spaces.MultiDiscrete(sizes, start=[start] * len(sizes)), shapes, starts),
    st.builds(spaces.MultiBinary, st.integers(1, 4)),
)
any_space = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.text("abc", min_size=1, max_size=2), inner, min_size=1, max_size=3).map(
            lambda d: spaces.Dict(sorted(d.items()))
        )
    ),
    max_leaves=6,
)


def stored(space):
    return json.loads(json.dumps(space_data(space, "space")))


@given(any_space, st.integers(0, 99))
def test_observations_encode_as_gymnasium_flattens_them(space, seed):
    space.seed(seed)
    observation, encoder = space.sample(), ObservationEncoder(stored(space))
    row = encoder.encode(observation)
    np.testing.assert_array_equal(row, spaces.flatten(space, observation).astype(np.float32))
    assert (encoder.bounds[0] <= row).all()
    assert (row <= encoder.bounds[1]).all()
    assert gymnasium_space(stored(space)) == space


@given(any_space, st.integers(0, 99))
def test_any_network_output_decodes_to_an_action_in_the_space(space, seed):
    shape, rng = action_shape(stored(space)), np.random.default_rng(seed)
    picks = [rng.integers(size, size=3) for size in shape.choices]
    rows = np.column_stack([*picks, rng.normal(0, 3, (3, shape.continuous))]).astype(np.float32)
    actions = list(action_decoder(stored(space))(rows))
    rows[:] = np.nan  # the sampler reuses its buffer
    assert len(actions) == 3
    assert all(space.contains(action) for action in actions)


def test_dict_order_does_not_matter():
    parts = [("z", spaces.Box(0, 9, (1,))), ("a", spaces.Box(0, 9, (1,)))]
    for order in (parts, parts[::-1]):
        encoder = ObservationEncoder(stored(spaces.Dict(collections.OrderedDict(order))))
        assert encoder.encode({"z": [1], "a": [2]}).tolist() == [2, 1]


def test_actions_are_rescaled_clipped_or_left_alone():
    box, rows = stored(spaces.Box(10, 20, (3,))), np.array([[-1, 0.5, 30]], np.float32)
    assert next(iter(action_decoder(box)(rows))).tolist() == [10, 17.5, 20]
    assert next(iter(action_decoder(box, rescale=False, clip=True)(rows))).tolist() == [10, 10, 20]
    assert next(iter(action_decoder(box, rescale=False)(rows))).tolist() == [-1, 0.5, 30]
