"""Watching the episodes that an evaluation plays anyway, for the report to show what the policy does."""

from covey.common.measures import parse_measure
from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.agents.game import Game
from covey.envs.info_tallies import InfoTallies
from covey.evaluation.episode_trace import EpisodeTrace
from covey.evaluation.influence import Field, StepSample, influences_on
from covey.evaluation.players import Players
from covey.report.behaviour import Behaviour, Panel, PanelKind, ShownEpisode, Span
from covey.report.evaluation import Evaluation
from covey.rl.policy.policy import Policy

INFLUENCE_SECONDS = 0.25  # for all policies together
MOST_POLICIES, MOST_ACTIONS, MOST_FIELDS, MOST_KPIS = 3, 6, 4, 8


class Watcher:
    """It traces one player's first episode. With `samples_steps`, it also keeps steps from all the episodes."""

    def __init__(self, samples_steps: bool) -> None:
        self._samples_steps = samples_steps
        self.samples: dict[str, StepSample] = {}  # by policy
        self.trace: EpisodeTrace | None = None
        self._unfinished: EpisodeTrace | None = None

    def before_step(self, seed: int, game: Game, players: Players, info: InfoTallies) -> None:
        """Call this once the actions are chosen."""
        if not game.length:
            self._unfinished = None if self.trace else EpisodeTrace(seed, game.env.duration_key is not None)
            for sample in self.samples.values():
                sample.begin_episode()
        if self._unfinished and self._unfinished.is_due(game):
            acting = [seat for seat in game.due if players.is_judged(seat)]
            self._unfinished.note(game, acting, players.judged_return, info)
        if not self._samples_steps:
            return
        for seat in game.due:
            if not (isinstance(seat.player, Policy) and players.is_judged(seat)):
                continue
            if seat.policy not in self.samples and len(self.samples) < MOST_POLICIES:
                self.samples[seat.policy] = StepSample(seat.player)
            if seat.policy in self.samples:
                self.samples[seat.policy].note(seat)

    def after_episode(self, seed: int, game: Game, players: Players, info: InfoTallies) -> None:
        """Call this for each episode that counts."""
        trace, self._unfinished = self._unfinished, None
        if trace and trace.seed == seed:
            trace.note(game, [], players.judged_return, info)
            self.trace = trace


def behaviour_in(evaluation: Evaluation, policy: Watcher | None, baseline: Watcher | None) -> Behaviour | None:
    if policy is None:
        return None
    influences, fields = [], {}
    for name, sample in policy.samples.items():
        found, fields[name] = influences_on(name, sample, INFLUENCE_SECONDS / len(policy.samples))
        influences.append(found)
    ours, theirs = policy.trace, baseline.trace if baseline else None
    if ours is None:
        return Behaviour(episode=None, influences=influences)
    traces = [ours, theirs] if theirs and theirs.seed == ours.seed else [ours]
    first_policy = next(iter(ours.agents.values()), "")
    return Behaviour(episode=_episode(evaluation, traces, fields.get(first_policy, [])), influences=influences)


def _panel(kind: PanelKind, name: str, spans: list[list[Span]], is_choice: bool = False) -> Panel:
    return Panel(kind=kind, name=name, is_choice=is_choice, policy=spans[0], baseline=spans[1] if spans[1:] else [])


def _episode(evaluation: Evaluation, traces: list[EpisodeTrace], fields: list[Field]) -> ShownEpisode:
    """`traces` are the policy's and any baseline's, and `fields` those that move the first agent most."""
    ours = traces[0]
    panels = [_panel("return", "return so far", [trace.returns() for trace in traces])]
    actions = ours.action_values()
    for value, (name, is_choice) in list(actions.items())[:MOST_ACTIONS]:
        panels.append(_panel("action", name, [trace.actions(value) for trace in traces], is_choice))
    panels += _observation_panels(traces, fields)
    kpis, constant, left_out = _kpi_panels(evaluation, traces)
    return ShownEpisode(
        seed=ours.seed,
        has_baseline=len(traces) > 1,
        is_timed=ours.is_timed,
        is_thinned=any(trace.is_thinned for trace in traces),
        panels=panels + kpis,
        constant=constant,
        left_out=left_out + max(0, len(actions) - MOST_ACTIONS) + len(ours.other_agents),
    )


def _observation_panels(traces: list[EpisodeTrace], fields: list[Field]) -> list[Panel]:
    agent = next(iter(traces[0].agents), ONLY_AGENT)
    owner, panels = "" if agent == ONLY_AGENT else f" of {agent}", []
    alike = [trace for trace in traces if next(iter(trace.agents), None) == agent]
    for field in fields[:MOST_FIELDS]:
        if field.place:
            panels.append(_panel("observation", field.name + owner, [one.observations(*field.place) for one in alike]))
    return [panel for panel in panels if panel["policy"]]


def _kpi_panels(evaluation: Evaluation, traces: list[EpisodeTrace]) -> tuple[list[Panel], list[str], int]:
    """Those of the goal come first. The keys that were constant come too, and the number that there is no room for."""
    measures = [parse_measure(evaluation.measures.get(name, "")) for name in evaluation.names]
    given = {key for trace in traces for key in trace.moments[-1].totals}
    keys = [key for key in dict.fromkeys(measure.key for measure in measures if measure) if key in given]
    panels: list[Panel] = []
    constant: list[str] = []
    for key in keys:
        if len(panels) == MOST_KPIS:
            break
        spans = [trace.kpi(key) for trace in traces]
        is_throughout = all(
            len(own) == 1 and own[0][1] - own[0][0] >= 0.999 * trace.moments[-1].time
            for own, trace in zip(spans, traces, strict=True)
        )
        if is_throughout and len({own[0][2] for own in spans}) == 1:
            constant.append(f"{key} = {spans[0][0][2]:g}")
        elif any(spans):
            panels.append(_panel("kpi", key, spans))
    return panels, constant, len(keys) - len(panels) - len(constant)
