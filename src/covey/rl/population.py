"""What a trial goes on from when PBT has it copy another."""

import numpy as np

from covey.envs.compiled.parameters import copy_parameters
from covey.rl import checkpoint
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.sampling.pool import changes_to_envs
from covey.store.state import State


def copied(spec: AlgorithmSpec, donor: State, own: State, number: int, has_same_env: bool) -> State:
    """What PBT's trial `number` goes on from: the donor's learning, with its own counters, streams and episodes."""
    is_alike = has_same_env and all(
        checkpoint.read_description(state["description"])
        == checkpoint.read_description(donor["policies"][name]["description"])
        for name, state in own["policies"].items()
        if name in donor["policies"]
    )
    workers = own["workers"] if is_alike else {}  # without, they start afresh from the trial's own seed
    for ours, theirs in zip(workers.get("sampling", []), donor["workers"].get("sampling", []), strict=False):
        if ours["rng"] == theirs["rng"]:  # trials with one seed would go on as twins
            noise = np.random.PCG64(0)
            noise.state = ours["rng"]
            ours["rng"] = noise.jumped(number + 1).state
    workers = _with_donors_curriculum(workers, donor["workers"])
    policies = dict(donor["policies"])  # those that only the donor has added are taken as they are
    for name in policies.keys() & own["policies"].keys():
        state = own["policies"][name]
        policies[name] = spec.copied(policies[name], state, is_alike) | {"steps_trained": state["steps_trained"]}
    if pool := donor.get("self_play"):
        lead = donor["counters"]["iterations"] - own["counters"]["iterations"]
        pool["versions"] = [one | {"iteration": max(0, one["iteration"] - lead)} for one in pool["versions"]]
    return donor | {
        "counters": own["counters"],
        "seats": own.get("seats", {}),
        "workers": workers,
        "policies": policies,
        "pending": donor.get("pending", []) if is_alike else [],  # it goes with the donor's filter and buffer
    }


def _with_donors_curriculum(workers: State, donors: State) -> State:
    """What the user's code has set on the donor's envs goes with its weights, also to workers that start afresh."""
    workers = dict(workers)
    for role in ("sampling", "evaluation"):
        theirs = donors.get(role) or donors.get(f"{role}_changes", [])
        changes = [changes_to_envs(worker) for worker in theirs]
        if workers.get(role):
            for heir, donor in zip(workers[role], changes, strict=False):
                copy_parameters(donor, heir)
        elif any(changes):
            workers[f"{role}_changes"] = changes
    return workers
