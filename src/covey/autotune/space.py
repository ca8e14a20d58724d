"""The algorithm and the recipes that `covey.auto` starts with. They follow from spaces and measurements alone."""

import dataclasses

from covey.algorithms import SAC
from covey.algorithms.off_policy import OffPolicyAlgorithm
from covey.autotune import on_policy, replay
from covey.autotune.fixed import AlgorithmClass
from covey.autotune.needs import Field, Recipe, field_for, needs_of
from covey.autotune.survey import Survey
from covey.autotune.terms import Start, Terms, can_train, policy_spaces, rounded
from covey.common.nested import Config

STEPS_FOR_PPO = 150_000  # with fewer, replay makes more of each
STEPS_FOR_NOVELTY = 20_000  # with fewer, it has no time to find anything
LEAST_REPLAYED_SECONDS, SLOW_SECONDS = 5e-4, 5e-3  # of a step: for replay to pay with few steps, and with any number
MOST_RECIPES = 4


def start_for(env: Survey, terms: Terms) -> Start:
    algorithm_class = _replaying_class(env, terms)
    start = _with_replay(algorithm_class, env, terms) if algorithm_class else _on_policy(env, terms)
    contenders = [one._replace(config=one.config | _of_agents(env)) for one in start.contenders]
    return dataclasses.replace(start, contenders=contenders)


def _of_agents(env: Survey) -> Config:
    if len({repr(spaces) for spaces in env.cast.spaces.values()}) > 1:
        return {"policy_mapping_fn": "agent_id"}
    return {"self_play": {}} if env.is_zero_sum else {}


def _field(algorithm_class: AlgorithmClass, env: Survey, terms: Terms) -> Field:
    most = min(max(terms.cpus, 2), MOST_RECIPES) if terms.is_timed else 2
    needs = needs_of(env.traits, issubclass(algorithm_class, OffPolicyAlgorithm), terms.is_warm, terms.fixed.settings)
    return field_for(
        needs,
        lambda recipe: can_train(algorithm_class, recipe.settings, terms.fixed, env),
        1 if env.findings.only_one else most,
    )


def _are_steps_scarce(env: Survey, terms: Terms) -> bool:
    if terms.steps < STEPS_FOR_PPO and terms.steps * env.update_seconds < terms.seconds:
        return True
    if not terms.is_timed:
        return False
    layout, sampling = on_policy.layout_for(env, terms, Recipe()), on_policy.sampling_seconds(env)
    least_seconds = max(on_policy.learning_seconds(env, terms, Recipe()), LEAST_REPLAYED_SECONDS)
    has_few = on_policy.expected_steps(env, terms, Recipe(), layout) < STEPS_FOR_PPO and sampling > least_seconds
    return has_few or (sampling > SLOW_SECONDS and sampling / layout.copies > 2 * LEAST_REPLAYED_SECONDS)


def _needs_novelty(env: Survey, terms: Terms) -> bool:
    """Only PPO has it."""
    if env.traits.has_seen_reward or terms.is_warm:
        return False
    steps = on_policy.expected_steps(env, terms, Recipe(), on_policy.layout_for(env, terms, Recipe()))
    return steps >= STEPS_FOR_NOVELTY


def _replaying_class(env: Survey, terms: Terms) -> AlgorithmClass | None:
    """The first that takes the env's spaces, if replay suits the env or is all that the user allows."""
    allowed = terms.fixed.algorithms
    replaying = [one for one in allowed if issubclass(one, OffPolicyAlgorithm)]
    if terms.is_constrained:
        replaying.sort(key=lambda one: one is not SAC)  # which constraints steer
    fitting = [
        one
        for one in replaying
        if policy_spaces(env) and can_train(one, _field(one, env, terms).recipes[0].settings, terms.fixed, env)
    ]
    if len(replaying) == len(allowed):
        return (fitting or replaying)[0]  # the plan says what does not fit
    if on_policy.has_images(env) or not fitting or (terms.is_constrained and fitting[0] is not SAC):
        return None
    has_goals = env.traits.has_goals and not terms.is_constrained  # they do not steer with hindsight
    return fitting[0] if has_goals or (_are_steps_scarce(env, terms) and not _needs_novelty(env, terms)) else None


def _on_policy(env: Survey, terms: Terms) -> Start:
    algorithm_class = terms.fixed.algorithms[0]
    field = _field(algorithm_class, env, terms)
    layout = on_policy.layout_for(env, terms, field.recipes[0])
    recipes = on_policy.with_activations(env, terms, field.recipes, layout.trials)
    contenders = [on_policy.contender(algorithm_class, env, terms, recipe, layout) for recipe in recipes]
    reasons = [*field.reasons, f"the budget holds about {rounded(contenders[0].steps)} steps"]
    return Start(algorithm_class, contenders, layout.trials, reasons, layout.copies)


def _with_replay(algorithm_class: AlgorithmClass, env: Survey, terms: Terms) -> Start:
    field, pace = _field(algorithm_class, env, terms), replay.pace_for(env, algorithm_class, terms)
    contenders = [replay.contender(algorithm_class, env, terms, recipe, pace) for recipe in field.recipes]
    reasons = [*field.reasons, f"the budget holds about {rounded(contenders[0].steps)} steps, and each is replayed"]
    if terms.is_timed and "updates_per_step" not in terms.fixed.settings:
        reasons.append(
            f"a step takes {1000 * env.step_seconds:,.1f} ms and an update {1000 * env.update_seconds:,.1f} ms, so "
            f"with {pace.copies} {'copy' if pace.copies == 1 else 'copies'} of the env, updates_per_step is "
            f"{pace.updates_per_step:g}"
        )
    return Start(
        algorithm_class, contenders, 1, reasons, env.most_copies(terms.cpus) if terms.is_timed else pace.copies
    )
