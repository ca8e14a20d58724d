"""Replayed sequences against episodes worked out by hand, and against what a policy remembers when it acts."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replay_streams import EPISODES, Stream, reward
from support import policy_trainer, small
from toy_envs import Copy

import covey
from covey import array as xp
from covey import nn
from covey.rl.data.replay_buffer import Drawing, RowShape
from covey.rl.kernels.layout import BEFORE, ERROR, KIND, NEXT, ONLY_OBSERVATION, WEIGHT
from covey.rl.off_policy.sequence_buffer import SequenceBuffer, Stretch
from covey.rl.policy.history import RowLayout
from covey.rl.policy.inputs import Past, unpack


def filled(episodes, stretch, capacity=1000, rounds=6, frames=1, batch_size=12, **drawing):
    """Its rows end with the previous action, one of three, and the previous reward."""
    end = 3 * frames
    layout = RowLayout(3, slice(0, end), slice(end, end + 3), slice(end + 3, end + 4), ())
    shape, streams = RowShape(3, 1, frames), [Stream(number, own) for number, own in enumerate(episodes)]
    buffer = SequenceBuffer(capacity, shape, Drawing(batch_size, 0.5, **drawing), stretch, layout, (3,))
    for _ in range(rounds):
        buffer.add([stream.fragment(4) for stream in streams])
    return buffer


@settings(max_examples=60)
@given(
    st.lists(EPISODES, min_size=1, max_size=3),
    st.builds(Stretch, st.integers(1, 5), st.integers(0, 3)),
    st.sampled_from([23, 1000]),
    st.integers(1, 2),
    st.integers(1, 3),
)
def test_a_batchs_rows_lie_in_unbroken_stretches_of_their_episodes(episodes, stretch, capacity, frames, return_steps):
    buffer = filled(episodes, stretch, capacity, frames=frames, steps=(return_steps, return_steps))
    batch = buffer.draw(np.random.default_rng(0), None, 0.4)
    inputs, positions, steps = batch.sequences
    for side in range(2):
        assert np.array_equal(inputs[positions[side].astype(int), : 3 * frames], batch.observations[side])

    by_step = inputs.reshape(steps, -1, inputs.shape[1])
    newest = by_step[:, :, 3 * frames - 3 : 3 * frames]
    assert (newest[:, :, :2] == newest[0, :, :2]).all()
    for sequence in newest[:, :, 2].T:  # it goes on step by step, and then stays at the end
        assert np.array_equal(sequence, np.minimum(sequence[0] + np.arange(steps), sequence[-1]))
    if capacity == 1000:  # nothing has been dropped
        burned = positions[0] // by_step.shape[1]
        assert (burned >= np.minimum(stretch.burn_in, batch.observations[0, :, -1])).all()
        for *_, number, episode, step, first, second, third, before in inputs.tolist():
            assert [first, second, third] == [bool(step) and (step - 1) % 3 == option for option in range(3)]
            assert before == (reward(number, episode, step - 1) if step else 0)


@pytest.mark.parametrize("drawing", [{}, {"alpha": 1.0, "has_exact_weights": True}], ids=["uniform", "prioritised"])
def test_every_step_counts_alike_however_long_its_episode_is(drawing):
    buffer = filled([[(1, True), (2, False), (13, True)]], Stretch(4, 2), rounds=4, batch_size=400, **drawing)
    rng, counted = np.random.default_rng(0), collections.Counter()
    for _ in range(200):
        batch = buffer.draw(rng, None, 0.4)
        for observation, weight in zip(batch.observations[0].tolist(), batch.facts[WEIGHT].tolist(), strict=True):
            counted[tuple(observation)] += weight
        batch.facts[ERROR] = 1 + batch.observations[0, :, 2] ** 2
        buffer.reprioritise()
    assert len(counted) == 16
    assert list(counted.values()) == pytest.approx([200 * 400 / 16] * 16, rel=0.08)


@pytest.mark.parametrize(("algorithm", "cell"), [("DQN", "lstm"), ("TD3", "gru")])
def test_the_learner_remembers_what_the_policy_does(algorithm, cell):
    model = {"use_lstm": True, "memory_cell": cell, "lstm_cell_size": 8, "max_seq_len": 3, "framestack": 2}
    env_config = {"continuous": algorithm == "TD3", "length": 6}
    options = {"env": Copy, "env_config": env_config, "learning_starts": 10**6, "timesteps_per_iteration": 12}
    built = small(algorithm, model=model | {"lstm_use_prev_reward": True}, **options).build()
    built.train()
    trainer, policy = policy_trainer(built), covey.load_policy(built.save())
    batch, description = trainer.buffer.draw(np.random.default_rng(0), None, 0.4), trainer.description

    sequences = unpack(description, xp.Input(batch.sequences.inputs), batch.sequences.steps)
    past = Past(sequences, xp.Input(batch.sequences.positions[0]))
    with nn.tracing():
        memory, _ = trainer.learner.network.memory(
            unpack(description, xp.Input(batch.observations[0]))._replace(past=past)
        )
    replayed = np.zeros(memory.shape, np.float32)
    trainer.learner.backend.compile(xp.Graph([(replayed, memory)]))()

    rows, links, remembered = *trainer.buffer.ring[:2], {}
    for first in np.flatnonzero(links[: len(trainer.buffer), BEFORE] == 0):
        policy.reset()
        place, last_reward = first, None
        while links[place, KIND] != ONLY_OBSERVATION:
            policy.act(rows[place, :2], reward=last_reward)
            remembered[place] = policy._memory.rows[0, description.layout.states[0]].copy()
            if not links[place, NEXT]:
                break
            place, last_reward = place + links[place, NEXT], rows[place, -1]
    np.testing.assert_allclose(replayed, [remembered[place] for place in trainer.buffer.places], atol=1e-6)
