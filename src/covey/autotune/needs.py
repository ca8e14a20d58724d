"""From an env's traits to the options that it needs, with rivals where the evidence leaves a doubt."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from covey import nn
from covey.autotune.traits import Traits
from covey.common.wording import listed

MEMORY, FEWEST_FRAMES, MOST_FRAMES = 64, 4, 8
SHORTEST_SEQUENCE, LONGEST_SEQUENCE = 20, 64
RARE = 0.25  # the share of random episodes with a reward, below which novelty may help


class Option(NamedTuple):
    name: str  # empty if it adds nothing
    settings: Mapping[str, Any]  # of `covey.algorithms`


class Need(NamedTuple):
    options: tuple[Option, ...]  # the likeliest first
    reason: str


class Recipe(NamedTuple):
    """One option for each need."""

    options: tuple[Option, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for option in self.options for name, value in option.settings.items()}

    def name_for(self, algorithm: str) -> str:
        """Such as "PPO with memory"."""
        additions = [option.name for option in self.options if option.name]
        return f"{algorithm} with {listed(additions)}" if additions else algorithm


NOTHING, NOVELTY = Option("", {}), Option("novelty", {"novelty": 1.0})


def _for_texts(traits: Traits) -> Need | None:
    if not traits.changing_texts:
        return None
    names = listed(map(repr, traits.changing_texts))
    reason = f"a network cannot read {names}, whose text changes (if the agent needs it, give it as numbers)"
    return Need((Option(f"no {names}", {"drop_fields": list(traits.changing_texts)}),), reason)


def _for_lists(traits: Traits) -> Need | None:
    def option(network: nn.Sets | None) -> Option:
        return Option(f"nn.{network!r}", {"network": network}) if network else NOTHING

    if not traits.entities.networks:
        return None
    return Need(tuple(map(option, traits.entities.networks)), traits.entities.reason)


def _for_goals(traits: Traits) -> Need | None:
    if not traits.has_goals:
        return None
    return Need((Option("hindsight", {"hindsight": True}),), "the env can give the reward for any goal")


def _for_hidden_state(traits: Traits, is_replayed: bool) -> Need | None:
    """From replay, frames learn more than a memory does, and at less cost. But they hold only a few observations."""
    hidden = traits.hidden
    if hidden is None or hidden.verdict == "no":
        return None
    count = max(FEWEST_FRAMES, hidden.lag + 1)
    frames = Option(f"{count} frames", {"frames": count})
    memory = Option("memory", {"memory": MEMORY})
    if not is_replayed:
        steps = min(max(2 * hidden.lag, SHORTEST_SEQUENCE), LONGEST_SEQUENCE)
        memory = Option("memory", {"memory": MEMORY, "sequence_steps": steps})
    figure = f"history removes {hidden.gain:.0%} of the error in predicting what follows"
    do_frames_suffice = count <= MOST_FRAMES and not hidden.needs_actions
    best = frames if is_replayed and do_frames_suffice else memory
    if hidden.verdict == "unclear":
        return Need((NOTHING, best), f"{figure}, which may or may not matter")
    if is_replayed:  # its steps are too few to share with a rival
        return Need((best,), figure)
    return Need((memory, frames if do_frames_suffice else NOTHING), figure)


def _for_rare_rewards(traits: Traits) -> Need | None:
    if not traits.has_seen_reward:
        return Need((NOVELTY,), "random play finds no reward")
    if traits.rewarded_share < RARE:
        return Need((NOTHING, NOVELTY), f"random play finds a reward in {traits.rewarded_share:.0%} of its episodes")
    return None


def needs_of(traits: Traits, is_replayed: bool, is_warm: bool, fixed: Mapping[str, Any]) -> list[Need]:
    """Those that the user's own settings do not answer, with the weightiest doubt first."""
    found = [
        (_for_texts(traits), {"keep_fields", "drop_fields"}),
        (_for_lists(traits), {"network"}),
        (_for_goals(traits), {"hindsight"}),
        (_for_hidden_state(traits, is_replayed), {"memory", "frames"}),
        (None if is_warm else _for_rare_rewards(traits), {"novelty"}),  # a teacher shows the way
    ]
    return [need for need, names in found if need and not names & fixed.keys()]


@dataclasses.dataclass(frozen=True)
class Field:
    """The recipes that race. The first is the favourite, and each other differs from it in one option."""

    recipes: list[Recipe]
    reasons: list[str]


def field_for(needs: list[Need], can_train: Callable[[Recipe], bool], most: int) -> Field:
    """An option that the algorithm cannot take, or not beside the earlier ones, is passed over."""
    chosen: list[Option] = []
    reasons: list[str] = []
    alternatives: list[tuple[int, Option]] = []
    for need in needs:
        possible = [option for option in need.options if can_train(Recipe((*chosen, option)))]
        if possible and possible != [NOTHING]:
            alternatives += [(len(chosen), option) for option in possible[1:]]
            chosen.append(possible[0])
            reasons.append(need.reason)
    rivals = [Recipe((*chosen[:place], option, *chosen[place + 1 :])) for place, option in alternatives]
    return Field([Recipe(tuple(chosen)), *filter(can_train, rivals)][:most], reasons)
