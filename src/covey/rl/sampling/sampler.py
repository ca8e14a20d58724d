"""A trial's sampling and evaluation workers, started when first needed."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import psutil

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.errors import EnvError
from covey.common.notices import Notice, collecting, notify, pass_on
from covey.envs.agents.adapter import Cast
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.changes import Setup
from covey.envs.observations import BadValueError, ConstantTexts
from covey.envs.provenance import Provenance, file_digests
from covey.envs.spaces import gymnasium_space, without_bounds
from covey.placement.feasibility import require_room
from covey.placement.layout import deal
from covey.rl.agents.lineup import ROLES, Lineup
from covey.rl.agents.settings import AgentMapping
from covey.rl.data.fragment import Sample
from covey.rl.kernels import ACTING
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.sampling.layout import ProcessLayout, lay_out
from covey.rl.sampling.pool import WorkerPool, changes_to_envs
from covey.rl.sampling.recipe import Quota, Seen, Snapshot, WorkerRecipe
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings, least_memory
from covey.store.state import State

GENERATIONS_PER_BATCH = 1_000_000  # keeps the seeds of workers started at different times apart


class Sampler:
    def __init__(
        self, settings: Settings, resources: Resources, describe: Callable[[Any, PolicySpaces], PolicyDescription]
    ) -> None:
        self._settings, self._resources, self._describe = settings, resources, describe
        self._steps = dict(zip(settings.worker_indices, settings.fragment_lengths, strict=True))
        self._sampling: WorkerPool | None = None
        self._evaluation: WorkerPool | None = None
        self._saved: dict[str, list[State]] = {}  # until the workers start
        self._inherited: dict[str, list[State]] = {}  # from PBT's donor, the changes to envs that start afresh
        self._generation = self._restarts_before = self._evaluation_restarts_before = 0
        self._lineup = Lineup(settings.multiagent)
        self._setup = Setup.NO
        self._request: tuple[Any, ...] = ()  # for the evaluation workers, until it is sent
        self.evaluation_crashes = 0  # since training began
        self.layout: ProcessLayout | None = None
        self.env_kind, self.provenance = "plain", Provenance()
        self.descriptions: dict[
            str, PolicyDescription
        ] = {}  # with the spaces of the training envs, once those are seen
        self.cast: Cast | None = None  # of an env that has been seen, unless it is a Gymnasium env

    @property
    def agents(self) -> list[Any]:
        return list(self.cast.spaces) if self.cast else []

    def _recipe(self, is_evaluation: bool) -> WorkerRecipe:
        settings, lineup = self._settings, self._lineup
        if is_evaluation:
            has_own_mapping, settings = "policy_mapping_fn" in settings.evaluation_config, settings.for_evaluation
            lineup = (
                dataclasses.replace(lineup, settings=settings.multiagent, mapping=None) if has_own_mapping else lineup
            )
        # The source and the observer stand for these, which may be large or unpicklable.
        bare = dataclasses.replace(self._settings, env=None, env_config={}, evaluation_config={}, callbacks=None)
        bare = dataclasses.replace(bare, info_metrics=settings.info_metrics)
        source, observer = settings.find_env(), self._resources.observer
        in_threads = bool(self.layout and self.layout.steps_in_threads and not is_evaluation)
        return WorkerRecipe(bare, self._describe, source, settings.explore, lineup, is_evaluation, observer, in_threads)

    def adopt(self, settings: Settings, lineup: Lineup) -> None:
        """`settings` differ only in their policies and mapping."""
        self._settings, self._lineup = settings, lineup
        wanted = {*lineup.known, *lineup.settings.roles}
        self.descriptions = {name: own for name, own in self.descriptions.items() if name in wanted}
        for is_evaluation, pool in enumerate((self._sampling, self._evaluation)):
            if pool and self.agents:
                recipe = self._recipe(bool(is_evaluation))
                self._take_spaces(recipe, pool.adopt(recipe))

    def follow(self, settings: Settings) -> None:
        """`settings` differ only in how policies learn, and in the number and the length of evaluation's episodes."""
        if self._evaluation and settings.evaluation_max_episode_steps != self._settings.evaluation_max_episode_steps:
            pool, self._evaluation = self._evaluation, None
            self._saved["evaluation"] = pool.call("save")
            pool.close()
        self._settings = settings

    def _start(self, is_evaluation: bool) -> WorkerPool:
        ensure_compiled(ACTING)
        around = self._resources
        self.layout = self.layout or lay_out(self._settings, around, is_evaluation)
        self.release_env()
        recipe = self._recipe(is_evaluation)
        layout = self.layout.evaluation if is_evaluation else self.layout.sampling
        role = "evaluation" if is_evaluation else "sampling"
        saved = dict(zip(recipe.indices, self._saved.get(role, []), strict=False))
        inherited = dict(zip(recipe.indices, self._inherited.pop(f"{role}_changes", []), strict=False))
        generation = 0 if saved else self._generation
        with _explaining_lost_episodes(recipe) if self.layout.has_one_instance else contextlib.nullcontext():
            pool = WorkerPool(recipe, layout, around.make_backend, generation, saved or inherited)
        try:
            self._take_spaces(recipe, pool.call("seen"))
        except BaseException:
            pool.close()
            raise
        return pool

    def release_env(self) -> None:
        """If the env allows one instance, close that. Its workers go on as after a resume, when next needed."""
        if self.layout and self.layout.has_one_instance and (self._sampling or self._evaluation):
            self._saved = {role: saved for role, saved in self.save().items() if role not in self._inherited}
            self.close()

    def _take_spaces(self, recipe: WorkerRecipe, seen: list[Seen]) -> None:
        if len(sizes := {one.vector_size for one in seen}) > 1:
            raise EnvError(f"The workers' vector envs have the sizes {sorted(sizes)}. Make them all one size.")
        self.cast = self.cast if recipe.is_evaluation and self.cast else seen[0].cast
        if not recipe.is_evaluation:
            files = file_digests(self._settings.env_config, self._settings.evaluation_config.get("env_config", {}))
            self.env_kind, self.provenance = seen[0].kind, (seen[0].provenance or {}) | {"files": files}
            for name, spaces in seen[0].spaces[0].items():
                if name not in self.descriptions or self.descriptions[name].spaces != spaces:
                    self.descriptions[name] = self._describe(self._settings.of_policy(name), spaces)
            least = least_memory(self._settings, {name: own.sizes for name, own in self.descriptions.items()})
            require_room(least, psutil.virtual_memory().total)  # the plan may not have known the spaces
        texts = ConstantTexts()  # each worker watches its own, but they may differ from one worker to the next
        for index, own in zip(recipe.indices, seen, strict=True):
            who = f"{recipe.source.name} in {'evaluation ' if recipe.is_evaluation else ''}worker {index}"
            for name, spaces in (pair for by_policy in own.spaces for pair in by_policy.items()):
                self._require_same_spaces(who, name, spaces, recipe.is_evaluation)
            try:
                for path, text in own.texts:
                    texts.note(path, text)
            except BadValueError as error:
                raise EnvError(f"{who}: {error}.") from None

    def _require_same_spaces(self, who: str, name: str, found: PolicySpaces, is_evaluation: bool) -> None:
        trained = self.descriptions[name].spaces if name in self.descriptions else self._lineup.known.get(name)
        if not trained:
            raise EnvError(f"{who} needs a policy {name!r}, which training does not have. Name it in `policies`.")
        expected, policy = (
            self._lineup.known.get(name, trained),
            f"the policy {name!r}" if self.agents else "the policy",
        )
        for role, ours, theirs in zip(
            ROLES, map(without_bounds, expected[:2]), map(without_bounds, found[:2]), strict=True
        ):
            if ours != theirs:
                raise EnvError(
                    f"The {role} of {who} is {theirs}, but {policy} is for {ours}. All envs of one policy need the "
                    "same spaces."
                )
        if found.actions != trained.actions and is_evaluation and self._settings.of_policy(name).normalize_actions:
            raise EnvError(
                f"The action_space of {who} is {gymnasium_space(found.actions)}, but {policy} trains on "
                f"{gymnasium_space(trained.actions)}. Its actions would be stretched, so the score would not be the "
                "saved policy's. Give both envs the same bounds, or score a checkpoint with covey.evaluate(path, "
                "env_config=...), which keeps the amounts."
            )
        if found.actions != trained.actions:
            notify(
                f"The action_space of {who} is {gymnasium_space(found.actions)}, and its actions are fitted to that. "
                f"But compute_single_action and a saved policy give actions for {gymnasium_space(trained.actions)}.",
                topic="action bounds",
            )

    @property
    def sampling(self) -> WorkerPool:
        self._sampling = self._sampling or self._start(is_evaluation=False)
        return self._sampling

    @property
    def evaluation(self) -> WorkerPool:
        self._evaluation = self._evaluation or self._start(is_evaluation=True)
        return self._evaluation

    @property
    def processes(self) -> int:
        """How many the sampling workers are spread over."""
        return self.layout.sampling.processes if self.layout else 0

    @property
    def overlaps(self) -> bool:
        """Whether workers act one version behind. That changes the result, so it never depends on a time or a place."""
        settings = self._settings
        return settings.always_overlaps or (settings.samples_while_learning and self.env_kind != "compiled")

    def learning_cpus(self, evaluates: bool) -> int:
        """Those that no sampler and no evaluation needs while the learner works."""
        settings, layout, busy = self._settings, self.layout, 0
        if layout and evaluates and settings.evaluation_parallel_to_training and not layout.evaluation.includes_own:
            busy += layout.evaluation.processes * layout.evaluation.threads
        if layout and settings.samples_while_learning and not layout.samplers_are_idle:
            pool = layout.sampling
            busy += (pool.processes - len(pool.nodes) - pool.includes_own) * pool.threads
        return max(1, math.floor(self._resources.cpus + self._resources.lent_cpus() - busy + 1e-9))

    def kept_ready(self) -> contextlib.AbstractContextManager[None]:
        group = self.sampling.only_group
        return group.kept_ready() if group else contextlib.nullcontext()

    def sample_round(self, snapshots: Mapping[str, Snapshot]) -> list[Sample]:
        """Each worker's, in their order. The first also counts the processes that had to be restarted."""
        pool = self._sampling or self.sampling
        if group := pool.only_group:
            return group.sample(snapshots, self._steps)
        before, (first, *others) = pool.restarts, pool.call("sample", snapshots, self._steps)
        return [self._with_deaths(first, pool.restarts - before), *others]

    def _with_deaths(self, sample: Sample, deaths: int) -> Sample:
        episodes = sample.episodes + self._crashed_episodes(deaths)
        return sample._replace(episodes=episodes, restarts=sample.restarts + deaths)

    def _crashed_episodes(self, deaths: int) -> list[EpisodeSummary]:
        """One for each process that has died. What its episode had earned is lost with it."""
        if self._settings.crashed_episodes == "drop":
            return []
        return [EpisodeSummary(0.0, 0, crashed=True)] * deaths

    def start_batch(self, snapshots: Mapping[str, Snapshot]) -> None:
        """Workers in this process sample at once, since the snapshots' weights are about to change."""
        settings, pool = self._settings, self.sampling
        rounds = settings.batch_steps // (sum(self._steps.values()) * settings.num_envs_per_worker)
        self._restarts_before = pool.restarts
        pool.start("sample_rounds", snapshots, self._steps, rounds)
        pool.do_own_part()

    def finish_batch(self) -> list[Sample]:
        """Round by round."""
        first, *others = (sample for own in zip(*self.sampling.finish(), strict=True) for sample in own)
        return [self._with_deaths(first, self.sampling.restarts - self._restarts_before), *others]

    def start_evaluation(self, snapshots: Mapping[str, Snapshot], number: int) -> None:
        """Each worker's share is fixed beforehand. Taking the first episodes to finish would favour short ones."""
        settings = self._settings
        total, is_steps = settings.evaluation_duration, settings.evaluation_duration_unit == "timesteps"
        if total == "auto":
            total, is_steps = settings.evaluation_steps, True
        self._start_playing("evaluate", copy.deepcopy(snapshots), number, self._quotas(int(total), is_steps))

    def _start_playing(self, method: str, *arguments: object) -> None:
        self._request = (method, *arguments)
        if not (self.layout and self.layout.has_one_instance):  # else training may yet need the env
            self._send_request()

    def _send_request(self) -> None:
        (method, *arguments), self._request = self._request, ()
        self._evaluation_restarts_before = self.evaluation.restarts
        self.evaluation.start(method, *arguments)

    def finish_evaluation(self) -> list[EpisodeSummary]:
        if self._request:
            self._send_request()
        episodes = [episode for played in self.evaluation.finish() for episode in played]
        episodes += self._crashed_episodes(self.evaluation.restarts - self._evaluation_restarts_before)
        self.evaluation_crashes += sum(episode.crashed for episode in episodes)
        return episodes

    def _quotas(self, total: int, is_steps: bool) -> dict[int, Quota]:
        indices = self._settings.evaluation_worker_indices
        shares = zip(indices, map(len, deal(total, len(indices))), strict=True)
        return {index: Quota(math.inf, share) if is_steps else Quota(share, math.inf) for index, share in shares}

    def play(
        self, snapshots: Mapping[str, Snapshot], match: AgentMapping, number: int, games: int
    ) -> list[EpisodeSummary]:
        """Evaluation workers play these, greedily unless evaluation_config says to explore."""
        explores = bool(self._settings.evaluation_config.get("explore"))
        self._start_playing("play", snapshots, match, explores, number, self._quotas(games, False))
        return self.finish_evaluation()

    def apply(self, function: Callable[[Any], Any], is_evaluation: bool) -> list[Any]:
        """Call the user's function with each training worker, or with each evaluation worker."""
        pool = self.evaluation if is_evaluation else self.sampling
        return pool.apply(function, self._setup)

    @contextlib.contextmanager
    def setting_up(self, is_repeated: bool) -> Iterator[None]:
        """Around on_algorithm_init. It `is_repeated` if a checkpoint with the same config has just been restored."""
        self._setup = Setup.REPEATED if is_repeated else Setup.NEW
        try:
            yield
        finally:
            self._setup = Setup.NO

    def save(self) -> dict[str, list[State]]:
        pools = {"sampling": self._sampling, "evaluation": self._evaluation}
        saved = {role: pool.call("save") if pool else self._saved.get(role, []) for role, pool in pools.items()}
        return saved | self._inherited

    def load(self, saved: dict[str, list[State]], batches: int) -> None:
        """Workers go on from `saved` if they are as many as it has, and start on fresh episodes otherwise."""
        self.close()
        envs = [self._settings.num_envs_per_worker] * len(self._settings.worker_indices)
        saved_envs = [worker.get("num_envs_per_worker", len(worker["slots"])) for worker in saved.get("sampling", [])]
        self._saved = saved if saved_envs == envs else {}
        if not self._saved and any(map(changes_to_envs, saved.get("sampling", []))):
            notify(
                "The checkpoint has another number of workers or envs, so what foreach_env or a callback had set on "
                "its envs is not restored. Set it again in on_checkpoint_loaded."
            )
        self._inherited = {key: changes for key, changes in saved.items() if key.endswith("_changes")}
        self._generation = batches * GENERATIONS_PER_BATCH

    def close(self) -> None:
        pools, self._sampling, self._evaluation = (self._sampling, self._evaluation), None, None
        for pool in filter(None, pools):
            pool.close()


@contextlib.contextmanager
def _explaining_lost_episodes(recipe: WorkerRecipe) -> Iterator[None]:
    """For an env with one instance. What is a small loss at a resume then comes with each evaluation."""
    said: list[Notice] = []
    try:
        with collecting() as said:
            yield
    finally:
        pass_on(said)
    if any(notice.topic == "episode not restored" for notice in said):
        notify(
            f"{recipe.source.name} allows one instance, so training gets a new env after each evaluation. If the env "
            "remembers something between episodes, such as its place in a list of scenarios, that starts over each "
            "time. Give it get_state() and set_state(), or draw the scenario from self.np_random."
        )
