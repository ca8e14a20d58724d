"""covey and its peers on the same work, in turn, several times. Prints medians and ratios: `make bench`."""

import argparse
import compileall
import fnmatch
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from running import JOBS, busy_cpus, processor, ray_cluster, released_source, run
from trial_shapes import BASELINE, TRIAL_SHAPES

PEERS = {"sb3": "Stable-Baselines3", "rllib": "RLlib", "sbx": "SBX", "rejax": "rejax", "rltools": "RLtools"}
PARTS = ("env", "inference", "learning")
SHAPE_TARGETS = {"small": {"sb3": 22, "rllib": 40}, "wide-batch": {"sb3": 8}, "rllib-default": {"sb3": 4.5}}
# By shape: the least ratio to SB3, and the other peers.
REPLAY_TARGETS = {
    "dqn-small": (15, ["rllib"]),
    "dqn-wide": (3.2, ["rllib"]),
    "sac-small": (16, ["rllib", "rltools"]),
    "sac-default": (2, ["rllib", "rltools"]),
    "td3-small": (None, []),
}


def covey(*job, cpus=2, python=sys.executable, **options):
    return functools.partial(run, [python, JOBS / "on_covey.py", *job], cpus, **options)


def released(*job, **options):
    """The same job with the first release's code."""
    return covey(*job, variables={"PYTHONPATH": released_source()}, **options)


def peer(*job, cpus=2, **options):
    return functools.partial(run, [arguments.peers, JOBS / "on_peers.py", *job], cpus, **options)


def in_turn(**jobs):
    """Each job's median figures. Taking turns spreads the machine's slow spells over all of them."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(arguments.repeats)]
    return {name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]} for name in jobs}


def row(what, figures, ratio=None, least=None, most=None, unit="x"):
    verdict = ""
    if least or most:
        is_met = ratio >= least if least else ratio <= most
        verdict = f"target {'>=' if least else '<='} {least or most:g}{unit}: {'met' if is_met else 'MISSED'}"
    print(
        f"  {what:<34}{figures:<42}{'' if ratio is None else f'{ratio:7.3g}{unit}':<12}{verdict}".rstrip(), flush=True
    )


def shape(name):
    # RLlib's own services get the second core, and its training one thread.
    jobs = {key: peer(key, name, cpus=2 if key == "rllib" else 1) for key in arguments.against if key != "rltools"}
    sgemm = {"sgemm": covey("sgemm", cpus=1)} if name == "rllib-default" else {}
    # In the peers' environment, covey steps the same release of Gymnasium as they do.
    got = in_turn(covey=covey("shape", name, cpus=1, python=arguments.peers), **sgemm, **jobs)
    ours = got["covey"]
    parts = ", ".join(f"{part} {ours[f'{part}_us']:.1f}" for part in PARTS)
    row("covey", f"{ours['rate']:,.0f} steps/s; microseconds a step: {parts}")
    for key in jobs:
        rate = got[key]["rate"]
        row(f"against {PEERS[key]}", f"{rate:,.0f} steps/s", ours["rate"] / rate, SHAPE_TARGETS[name].get(key))
    if sgemm:
        best = got["sgemm"]["gflops"]
        row(
            "learner against sgemm",
            f"{ours['gflops']:.0f} of {best:.0f} GFLOP/s",
            100 * ours["gflops"] / best,
            80,
            unit="%",
        )


def replay_shape(name):
    least, others = REPLAY_TARGETS[name]
    peers = [key for key in ("sb3", *others) if key in arguments.against]
    jobs = {key: peer(f"{key}_replay", name, cpus=2 if key == "rllib" else 1) for key in peers}
    ours = {kind: covey("replay", name, kind, cpus=1, python=arguments.peers) for kind in ("native", "torch")}
    got = in_turn(**ours, **jobs)
    parts = ", ".join(f"{part} {got['native'][f'{part}_us']:.1f}" for part in PARTS)
    row("covey", f"{got['native']['rate']:,.0f} steps/s; microseconds a step: {parts}")
    for key in jobs:
        rate = got[key]["rate"]
        row(
            f"against {PEERS[key]}",
            f"{rate:,.0f} steps/s",
            got["native"]["rate"] / rate,
            least if key == "sb3" else None,
        )
    if "sb3" in jobs:
        row(
            "the torch learner, against SB3",
            f"{got['torch']['rate']:,.0f} steps/s",
            got["torch"]["rate"] / got["sb3"]["rate"],
            1,
        )


def rates(what, ours, theirs, name, least=None):
    got = in_turn(ours=ours, theirs=theirs)
    fast, slow = got["ours"]["rate"], got["theirs"]["rate"]
    row(what, f"{fast:,.0f} against {name}{slow:,.0f} steps/s", fast / slow, least)
    if "env_us" in got["ours"]:
        row("", "microseconds a step: " + ", ".join(f"{part} {got['ours'][f'{part}_us']:.2f}" for part in PARTS))


def fast_envs():
    one = {"cpus": 1, "python": arguments.peers}
    for name in ("small", "wide-batch"):
        rates(f"{name}, compiled", covey("compiled", name, **one), peer("rejax", name, cpus=1), "rejax's ", 1.3)
    pendulum = covey("compiled", "pendulum-ppo", **one)
    rates("pendulum-ppo, compiled", pendulum, released("shape", "pendulum-ppo", **one), "0.1's ", 8)
    if "rltools" in arguments.against:
        rates("pendulum-ppo, compiled", pendulum, peer("rltools_pendulum", cpus=1), "RLtools' ")
    plain = released("shape", "wide-batch-64", **one)
    rates("wide-batch, 64 vectorised", covey("vectorised", "wide-batch-64", **one), plain, "0.1's ", 2)
    for name in ("dqn-small", "sac-small"):
        rates(f"{name}, compiled", covey("replay", name, "native", "covey/", **one), covey("replay", name, **one), "")


def cores():
    for job, name, least in (("shape", "rllib-default", 1.6), ("replay", "sac-default", 1.5), ("shape", "small", None)):
        rates(f"{name}, 2 CPUs against 1", covey(job, name), covey(job, name, cpus=1), "", least)
    with busy_cpus(2):
        busy = covey("shape", "rllib-default"), covey("shape_alone", "rllib-default")
        rates("rllib-default, both CPUs busy", *busy, "one thread's ")
    for name, least in (("small", 1.15), ("rllib-default", 1)):
        one = {"cpus": 1, "python": arguments.peers}
        rates(f"{name}, one CPU", covey("shape", name, **one), released("shape", name, **one), "0.1's ", least)


def balancing_step(name, variables):
    """The variable with which sampling takes as long as learning."""
    plain = covey("balanced", name, cpus=1, variables=variables | {"JOB_STEP": "0"})()
    return {"JOB_STEP": str((plain["learning_us"] - plain["env_us"] - plain["inference_us"]) / 1e6)}


def overlap():
    for name in ("IMPALA", "APPO") if "rllib" in arguments.against else ():
        theirs = {f"with {runners}": peer("rllib_overlapped", name, runners) for runners in ("1", "2")}
        got = in_turn(ours=covey("overlapped", name, python=arguments.peers), **theirs)
        fast, slow = got["ours"]["rate"], max(got[key]["rate"] for key in theirs)
        row(f"{name}, against RLlib", f"{fast:,.0f} against {slow:,.0f} steps/s", fast / slow, 10)
    for name in ("IMPALA", "APPO", "ApexDQN"):
        step = balancing_step(name, {})
        one, two = (covey("balanced", name, cpus=cpus, variables=step) for cpus in (1, 2))
        got = in_turn(one=one, two=two)
        fast, slow, parts = got["two"]["rate"], got["one"]["rate"], [got["one"][f"{part}_us"] for part in PARTS]
        row(f"{name}, 2 CPUs against 1", f"{fast:,.0f} against {slow:,.0f} steps/s", fast / slow, 1.6)
        row("", f"on one, microseconds a step: sampling {sum(parts[:2]):.0f}, learning {parts[2]:.0f}")


def cold(job):
    with tempfile.TemporaryDirectory() as folder:
        return job(variables=job.keywords.get("variables", {}) | {"COVEY_CACHE_DIR": folder})


def first_run():
    for cpus, most in ((2, 0.5), (1, None)):
        jobs = {name: make("first_result", cpus=cpus) for name, make in (("ours", covey), ("theirs", released))}
        got = in_turn(**{name: functools.partial(cold, job) for name, job in jobs.items()})
        ours, theirs = got["ours"]["seconds"], got["theirs"]["seconds"]
        row(
            f"an empty cache, {cpus} CPU{'s' * (cpus > 1)}",
            f"{ours:.1f} s against 0.1's {theirs:.1f} s",
            ours / theirs,
            most=most,
        )


def spread():
    jobs = {"bare": peer("bare_spread", cpus=1)} | (
        {"rllib": peer("rllib_spread")} if "rllib" in arguments.against else {}
    )
    got = in_turn(covey=covey("spread", cpus=1, python=arguments.peers), **jobs)
    ours, bare = got["covey"]["rate"], got["bare"]["rate"]
    parts = ", ".join(f"{part} {got['covey'][f'{part}_us']:.1f}" for part in PARTS)
    row("covey", f"{ours:,.0f} env steps/s; microseconds a step: {parts}")
    row("against the bare env", f"{bare:,.0f} env steps/s", 100 * ours / bare, 70, unit="%")
    if "rllib" in got:
        row("against RLlib", f"{got['rllib']['rate']:,.0f} env steps/s", ours / got["rllib"]["rate"])


def recovery_point():
    got = in_turn(covey=covey("recovery_point"))["covey"]
    for name, what in (("all", "a million new rows"), ("tenth", "a tenth of them new")):
        seconds, written, held = (got[f"{name}_{figure}"] for figure in ("seconds", "megabytes", "peak"))
        figures = f"{seconds:.2f} s, {written:.0f} MiB written, {held:.0f} more held"
        row(f"{what}, of 30 s", figures, 100 * seconds / 30, most=2, unit="%")


def against_ray(ours, theirs, least):
    got = in_turn(covey=ours, ray=theirs)
    figures = f"{got['covey']['wall']:.1f} s against {got['ray']['wall']:.1f} s"
    row("against Ray Tune", figures, got["ray"]["wall"] / got["covey"]["wall"], least)
    if "rate" in got["ray"]:
        fast, slow = got["covey"]["rate"], got["ray"]["rate"]
        row("once started", f"{fast:.0f} against {slow:.0f} trials/s", fast / slow)


def with_torch():
    for what, ours, theirs, least in (
        ("small, against SB3", ("torch_shape", "small"), ("sb3", "small"), 1.5),
        ("Pong's CNN, against SB3", ("pong",), ("sb3_pong",), 1),
        ("DQN on Pong, against SB3", ("dqn_pong",), ("sb3_dqn_pong",), 1),
    ):
        got = in_turn(covey=covey(*ours, cpus=1, python=arguments.peers), sb3=peer(*theirs, cpus=1))
        fast, slow = got["covey"]["rate"], got["sb3"]["rate"]
        row(what, f"{fast:,.0f} against {slow:,.0f} steps/s", fast / slow, least)


def networks():
    one = {"cpus": 1, "python": arguments.peers}
    plain = covey("shape", "networks", **one)
    for key, what, theirs, name, least in (
        ("own_module", "a torch module with LayerNorm", plain, "the MLP's ", 0.7),
        ("framestack", "framestack=4", plain, "the MLP's ", 0.8),
        ("lstm", "an LSTM, against RecurrentPPO", peer("sb3_lstm", cpus=1), "", 13),
        ("pixels", "16x16x4 pixels, against SB3", peer("sb3_pixels", cpus=1), "", 2.5),
        ("own_algorithm", "a user's PQN, against plain torch", peer("torch_pqn", cpus=1), "", 5),
    ):
        if is_picked(key) and (theirs is plain or "sb3" in arguments.against):
            rates(what, covey(key, **one), theirs, name, least)


def is_picked(name):
    return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows)


def can_import(module):
    """In the peers' environment."""
    check = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return subprocess.run([arguments.peers, "-c", check]).returncode == 0


def release():
    source = {"PYTHONPATH": released_source(arguments.release or BASELINE)}
    covey("first_result", variables=source)()  # which compiles its kernels
    print(f"  this tree against {arguments.release or BASELINE}")
    for name in filter(is_picked, TRIAL_SHAPES):
        job, counts, needs = TRIAL_SHAPES[name]
        if needs and not can_import(needs):
            row(name, f"left out, since {needs} is not installed")
            continue
        step = balancing_step(job[1], source) if job[0] == "balanced" else {}
        jobs = {}
        for cpus in counts:
            for side, variables in (("ours", step), ("theirs", step | source)):
                jobs[f"{side} {cpus}"] = covey(*job, cpus=cpus, python=arguments.peers, variables=variables)
        if job[0] == "first_result":
            got = in_turn(**{key: functools.partial(cold, one) for key, one in jobs.items()})
            ours, theirs = (got[f"{side} {counts[0]}"]["seconds"] for side in ("ours", "theirs"))
            row(name, f"{ours:.1f} against {theirs:.1f} s", ours / theirs, most=1)
        elif counts == (1,):
            ours, theirs = sorted(
                (on_one_cpu(*jobs.values()) for _ in range(arguments.repeats)), key=lambda pair: pair[0] / pair[1]
            )[arguments.repeats // 2]
            row(name, f"{ours:,.0f} against {theirs:,.0f} steps a CPU second", ours / theirs, 0.9)
        else:
            shares_of_release(name, in_turn(**jobs), counts)


def on_one_cpu(*jobs):
    """Their rates while they share a CPU. They then meet the same drift in its speed, which cancels in their ratio."""
    with tempfile.TemporaryDirectory() as meeting, ThreadPoolExecutor() as pool:
        running = [pool.submit(job, variables=job.keywords["variables"] | {"JOB_MEETING": meeting}) for job in jobs]
        return [one.result()["rate"] for one in running]


def shares_of_release(name, got, counts):
    ours, theirs = (got[f"{side} {counts[-1]}"] for side in ("ours", "theirs"))
    row(name, f"{ours['rate']:,.0f} against {theirs['rate']:,.0f} steps/s", ours["rate"] / theirs["rate"], 0.9)
    parts = ", ".join(f"{part} {ours[f'{part}_us']:.2f} against {theirs[f'{part}_us']:.2f}" for part in PARTS)
    row("", f"microseconds a step: {parts}")
    if len(counts) > 1:
        gain, earlier = (got[f"{side} 2"]["rate"] / got[f"{side} 1"]["rate"] for side in ("ours", "theirs"))
        row("  2 CPUs against 1", f"{gain:.2f}x against {earlier:.2f}x", gain / earlier, 0.9)


def cluster():
    with ray_cluster(arguments.peers, nodes=3) as variables:
        ours = functools.partial(covey, python=arguments.peers, variables=variables)
        against_ray(ours("empty", "200"), peer("ray_empty", "200", variables=variables), 3)
        got = in_turn(covey=ours("results"))["covey"]
        row("3 trials that only report", f"{got['rate']:,.0f} results/s")
        row("", f"{got['driver_us']:.0f} microseconds of the driver's CPU each")


def simulation():
    for nodes in (10, 100, 1000):
        job = functools.partial(run, [sys.executable, JOBS / "simulation.py", "simulate", str(nodes), "10000"], 1)
        got = in_turn(covey=job)["covey"]
        figures = f"{got['seconds']:.0f} s, {got['at_once']:,} at once, {got['megabytes']:.0f} MiB"
        row(f"10,000 trials on {nodes:,} nodes", figures)
        row("", f"{got['trial_us']:,.0f} microseconds a trial and {got['result_us']:.0f} a result")


def growth():
    def job(name, *rest):
        return functools.partial(run, [sys.executable, JOBS / "growth.py", name, *map(str, rest)], 2)

    schedulers = ("asha", "hyperband", "median", "pbt", "pbt_in_step")
    for what, usual, name, *rest in (
        ("empty trials", 200, "trials"),
        *((f"trials under {scheduler}", 100, "scheduled", scheduler) for scheduler in schedulers),
        ("results of one trial", 2000, "results"),
        ("keys in each of 200 results", 200, "keys"),
        ("results that each bring a new key", 200, "new_keys"),
        ("kept checkpoints", 1000, "checkpoints"),
    ):
        got = in_turn(usual=job(name, usual, *rest), large=job(name, 10 * usual, *rest))
        print(f"  {what}: {10 * usual:,} against {usual:,}")
        for key, unit, most in (("run", "s", 12), ("status", "s", 12), ("resume", "s", 12), ("driver", "MiB", 3)):
            before, after = got["usual"][key], got["large"][key]
            row(f"  {key}", f"{after:.2f} against {before:.2f} {unit}", after / before, most=most)


def start():
    got = in_turn(
        sb3=functools.partial(run, [arguments.peers, "-c", "import stable_baselines3"], 2),
        bare=functools.partial(run, [sys.executable, "-c", "import covey"], 2),
        api=functools.partial(run, [sys.executable, "-c", "from covey import PPOConfig, tune"], 2),
        first=covey("first_result"),
    )
    theirs = got["sb3"]["wall"]
    for what, seconds, most in (
        ("import covey", got["bare"]["wall"], 0.25),
        ("from covey import PPOConfig, tune", got["api"]["wall"], 0.25),
        ("start to a Tuner's first result", got["first"]["seconds"], 1),
    ):
        row(what, f"{seconds:.2f} s; importing SB3 takes {theirs:.2f} s", seconds / theirs, most=most)


def memory():
    peak = in_turn(covey=covey("grid", "36", watch_memory=True))["covey"]["pss_megabytes"]
    row("the grid with 36 workers a trial", "peak PSS of the process tree", peak, most=700, unit=" MB")


def placement():
    for what, job, few, many, least in (
        ("1 ms of computing, 2 CPUs to 1", "computing_env", "1", "2", 1.7),
        ("5 ms of sleep, 16 workers to 1", "sleeping_env", "1", "16", 8),
    ):
        got = in_turn(few=covey(job, few), many=covey(job, many))
        slow, fast = got["few"]["rate"], got["many"]["rate"]
        row(what, f"{fast:,.0f} against {slow:,.0f} steps/s", fast / slow, least)


BENCHMARKS = {
    **{name: functools.partial(shape, name) for name in SHAPE_TARGETS},
    **{name: functools.partial(replay_shape, name) for name in REPLAY_TARGETS},
    "envs": fast_envs,
    "cores": cores,
    "overlap": overlap,
    "first-run": first_run,
    "spread": spread,
    "recovery": recovery_point,
    "grid": lambda: against_ray(covey("grid"), peer("ray_grid"), 8),
    "empty": lambda: against_ray(covey("empty", "200"), peer("ray_empty", "200"), 5),
    "torch": with_torch,
    "networks": networks,
    "release": release,
    "cluster": cluster,
    "simulation": simulation,
    "growth": growth,
    "start": start,
    "memory": memory,
    "placement": placement,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(BENCHMARKS)}")
    parser.add_argument(
        "--peers", default=sys.executable, help="the Python that has covey and the packages in peers.txt"
    )
    parser.add_argument("--against", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="how long each rate is measured for")
    parser.add_argument(
        "--release",
        metavar="PATH_OR_COMMIT",
        help=f"what `release` compares with, instead of {BASELINE}. If no benchmark is named, only that one runs",
    )
    parser.add_argument(
        "--rows",
        type=lambda patterns: patterns.split(","),
        default=["*"],
        help=f"for `release` and `networks`: patterns such as 'small,sac-*', of: {', '.join(TRIAL_SHAPES)}",
    )
    arguments = parser.parse_args()
    if arguments.release and not arguments.only:
        arguments.only = ["release"]
    rows = [*TRIAL_SHAPES, "own_algorithm"]
    if unknown := [pattern for pattern in arguments.rows if not fnmatch.filter(rows, pattern)]:
        parser.error(f"no such row: {', '.join(unknown)}")
    os.environ["JOB_SECONDS"] = str(arguments.seconds)
    if unknown := set(arguments.only) - BENCHMARKS.keys():
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    compileall.compile_dir(JOBS.parents[1] / "src", quiet=1)  # as pip has done for the peers
    covey("first_result")()  # so that no timing includes compiling the kernels
    print(processor())
    for name in arguments.only or BENCHMARKS:
        print(f"{name} (median of {arguments.repeats})", flush=True)
        BENCHMARKS[name]()
