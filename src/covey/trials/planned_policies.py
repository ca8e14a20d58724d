"""A trial's policies as the plan sees them, as far as a look at the env tells."""

import math
from typing import NamedTuple

from covey.common.notices import collecting
from covey.common.wording import counted, listed
from covey.envs.actions import action_shape
from covey.envs.images import Image, images_in
from covey.envs.spaces import value_count
from covey.rl.agents.lineup import PAST, Lineup, Seating
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.learner_choice import choose
from covey.rl.policy import custom_model
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.hooks import check_hooks
from covey.rl.policy.placement import reading_obstacle
from covey.rl.settings import Settings, least_memory
from covey.rl.with_torch import require_torch
from covey.trials.agent_results import ExpectedAgents
from covey.trials.preview import Seen

_SCHEDULES = "lr_schedule", "entropy_coeff_schedule"


def _can_be_made(description: PolicyDescription) -> bool:
    """A module of the user's that fails here is left for its trial to report, so that the other trials run."""
    try:
        reading_obstacle(description)
    except Exception:
        return False
    return True


class _Network(NamedTuple):
    settings: Settings
    seen: Seen
    images: list[Image]
    description: PolicyDescription | None  # None where the spaces are not known

    @classmethod
    def checked(cls, spec: AlgorithmSpec, settings: Settings, seen: Seen) -> "_Network":
        for model in settings.models:
            if model.custom_model:
                require_torch("custom_model")
                module_class = custom_model.find(model.custom_model, model.custom_model_config)
                with collecting():  # the trial gives its notices
                    check_hooks(module_class, model.custom_model_config)
        space, description = seen.observations, None
        images = images_in(space, settings.action_mask_key, bool(settings.model.conv_filters)) if space else []
        with collecting():  # the trial gives those notices, and these calls raise if the spaces do not suit
            if space and images:
                Body.of(settings, settings.model, space)
            if space and seen.actions and seen.is_own:
                description = spec.describe_policy(settings, PolicySpaces(space, seen.actions))
            if description and not _can_be_made(description):
                description = None
            choose(settings, description, settings.num_gpus)
        return cls(settings, seen, list(description.body.images) if description else images, description)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """An observation's numbers, the words of its images, and an action's numbers. Where unknown, the least."""
        seen, images = self.seen, self.convolved
        if not (seen.observations and seen.is_own):
            return 1, 0, 1
        if self.description:
            return self.description.vector_size, *self.description.sizes[1:]
        vector_size = value_count(seen.observations) - sum(math.prod(image.shape) for image in images)
        return (
            vector_size,
            sum(image.words for image in images),
            action_shape(seen.actions).width if seen.actions else 1,
        )

    @property
    def convolved(self) -> list[Image]:
        return self.images if self.settings.convolves_images else []


class PlannedPolicies:
    """Raises for whatever would keep them from training."""

    def __init__(self, spec: AlgorithmSpec, settings: Settings, seen: Seen) -> None:
        self._settings, self._agents = settings, settings.multiagent
        self._seating, self._roles = None, dict(self._agents.roles)
        if seen.cast and seen.is_own:
            self._seating = Seating(Lineup(self._agents), seen.cast, settings.action_mask_key)
            self._seating.require_mapped()
            self._roles = self._seating.roles
            by_name = {name: Seen(*spaces[:2], True) for name, spaces in self._seating.networks().items()}
        else:
            by_name = {name: seen for name, role in self._roles.items() if not role.script} or {DEFAULT_POLICY: seen}
        self._networks = {name: _Network.checked(spec, settings.of_policy(name), own) for name, own in by_name.items()}
        is_multi = True if seen.cast or self._agents.needs_agents else False if seen.observations else None
        pool = self._agents.self_play
        self.expected = ExpectedAgents(
            is_multi,
            (*self._roles, *([PAST] if pool else [])) if self._roles else (),
            tuple(filter(self._agents.is_trained, self._networks)),
            tuple(map(str, self._seating.agents)) if self._seating else (),
            tuple(pool.opponents) if pool else (),
        )

    @property
    def is_torch(self) -> bool:
        return any(
            choose(own.settings, own.description, own.settings.num_gpus).is_torch for own in self._networks.values()
        )

    @property
    def image_words(self) -> int:
        return max(sum(image.words for image in own.convolved) for own in self._networks.values())

    def least_memory(self) -> dict[str, int]:
        return least_memory(self._settings, {name: own.sizes for name, own in self._networks.items()})

    def _by_policy(self, texts: dict[str, str]) -> str:
        distinct = list(dict.fromkeys(texts.values()))
        if len(distinct) == 1:
            return distinct[0]
        return "; ".join(f"{listed((n for n in texts if texts[n] == text), most=3)}: {text}" for text in distinct[:4])

    def learners(self, gpus: float) -> str:
        return self._by_policy(
            {n: str(choose(own.settings, own.description, gpus)) for n, own in self._networks.items()}
        )

    def facts(self) -> dict[str, str]:
        learning = {name: self._networks[name] for name in self.expected.trained}
        each = {
            n: own.settings.facts(own.sizes[0] if own.seen.is_own else None, *own.sizes[1:])
            for n, own in learning.items()
        }
        facts = {
            heading: self._by_policy({n: own[heading] for n, own in each.items()})
            for heading in next(iter(each.values()), ())
        }
        if "Replay" in facts and len(learning) > 1:
            facts["Replay"] = f"a buffer for each of {len(learning)} policies. {facts['Replay']}"
        return (self._of_agents() if self.expected.has_several else {}) | facts

    def _of_agents(self) -> dict[str, str]:
        facts, own, seating = {}, self._agents, self._seating
        if seating:
            unit = "each agent's steps" if own.count_steps_by == "agent_steps" else "env steps, whoever acts in them"
            facts["Agents"] = f"{listed(seating.agents, most=6)}. Batches and schedules count {unit}"
            has_schedule = any(getattr(self._settings, name, None) for name in _SCHEDULES)
            if has_schedule and getattr(self._settings, "schedules_count_agent_steps", False):
                facts["Agents"] += f". As in RLlib, {listed(_SCHEDULES)} count each agent's steps"
        if self._roles:
            facts["Policies"] = "; ".join(map(self._policy_text, list(self._roles)[:6])) + (
                f"; and {len(self._roles) - 6:,} more" if len(self._roles) > 6 else ""
            )
        if own.centralized_critic:
            sees = "the env's state(), or else all observations"
            if seating:
                sees = "the env's state()" if seating.cast.state_size else "all agents' observations"
            facts["Critic"] = f"centralised (MAPPO): besides its agent's observation, it sees {sees}"
        if pool := own.self_play:
            facts["Rivals"] = (
                f"itself in {pool.latest_share:.0%} of the episodes, and else one of up to {pool.pool_size} "
                f"past versions. It is rated on {counted(pool.games, 'game')} against {listed(pool.opponents)}"
            )
        return facts

    def _policy_text(self, name: str) -> str:
        script = self._roles[name].script
        what = f"is the script {script}" if script else "learns" if name in self.expected.trained else "is frozen"
        what = "plays at random" if script and script.is_random else what
        agents = self._seating.agents_by_policy().get(name) if self._seating else None
        return f"{name} {what}" + (f", as {listed(agents, most=3)}" if agents else "")
