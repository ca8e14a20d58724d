"""How `covey.auto` sizes PPO, or another algorithm that learns from fresh steps, to the budget and the machine."""

import math
from typing import Any, NamedTuple

from covey import nn
from covey.algorithms import PPO
from covey.autotune.fixed import AlgorithmClass
from covey.autotune.needs import NOVELTY, Option, Recipe
from covey.autotune.survey import Survey
from covey.autotune.terms import Contender, Terms, policy_spaces, trial_config, untimed_copies
from covey.envs.actions import action_shape
from covey.envs.images import category_grids, images_in
from covey.envs.spaces import value_count
from covey.rl.data.discounts import gamma_for
from covey.rl.settings import Settings

MOST_TRIALS, ENVS = 8, 16
STEPS_FOR_BREADTH = 1_000_000  # that each trial must get, before a slow env's CPUs are parted among several
FEWEST_EPOCHS, MOST_EPOCHS = 4, 10
# Guesses of the seconds for each step, which size the first round: of acting, and of one epoch through each part.
STEP_SECONDS, AGENT_SECONDS, EPOCH_SECONDS, WEIGHT_SECONDS = 3e-6, 15e-6, 1.2e-6, 2.5e-10
IMAGE_SECONDS, GRID_SECONDS, MEMORY_SECONDS, ROW_SECONDS = 1e-3, 1.5e-5, 5e-6, 3e-7


class Layout(NamedTuple):
    trials: int
    workers: int
    copies: int  # of the env, that step at the same time in one trial


def _power_of_two(value: float, least: int, most: int) -> int:
    return int(2 ** round(math.log2(min(max(value, least), most))))


def has_images(env: Survey) -> bool:
    return any(images_in(spaces.observations, Settings.action_mask_key) for spaces in policy_spaces(env))


def sampling_seconds(env: Survey) -> float:
    agents = len(env.cast.spaces)
    return env.step_seconds + (STEP_SECONDS if agents == 1 else agents * AGENT_SECONDS)


def _inputs(env: Survey) -> int:
    return max((value_count(spaces.observations) for spaces in policy_spaces(env)), default=1)


def _width(env: Survey) -> int:
    outputs = max((action_shape(spaces.actions).outputs for spaces in policy_spaces(env)), default=1)
    return 64 if _inputs(env) <= 32 and outputs <= 32 else 128


def _epoch_seconds(env: Survey, settings: dict[str, Any]) -> float:
    frames, width = settings.get("frames") or 1, _width(env)
    seconds = max(EPOCH_SECONDS, WEIGHT_SECONDS * width * (frames * _inputs(env) + width))
    if has_images(env):
        seconds = IMAGE_SECONDS
    elif any(category_grids(spaces.observations, Settings.action_mask_key) for spaces in policy_spaces(env)):
        seconds += frames * GRID_SECONDS
    if settings.get("memory"):
        seconds += MEMORY_SECONDS
    if isinstance(settings.get("network"), nn.Sets):
        seconds += ROW_SECONDS * env.traits.entities.rows
    return len(env.cast.spaces) * seconds


def _epochs(env: Survey, terms: Terms, epoch_seconds: float) -> int:
    """Learning takes about as long as sampling. Where steps are the budget, it makes the most of each."""
    if not terms.is_timed or terms.steps * (sampling_seconds(env) + MOST_EPOCHS * epoch_seconds) < terms.seconds:
        return MOST_EPOCHS
    return int(min(max(sampling_seconds(env) / epoch_seconds, FEWEST_EPOCHS), MOST_EPOCHS))


def learning_seconds(env: Survey, terms: Terms, recipe: Recipe) -> float:
    """For each step."""
    epoch = _epoch_seconds(env, recipe.settings | dict(terms.fixed.settings))
    return _epochs(env, terms, epoch) * epoch


def layout_for(env: Survey, terms: Terms, recipe: Recipe) -> Layout:
    """CPUs that cannot speed one trial up go to further trials, unless their steps would come out of the budget."""
    found = env.findings
    if not terms.is_timed:
        copies = untimed_copies(env, terms.steps)
        return Layout(1, copies, copies)
    if found.waits:
        copies = env.most_copies(terms.cpus)
        return Layout(1, copies if found.not_in_threads else 1, copies)
    cpus, learning = 1 if found.only_one else terms.cpus, learning_seconds(env, terms, recipe)
    alone, pooled = (terms.seconds / (sampling_seconds(env) / share + learning) for share in (1, cpus))
    trials = min(cpus, MOST_TRIALS)
    if alone * trials > terms.steps:
        trials = 1
    if pooled <= 1.3 * alone:
        return Layout(trials, 1, 1)
    trials = int(min(max(alone * cpus / STEPS_FOR_BREADTH, 1), trials))
    return Layout(trials, cpus // trials, cpus // trials)


def expected_steps(env: Survey, terms: Terms, recipe: Recipe, layout: Layout) -> float:
    each = sampling_seconds(env) / layout.copies + learning_seconds(env, terms, recipe)
    return min(terms.seconds / each, terms.steps)


def with_activations(env: Survey, terms: Terms, recipes: list[Recipe], trials: int) -> list[Recipe]:
    """ReLU fits thresholds and limits far better, but may stop exploring before it has found a rare reward.

    So where a trial is free, ReLU and tanh race.
    """
    favourite, *rivals = recipes

    def given(activation: Any, recipe: Recipe, name: str = "") -> Recipe:
        if "network" in recipe.settings:
            return recipe
        return Recipe((*recipe.options, Option(name, {"network": nn.MLP(*[_width(env)] * 2, activation=activation)})))

    def usual(recipe: Recipe) -> Recipe:
        is_delicate = has_images(env) or env.is_zero_sum or "novelty" in recipe.settings
        return given("relu" if terms.is_warm or (rivals and not is_delicate) else "tanh", recipe)

    has_network = "network" in favourite.settings | dict(terms.fixed.settings)
    if rivals or trials == 1 or terms.is_warm or has_network or has_images(env) or env.is_zero_sum:
        return [usual(favourite), *(usual(_exploring(env, terms, rival)) for rival in rivals)]
    if "novelty" in favourite.settings:
        return [given("tanh", favourite), given("relu", favourite, "ReLU")]
    return [given("relu", favourite), _exploring(env, terms, given("tanh", favourite, "tanh"))]


def _exploring(env: Survey, terms: Terms, rival: Recipe) -> Recipe:
    """Where random play has met only costs, the favourite may learn to do nothing, so its rival gets novelty."""
    is_open = terms.fixed.algorithms[0] is PPO and "novelty" not in rival.settings | dict(terms.fixed.settings)
    if not is_open or env.traits.has_been_paid or terms.is_constrained or terms.is_warm:
        return rival
    return Recipe((*rival.options, NOVELTY))


def contender(algorithm_class: AlgorithmClass, env: Survey, terms: Terms, recipe: Recipe, layout: Layout) -> Contender:
    steps, found = expected_steps(env, terms, recipe, layout), env.findings
    workers = terms.fixed.workers or layout.workers
    # Many envs make a batch varied, but each must still get through some episodes.
    envs = _power_of_two(steps / 50 / (env.episode_steps or 1000) / workers, 1, max(1, ENVS // workers))
    if terms.is_timed and found.waits and not found.is_vector:
        envs = max(1, layout.copies // workers)
    elif found.conflict and not found.is_vector:
        envs = 1
    chosen = recipe.settings | {"envs": envs * workers, "gamma": gamma_for(0.99, env.mean_duration)}
    if algorithm_class is PPO:
        chosen |= _ppo_settings(env, terms, recipe, steps)
    algorithm = terms.fixed.applied_to(algorithm_class, chosen)
    config = trial_config(algorithm, steps, workers, terms)
    if isinstance(algorithm, PPO) and isinstance(algorithm.novelty, int | float):
        config["novelty"] = float(algorithm.novelty)  # the rounds lower it, like the learning rate
    return Contender(recipe.name_for(algorithm_class.__name__), config, steps)


def _ppo_settings(env: Survey, terms: Terms, recipe: Recipe, steps: float) -> dict[str, Any]:
    fixed, sees_images = dict(terms.fixed.settings), has_images(env)
    batch = _power_of_two(steps / 300, 256, 1024 if sees_images else 16_384)
    batch = fixed.get("batch_steps", max(batch, fixed.get("minibatch_size", 1)))
    remembers = (recipe.settings | fixed).get("memory")
    has_choices = any(action_shape(spaces.actions).choices for spaces in policy_spaces(env))
    rows = _power_of_two(len(env.cast.spaces) * batch / 32, 128 if remembers else 64, 512)
    return {
        "batch_steps": batch,
        "minibatch_size": min(rows, batch),
        "epochs": _epochs(env, terms, _epoch_seconds(env, recipe.settings | fixed)),
        "learning_rate": 3e-4 if terms.is_warm or sees_images else 1e-3,
        "entropy_weight": 0.01 if has_choices and not terms.is_warm else 0.001,
    }
