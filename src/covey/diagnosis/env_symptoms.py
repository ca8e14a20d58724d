"""What random play shows to be wrong with an env."""

import numpy as np

from covey.common.wording import counted, figure, listed
from covey.diagnosis.columns import Field, Kind
from covey.diagnosis.hidden_state import HiddenState, hidden_state
from covey.diagnosis.symptom import Symptom
from covey.diagnosis.time_limits import may_show_time, terminating_limit
from covey.diagnosis.transcript import FEWEST_EPISODES, Transcript, count_of_commonest
from covey.envs.spaces import box_bounds

FEWEST_STEPS = 100  # for any check
MANY_STEPS = 400  # to say that something never happens
FEWEST_UNPAID_STEPS = 1000  # since a healthy env may well pay once in a hundred episodes
SHORTEST_LIMIT = 5  # a shorter episode is a fixed series of decisions
FEWEST_REWARDS = 10  # that stand out, and that a replay must repeat
# Of a field whose elements are judged one by one. Longer vectors often have padding, idle sensors and spikes.
MOST_CONSTANT_ELEMENTS, MOST_SCALED_ELEMENTS = 16, 32
HUGE, LARGE, TINY = 1000.0, 30.0, 1e-6  # root mean squares
RATIO = 100.0  # between one input's size and the usual one, beyond which it is out of scale


def env_symptoms(transcript: Transcript, hidden: HiddenState | None = None) -> list[Symptom]:
    """The gravest come first. `hidden` saves measuring that again. A check without enough evidence says nothing."""
    if len(transcript) < FEWEST_STEPS:
        return []
    kinds = (transcript, *transcript.other_kinds)
    actions = _idle_actions(transcript)
    symptoms = [
        actions,
        _missing_reward(transcript, has_idle_actions=actions is not None),
        _hidden_state(hidden or hidden_state(transcript)),
        _time_limit(transcript),
        *map(_constant_fields, kinds),
        *map(_out_of_scale, kinds),
    ]
    return [symptom for symptom in symptoms if symptom]


def _idle_actions(transcript: Transcript) -> Symptom | None:
    replay = transcript.replay
    is_long = replay.steps >= MANY_STEPS and (replay.episodes > 0 or not len(transcript.returns))
    if replay.changed_outcome or replay.steps < 30 or not (is_long or replay.episodes >= 3):
        return None
    # Where rewards are rare, both runs may have missed them.
    rewards = transcript.rewards[: replay.steps]
    has_repeated_rewards = len(rewards) - count_of_commonest(rewards) >= FEWEST_REWARDS
    evidence = (
        f"Played again from the same seeds with other actions, {counted(replay.steps, 'step')} gave exactly the same"
    )
    if replay.changed_observations:
        if not (has_repeated_rewards and is_long):
            return None
        advice = "Check that the reward depends on something that the action changes."
        return Symptom("actions change nothing", f"{evidence} rewards, although the observations differed.", advice)
    if not has_repeated_rewards and count_of_commonest(transcript.rewards) < len(transcript):
        return None
    advice = "Check that step() uses its action, and that no rounding, clipping or wrapper turns all actions into one."
    return Symptom("actions change nothing", f"{evidence} observations and rewards.", advice)


def _missing_reward(transcript: Transcript, has_idle_actions: bool) -> Symptom | None:
    rewards, episodes = transcript.rewards, len(transcript.returns)
    if transcript.has_seen_reward or (len(transcript) < MANY_STEPS and episodes < FEWEST_EPISODES):
        return None
    played = f"{counted(len(transcript), 'step')} of random play"
    explore = "PPO(novelty=True), pay for progress towards it, or start from a rule with warm_start"
    if not rewards.any():
        if len(transcript) < FEWEST_UNPAID_STEPS:
            return None
        return Symptom(
            "reward never seen",
            f"The reward was 0 in all {played}.",
            f"Check that step() returns it. If it comes only at a distant goal, use {explore}.",
        )
    if count_of_commonest(rewards) < len(rewards):
        if has_idle_actions:  # which says it already
            return None
        return Symptom(
            "reward never seen",
            f"All {episodes:,} episodes of random play earned the same return, {transcript.returns[0]:.4g}.",
            f"Check that a better policy can earn more. If that takes reaching a distant goal, use {explore}.",
        )
    if transcript.replay.changed_outcome:  # it is paid for time, and other actions have changed how long that is
        return None
    ends = ", and every episode earned the same" if episodes > 1 else ""
    return Symptom(
        "constant reward",
        f"The reward was {rewards[0]:.4g} in all {played}{ends}.",
        f"Make it depend on what the agent does. If a distant goal ends the episode sooner, use {explore}.",
    )


def _hidden_state(hidden: HiddenState) -> Symptom | None:
    if hidden.verdict != "yes":
        return None
    past = "the step before" if hidden.lag == 1 else f"the last {hidden.lag:,} steps"
    return Symptom(
        "hidden state",
        f"The observation hides part of the state: knowing {past} removes {min(hidden.gain, 0.99):.0%} of the error in "
        f"forecasting {hidden.target}.",
        "Add what is missing to the observation, or give the policy a memory, as in PPO(memory=64).",
    )


def _time_limit(transcript: Transcript) -> Symptom | None:
    limit = terminating_limit(transcript)
    if limit is None or limit.steps < SHORTEST_LIMIT or may_show_time(transcript, limit.steps):
        return None
    share = f"All {limit.of:,}" if limit.episodes == limit.of else f"{limit.episodes:,} of the {limit.of:,}"
    return Symptom(
        "time limit as termination",
        f"{share} terminated episodes ended at step {limit.steps:,}, and the observation does not show the time.",
        "If that is a time limit, return truncated=True and terminated=False there. If the task really ends then, "
        "add the time left to the observation.",
    )


def _whose(transcript: Transcript) -> str:
    return f" of {listed(transcript.agents, most=3)}" if transcript.agents else ""


def _constant_fields(transcript: Transcript) -> Symptom | None:
    if len(transcript) < MANY_STEPS or len(transcript.lengths) < FEWEST_EPISODES:  # a goal changes only between them
        return None
    fields = [field for field in transcript.fields if field.kind is not Kind.MASK]
    played = f"never changed in {counted(len(transcript), 'step')} of random play"
    if not any(field.has_changed.any() for field in fields):
        if transcript.lengths.max() == 1 or sum(len(field.has_changed) for field in fields) <= 1:
            return None  # a bandit, or a game without a state, has a stand-in for an observation
        advice = "Check that reset() and step() build it from the current state."
        return Symptom("constant field", f"The observation{_whose(transcript)} {played}.", advice)

    whole, elements = [], []
    for field in fields:
        if field.kind in (Kind.AMOUNTS, Kind.GRID) and not field.has_changed.any():
            whole.append(field)
        elif field.kind is Kind.AMOUNTS and not transcript.agents:  # agents' vectors have room for what others use
            elements += _constant_elements(transcript, field)
    if not whole and not elements:
        return None
    names = listed([*(field.text for field in whole), *elements], most=5)
    advice = "Check that the env updates it. That is harmless if it changes only where random play does not reach"
    if whole:
        advice += f", and if it is meant to stay, drop_fields={[field.name for field in whole]} leaves it out"
    return Symptom("constant field", f"{names}{_whose(transcript)} {played}.", f"{advice}.")


def _constant_elements(transcript: Transcript, field: Field) -> list[str]:
    if len(field.has_changed) > MOST_CONSTANT_ELEMENTS:
        return []
    values, (low, high) = transcript.observations[0, field.columns], box_bounds(field.space)
    is_flag = ((low == 0) & (high == 1) & ((values == 0) | (values == 1))) | (low == high)
    is_constant = ~field.has_changed & ~is_flag
    return [name for name, flag in zip(field.column_names, is_constant, strict=True) if flag]


def _sizes(transcript: Transcript) -> dict[str, float]:
    """The root mean square of each amount that changes. A long vector has the median of its elements'."""
    sizes = {}
    for field in transcript.fields:
        has_changed = field.has_changed[field.kept]
        if field.kind is not Kind.AMOUNTS or not has_changed.any():
            continue
        of_columns = np.sqrt(np.square(transcript.observations[:, field.columns], dtype=np.float64).mean(axis=0))
        is_judged_alone = has_changed
        if len(field.has_changed) > MOST_SCALED_ELEMENTS:
            sizes[field.text] = float(np.median(of_columns[has_changed]))
            is_judged_alone = has_changed & (of_columns >= HUGE) & (sizes[field.text] < LARGE)
        named = zip(field.column_names, of_columns.tolist(), is_judged_alone, strict=True)
        sizes |= {name: size for name, size, flag in named if flag}
    return {name: size for name, size in sizes.items() if size}


def _out_of_scale(transcript: Transcript) -> Symptom | None:
    sizes, odd = _sizes(transcript), {}
    for name, size in sizes.items():
        usual = float(np.median([other for key, other in sizes.items() if key != name] or [1.0]))
        if size >= HUGE or (size >= LARGE and size >= RATIO * usual) or (size <= TINY and RATIO * size <= usual):
            odd[name] = size
    if not odd:
        return None
    evidence = listed(
        [f"{name}{_whose(transcript)} is typically {figure(float(f'{size:.2g}'))}" for name, size in odd.items()],
        most=3,
    )
    if rest := [size for name, size in sizes.items() if name not in odd]:
        evidence += f", where the other inputs are about {np.median(rest):.2g}"
    return Symptom(
        "field out of scale",
        f"{evidence}.",
        "Rescale it in the env to about 1, or keep normalize_observations=True, as covey.fit and covey auto do. In an "
        "RLlib config, set observation_filter.",
    )
