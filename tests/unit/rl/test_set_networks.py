"""Networks for sets, with random weights: what they must not depend on, and what they refuse."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from tiers import thorough
from toy_lists import FORMS, ROW, Jobs, observations_of

from covey import nn
from covey.algorithms import DQN, PPO, SAC
from covey.algorithms.base import Job, config_of
from covey.common.errors import ConfigError, EnvError
from covey.common.notices import collecting
from covey.envs.spaces import observation_data, space_data
from covey.rl.data import moments
from covey.rl.policy import resizing
from covey.rl.policy.architectures import network_for
from covey.rl.policy.description import PolicySpaces
from covey.rl.policy.heads import Exploration
from covey.rl.policy.policy import Policy
from covey.trials.configs import settings_from


def sets(**options):
    return nn.Sets(8, **{"picks": "jobs", "options_before": 1, "width": 4} | options)


def described(algorithm, observed, acted):
    spec = algorithm._algorithm_spec()
    settings = settings_from(spec, config_of(algorithm, Job(1000, 1, False)) | {"env": Jobs})
    return spec.describe_policy(settings, PolicySpaces(observation_data(observed, "seen"), space_data(acted, "acted")))


def random_policy(algorithm, env, observations=None):
    """Its weights and its filter depend only on the jobs, whatever their form and the room for them."""
    description, rng = described(algorithm, env.observation_space, env.action_space), np.random.default_rng(0)
    variables = network_for(description).variables()
    weights = {name: np.float32(rng.normal(0, 0.5, variable.shape)) for name, variable in variables.items()}
    encoder = description.new_encoder()
    rows = np.float64([encoder.encode(one) for one in observations or observations_of(env)])
    return Policy(description, weights, moments.of_observations(rows, encoder.tables), Exploration(), seed=0)


def scores(policy, observation):
    is_ppo = policy._description.has_state_value
    return np.append((policy.probabilities if is_ppo else policy.q_values)(observation), policy.value(observation))


ALGORITHMS = {
    "PPO": PPO(network=sets()),
    "attention": PPO(network=sets(attention=2)),
    "DQN": DQN(network=sets()),
    "C51": DQN(network=sets(), atoms=5),
    "SAC": SAC(network=sets()),
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_order_of_the_rows_and_the_place_of_padding_change_nothing(name):
    env, rng = Jobs("padded", 5, junk=np.nan, masked=True), np.random.default_rng(1)
    policy = random_policy(ALGORITHMS[name], env)
    spreads = []
    for observation in observations_of(env, 8):
        order = rng.permutation(5)
        options = [0, *(1 + order), 6]  # the value comes last
        shuffled = observation | {key: observation[key][order] for key in ("jobs", "jobs_mask")}
        shuffled["action_mask"] = observation["action_mask"][options[:-1]]
        found = scores(policy, observation)
        np.testing.assert_allclose(scores(policy, shuffled), found[options], rtol=1e-4, atol=1e-5)
        is_allowed = observation["action_mask"][1:] * observation["jobs_mask"] != 0
        assert set(found[1:-1][~is_allowed]) <= {0, -np.inf}
        spreads.append(len(set(found[1:-1][is_allowed])))
    assert max(spreads) > 1


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_policy_plays_longer_lists_as_if_it_had_always_had_room_for_them(name):
    short = observations_of(Jobs(rows=3))
    small, large = (random_policy(ALGORITHMS[name], Jobs(rows=rows), short) for rows in (3, 8))
    for observation in observations_of(Jobs(rows=8), 6):
        ours, theirs = scores(small, observation), scores(large, observation)
        assert len(ours) == 2 + max(3, len(observation["jobs"]))
        np.testing.assert_allclose(ours, theirs[[*range(len(ours) - 1), -1]], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", [{"frames": 3}, {"memory": 6}])
@pytest.mark.parametrize("masked", [False, True])
def test_memory_outlasts_a_list_that_grows(options, masked):
    short = observations_of(Jobs(rows=2, masked=masked))
    small = random_policy(PPO(network=sets(), **options), Jobs(rows=2, masked=masked), short)
    large = random_policy(PPO(network=sets(), **options), Jobs(rows=6, masked=masked))
    large._filter_moments = resizing.resized_moments(small._trained, large._trained, small._filter_moments)
    large._use_filter()
    for most, seed in ((2, 0), (2, 2), (4, 0), (6, 0), (6, 1), (6, 2)):
        ours, theirs = (Jobs(rows=rows, most=most, masked=masked).reset(seed=seed)[0] for rows in (most, 6))
        assert small.value(ours) == pytest.approx(large.value(theirs), rel=1e-4)
        assert small.act(ours) == large.act(theirs)


def test_every_form_of_a_list_is_encoded_alike():
    encoded = []
    for env in (Jobs(form, junk=np.nan, masked=True) for form in FORMS):
        encoder = described(PPO(network=sets()), env.observation_space, env.action_space).new_encoder()
        encoded.append([encoder.encode(one).tolist() for one in observations_of(env)])
    assert all(own == encoded[0] for own in encoded)


def test_the_rows_of_a_list_share_their_statistics_without_the_padding():
    env = Jobs("padded", junk=1e6)
    policy, seen = random_policy(PPO(network=sets()), env), observations_of(env)
    items = np.vstack([one["jobs"][one["jobs_mask"] == 1] for one in seen]).astype(np.float64)
    count, mean, squares = policy._filter_moments
    assert count.tolist() == [len(seen)] + [len(items)] * 12 + [0] * (4 + 5)
    np.testing.assert_allclose(mean[1:13], np.tile(items.mean(axis=0), 4))
    np.testing.assert_allclose(squares[1:13], np.tile(len(items) * items.var(axis=0), 4))


class Pairs:
    """Its action picks a job, a speed and a machine, and sets an amount."""

    observation_space = spaces.Dict(jobs=spaces.Sequence(ROW, stack=True), machines=spaces.Box(-1, 1, (3, 2)))
    action_space = spaces.Tuple([spaces.MultiDiscrete([5, 2, 4]), spaces.Box(-1, 1, (1,))])

    def reset(self, seed):
        rng = np.random.default_rng(seed)
        return {"jobs": np.float32(rng.normal(size=(seed % 5, 3))), "machines": np.float32(rng.random((3, 2)))}, {}


def test_each_choice_picks_from_its_own_list():
    policy = random_policy(PPO(network=sets(picks=["jobs", None, "machines"], attention=1)), Pairs())
    seen = observations_of(Pairs(), 30)
    actions = policy.act_batch(seen)
    reversed_actions = policy.act_batch([{key: rows[::-1] for key, rows in one.items()} for one in seen])
    for one, ((job, speed, machine), amount), (choices, other) in zip(seen, actions, reversed_actions, strict=True):
        assert choices.tolist() == [job and 1 + len(one["jobs"]) - job, speed, machine and 4 - machine]
        assert other == pytest.approx(amount, abs=1e-4)
    assert all(len({choices[at] for choices, _ in actions}) > 1 for at in (0, 2))


def exported_actions(policy, inputs, **options):
    policy.export("policy.onnx", **options)
    session = onnxruntime.InferenceSession("policy.onnx")
    return session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})


def as_inputs(observations):
    """Of a Jobs with padding."""
    inputs = {}
    for key, first in observations[0].items():
        for part in first if isinstance(first, dict) else [None]:
            values = [one[key] if part is None else one[key][part] for one in observations]
            inputs[".".join(filter(None, ("observation", key, part)))] = np.array(values)
    return inputs


@pytest.mark.parametrize(
    ("name", "form", "masked", "rows"),
    [
        ("attention", "stacked", False, 59),
        ("DQN", "columns", True, None),
        thorough("DQN", "dicts", True, 7),
        thorough("SAC", "padded", False, 7),
    ],
)
def test_an_export_takes_padded_rows_and_acts_alike(name, form, masked, rows):
    policy = random_policy(ALGORITHMS[name], Jobs(form, masked=masked))
    policy.weights["policy.head.bias" if name in ("attention", "SAC") else "advantage.head.bias"][0] -= 100  # waiting
    padded = Jobs("columns" if form in ("dicts", "columns") else "padded", rows or 4, np.nan, masked)
    (actions,) = exported_actions(policy, as_inputs(observations_of(padded)), rows=rows)
    assert actions.tolist() == policy.act_batch(observations_of(Jobs(form, rows or 4, masked=masked)))
    assert len(set(actions)) > 2


def test_an_export_has_several_lists_and_choices():
    policy = random_policy(PPO(network=sets(picks=["jobs", None, "machines"])), Pairs())
    seen = observations_of(Pairs())
    inputs = {
        "observation.jobs": np.array([np.pad(one["jobs"], ((0, 4 - len(one["jobs"])), (0, 0))) for one in seen]),
        "observation.jobs_mask": np.int8([np.arange(4) < len(one["jobs"]) for one in seen]),
        "observation.machines": np.array([one["machines"] for one in seen]),
    }
    for exported, own in zip(exported_actions(policy, inputs), zip(*policy.act_batch(seen), strict=True), strict=True):
        np.testing.assert_allclose(exported, own, atol=1e-5)


TABLE, FOUR = spaces.Box(-1, 1, (4, 3)), spaces.MultiBinary(4)
SEQUENCE = spaces.Sequence(ROW)


@pytest.mark.parametrize(
    ("network", "fields", "message"),
    [
        (nn.MLP(8), {"jobs": SEQUENCE}, r"'jobs' is a Sequence.*nn.Sets\(longest=N\).*nn.Sets\(picks='jobs'\)"),
        (nn.Sets(), {"jobs": SEQUENCE}, "how many rows the Sequence 'jobs' can have"),
        (nn.Sets(), {"x": ROW}, "needs a list in the observation"),
        (sets(picks="job"), {"jobs": SEQUENCE}, "picks names 'job'.* You probably mean 'jobs'"),
        (sets(picks="x"), {"jobs": TABLE, "x": ROW}, "'x', which is no list"),
        (sets(picks=["jobs", None]), {"jobs": TABLE}, "has 2 entries.* makes 1 choice"),
        (sets(options_before=0), {"jobs": TABLE}, "has 5 options, but that list has 4 rows"),
        (sets(longest=9), {"jobs": SEQUENCE}, "has 5 options, but that list has 9 rows"),
        (sets(longest=4), {"jobs": TABLE}, "longest is only for a Sequence"),
        (sets(picks=None), {"jobs": TABLE}, "options_before and options_after need picks"),
        (sets(), {"jobs": TABLE, "jobs_mask": spaces.MultiBinary(3)}, "'jobs_mask' needs one entry for each of the 4"),
        (sets(), {"jobs": TABLE, "valid": FOUR}, "'valid' may be the mask of 'jobs'"),
        (sets(masks={"jobs": "vaild"}), {"jobs": TABLE, "valid": FOUR}, "masks names 'vaild'"),
        (sets(masks={"jobs": "valid"}), {"jobs": SEQUENCE, "valid": FOUR}, "has no padding"),
        (sets(), {"jobs": spaces.Sequence(spaces.Dict(parts=SEQUENCE))}, "hold a Sequence of their own"),
        (sets(attention=1, heads=3), {"jobs": TABLE}, "must be a multiple of its heads"),
        (nn.Sets(longest=10**6), {"jobs": SEQUENCE}, "rows of 'jobs' is 1,000,000, over the limit"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(network, fields, message):
    with pytest.raises(ConfigError, match=message):
        described(PPO(network=network), spaces.Dict(fields), spaces.Discrete(5))


def test_a_mask_cannot_be_dropped_without_its_list():
    with pytest.raises(ConfigError, match="'jobs_mask' is the mask of 'jobs', and must be kept"):
        random_policy(PPO(network=sets(), keep_fields=["jobs", "sign"]), Jobs("padded"))


def test_an_action_that_looks_like_a_pick_is_pointed_out():
    with collecting() as notices:
        described(PPO(network=nn.Sets()), TABLE, spaces.Discrete(4))
    assert "nn.Sets(picks='observation')" in notices[0].text


ONE = {"kind": 0, "size": [1.0]}


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        ("dicts", {"jobs": (ONE, ONE | {"kind": 2})}, r"observation\['jobs'\]\[1\]\['kind'\] is 2"),
        ("dicts", {"jobs": (ONE, {"kind": 0})}, r"observation\['jobs'\]\[1\]\['size'\] is missing"),
        ("stacked", {"jobs": [[0, 1, 2], [0, 1, np.nan]]}, r"observation\['jobs'\]\[1\]\[2\] is nan"),
        ("stacked", {"jobs": np.zeros((2, 4))}, r"observation\['jobs'\]\[0\] has shape \(4,\)"),
        ("stacked", {"jobs": None}, "is no list of rows"),
        ("stacked dicts", {"jobs": {"kind": [0], "size": np.ones((2, 1))}}, "different numbers of rows"),
        ("padded", {"jobs_mask": [1, 1, 0]}, r"has shape \(3,\), but needs one entry for each of the 4 rows"),
        ("padded", {"jobs_mask": [1, 2, 0, 0]}, "must be 1 for a row that is there"),
    ],
)
def test_a_bad_list_is_named(form, change, message):
    env = Jobs(form)
    with pytest.raises(EnvError, match=message):
        random_policy(PPO(network=sets()), env).act(env.reset(seed=0)[0] | change)


def test_options_after_a_longer_list_need_a_mask():
    algorithm = PPO(network=sets(options_before=0, options_after=1))
    policy, longer = random_policy(algorithm, Jobs(wait_last=True)), Jobs(rows=30, wait_last=True).reset(seed=0)[0]
    with pytest.raises(EnvError, match="the numbers of the options after them are not known"):
        policy.act(longer)
    policy = random_policy(algorithm, Jobs(wait_last=True, masked=True))
    assert policy.act({"sign": [1], "jobs": np.zeros((0, 3)), "action_mask": np.ones(31)}) == 30
