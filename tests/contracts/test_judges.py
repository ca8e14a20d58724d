"""Every scheduler's judge under one contract, on a simulated clock; then what is particular to each."""

import heapq
import math

import numpy as np
import pytest

import covey
from covey import tune
from covey.search import mutation
from covey.search.schedulers.base import Action
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler, MedianStoppingRule, PopulationBasedTraining

END = 27
PBT = {"time_attr": "training_iteration", "perturbation_interval": 3, "hyperparam_mutations": {"x": [1, 2]}}
SCHEDULERS = {
    "asha": ASHAScheduler(reduction_factor=3),
    "asha in brackets": ASHAScheduler(reduction_factor=3, brackets=2),
    "hyperband": HyperBandScheduler(),
    "median": MedianStoppingRule("training_iteration", grace_period=2),
    "soft median": MedianStoppingRule("training_iteration", grace_period=2, hard_stop=False, min_time_slice=4),
    "pbt": PopulationBasedTraining(**PBT),
    "pbt in step": PopulationBasedTraining(**PBT, synch=True),
}


class Simulation:
    """Trials on a few CPUs. An iteration takes a random time, and adds the trial's quality to its score."""

    def __init__(self, scheduler, qualities, cpus, seed=0, fails=()):
        self.scheduler, self.judge, self.events = scheduler, scheduler.judge(END, seed), []
        self.quality, self.fails, self.rng = dict(enumerate(qualities)), set(fails), np.random.default_rng(seed)
        self.time, self.score = dict.fromkeys(self.quality, 0), dict.fromkeys(self.quality, 0.0)
        self.waiting, self.running, self.paused, self.ended, self.donors = list(self.quality), [], [], set(), []
        now = 0
        while self.waiting or self.running or self.paused:
            while self.waiting and len(self.running) < cpus:
                trial = self.waiting.pop(0)
                if not self.time[trial]:
                    self.tell("add", trial)
                heapq.heappush(self.running, (now + self.rng.uniform(0.5, 2), trial))
            if self.running:
                now, trial = heapq.heappop(self.running)
                if self.iterate(trial):
                    heapq.heappush(self.running, (now + self.rng.uniform(0.5, 2), trial))
                self.review()
            else:
                self.tell("idle")
                before = len(self.paused)
                self.review()
                assert len(self.paused) < before, "nothing can run, and the judge changed no verdict"

    def tell(self, *event):
        getattr(self.judge, event[0])(*event[1:])
        self.events.append((event, self.verdicts(self.judge, self.known(event))))

    def known(self, event):
        self.added = getattr(self, "added", set()) | ({event[1]} if event[0] == "add" else set())
        return {trial: self.time[trial] for trial in self.added}

    @staticmethod
    def verdicts(judge, times):
        return {(trial, time): judge.verdict(trial, time) for trial, time in times.items()}

    def end(self, trial):
        self.ended.add(trial)
        self.tell("end", trial)

    def iterate(self, trial):
        self.time[trial] += 1
        self.score[trial] += self.quality[trial]
        if self.time[trial] == END or (trial in self.fails and self.time[trial] == 2):
            return self.end(trial)
        if not self.judge.wants(trial, self.time[trial]):
            return True
        self.tell("report", trial, self.time[trial], self.score[trial])
        assert not self.judge.wants(trial, self.time[trial])
        action = self.judge.verdict(trial, self.time[trial]).action
        if action is Action.GO or (action is Action.YIELD and not self.waiting):
            return True
        return self.paused.append(trial)

    def review(self):
        for trial in list(self.paused):
            if (verdict := self.judge.verdict(trial, self.time[trial])).action is Action.EXPLOIT:
                self.donors.append(verdict.donor)
                self.score[trial], self.quality[trial] = self.score[verdict.donor], self.quality[verdict.donor]
                self.tell("exploited", trial)
            action = self.judge.verdict(trial, self.time[trial]).action
            if action is not Action.WAIT:
                self.paused.remove(trial)
            if action is Action.STOP:
                self.end(trial)
            elif action is not Action.WAIT:
                self.waiting.insert(0 if action is Action.GO else len(self.waiting), trial)


@pytest.fixture(params=SCHEDULERS.values(), ids=SCHEDULERS)
def scheduler(request):
    return request.param


@pytest.mark.parametrize(("trials", "cpus"), [(1, 1), (7, 2), (30, 1), (30, 4), (30, 64)])
def test_every_trial_ends_and_the_best_runs_to_the_end(scheduler, trials, cpus):
    qualities = np.random.default_rng(trials).permutation(trials) + 1.0
    run = Simulation(scheduler, qualities, cpus)
    assert run.ended == set(range(trials))
    assert run.time[int(qualities.argmax())] == END


def test_the_budget_goes_to_the_good_trials(scheduler):
    qualities = np.random.default_rng(1).permutation(40) + 1.0
    run = Simulation(scheduler, qualities, 3)
    if isinstance(scheduler, PopulationBasedTraining):
        assert np.mean(list(run.quality.values())) > qualities.mean() + 5
    elif getattr(scheduler, "hard_stop", True):
        spent = np.array([run.time[trial] for trial in range(40)])
        assert spent.sum() < 0.7 * 40 * END
        assert spent[qualities > 20].mean() > 1.5 * spent[qualities <= 20].mean()
    else:
        assert set(run.time.values()) == {END}


def test_a_judge_that_is_told_the_same_events_gives_the_same_verdicts(scheduler):
    run = Simulation(scheduler, np.random.default_rng(2).random(20), 3, seed=5)
    rebuilt = scheduler.judge(END, 5)
    for (name, *arguments), verdicts in run.events:
        getattr(rebuilt, name)(*arguments)
        assert {place: rebuilt.verdict(*place) for place in verdicts} == verdicts


def test_a_trial_that_fell_back_to_an_older_checkpoint_goes_on(scheduler):
    run = Simulation(scheduler, np.random.default_rng(3).random(20), 3)
    assert {run.judge.verdict(trial, 0).action for trial in range(20)} == {Action.GO}


def test_failed_and_nan_trials_hold_nobody_up_and_never_win(scheduler):
    qualities = [math.nan if trial % 4 == 0 else trial for trial in range(24)]
    run = Simulation(scheduler, qualities, 3, fails={1, 6, 22})
    assert run.ended == set(range(24))
    assert run.time[23] == END
    if isinstance(scheduler, PopulationBasedTraining):
        assert not any(math.isnan(quality) for quality in run.quality.values())
    elif getattr(scheduler, "hard_stop", True):
        assert run.time[20] < END


def told(scheduler, scores, time, end=END):
    judge = scheduler.judge(end, 0)
    for trial in range(len(scores)):
        judge.add(trial)
    for trial, score in enumerate(scores):
        if judge.wants(trial, time):
            judge.report(trial, time, score)
    return judge


def test_asha_keeps_a_trial_that_is_above_the_quantile_of_those_before_it():
    scheduler = ASHAScheduler(grace_period=2, reduction_factor=2)
    assert scheduler.rungs(20) == [2, 4, 8, 16]
    judge = told(scheduler, [1, 3, 1.9, 1.9, 5], 2)  # the medians before each: none, 1, 2, 1.9, 1.9
    assert [judge.verdict(trial, 2).action.name for trial in range(5)] == ["GO", "GO", "STOP", "GO", "GO"]


def test_hyperband_has_the_brackets_of_its_paper():
    brackets = [HyperBandScheduler()._bracket(number, 81) for number in range(5)]
    assert [(bracket.size, bracket.rungs[:1]) for bracket in brackets] == [
        (5, []),
        (8, [27]),
        (15, [9]),
        (34, [3]),
        (81, [1]),
    ]
    judge = told(HyperBandScheduler(), [0] * 5 + [3, 8, 1, 7, 2, 6, 4, 5], 27, end=81)
    assert [trial for trial in range(5, 13) if judge.verdict(trial, 27).action is Action.GO] == [6, 8, 10]


def test_the_median_rule_compares_the_best_value_with_running_means():
    judge = told(MedianStoppingRule("training_iteration", grace_period=1), [0, 0, 0, 9, 0], 1)
    for trial, score in enumerate([4, 10, 20, 0, 4]):  # the first three have the means 2, 5 and 10
        judge.report(trial, 2, score)
    assert [judge.verdict(trial, 2).action.name for trial in (3, 4)] == ["GO", "STOP"]


def test_pbt_in_step_waits_for_all_and_then_the_worst_quarter_copies_the_best():
    judge = told(SCHEDULERS["pbt in step"], [5, 1, 8, 3, 7, 2, 4, 6], 3)
    assert {judge.verdict(trial, 3).action for trial in range(8)} == {Action.WAIT}
    judge.idle()
    donors = {
        trial: judge.verdict(trial, 3).donor for trial in range(8) if judge.verdict(trial, 3).action is not Action.GO
    }
    assert donors.keys() == {1, 5}
    assert set(donors.values()) <= {2, 4}


@pytest.mark.parametrize(
    ("value", "given", "expected"),
    [
        (1.0, tune.uniform(0, 10), {1.2, 0.8}),
        (0.99, tune.uniform(0.9, 0.999), {0.9, 0.999}),
        (10, tune.randint(1, 100), {12, 8}),
        (10, lambda: 0, {12, 8}),
        (64, [32, 64, 128, 256], {32, 128}),
        (32, [32, 64, 128, 256], {32, 64}),
        (7, [32, 64], {32, 64}),
    ],
)
def test_a_mutation_scales_within_the_range_or_moves_to_a_neighbour(value, given, expected):
    rng, domain = np.random.default_rng(0), mutation.domains({"x": given})["x"]
    assert {mutation.mutated(value, domain, 0, (1.2, 0.8), rng) for _ in range(50)} == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ASHAScheduler(reduction_factor=1), "reduction_factor must be above 1"),
        (lambda: ASHAScheduler(max_t=5, grace_period=10), "beyond max_t"),
        (lambda: HyperBandScheduler(mode="best"), "mode must be"),
        (lambda: MedianStoppingRule(min_samples_required=0), "min_samples_required"),
        (PopulationBasedTraining, "give hyperparam_mutations"),
        (lambda: PopulationBasedTraining(hyperparam_mutations={"lr": 0.1}), "must be a list, a range"),
        (lambda: PopulationBasedTraining(**PBT, quantile_fraction=0.7), "from 0 to 0.5"),
        (lambda: tune.create_scheduler("ahsa"), "asha"),
        (lambda: tune.create_scheduler("asha", grace=1), "no argument 'grace'"),
        (lambda: tune.schedulers.PB2(), "needs hyperparam_bounds"),
        (lambda: tune.schedulers.PB2(hyperparam_bounds={"lr": [0.1, "1"]}), r"must be \[low, high\]"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(covey.ConfigError, match=message):
        make()


def test_pb2_takes_bounds_in_either_order():
    ranges = tune.schedulers.PB2(hyperparam_bounds={"lr": [1e-3, 1e-5], "batch": [64, 8]}).ranges
    assert ranges == {"lr": tune.uniform(1e-5, 1e-3), "batch": tune.randint(8, 65)}
